"""First guesses from a solver's earlier solutions, by projection (Fischer, 1998). All is collective."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array, Phase
from psbd.formats.elementwise import cast
from psbd.matrices.analysis import Analysis
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import DType, widened
from psbd.vectors import reductions

_DEPENDENT = 1e-14  # of a solution's product. A new direction that is no larger is only rounding


class Guesses:
    """The span of the latest `count` solutions, and the vector in it that leaves the least residual.

    The rows of Z span it, and those of Q = W A Z are orthonormal. W divides each row of A by its size, unless A is well
    scaled. The columns of R give the solutions in terms of Z, from the oldest on, so that this one can be taken out.
    """

    def __init__(self, A: Operator, dtype: DType, count: int) -> None:
        self._ctx, self._dtype, self._count = A.ctx, widened(dtype), count
        with A.ctx.comm.collective_errors():
            shape = count + 1, A.row_desc.local_size
            self._Z, self._Q = (A.ctx.backend.xp.empty(shape, self._dtype) for _ in range(2))
        self._R: NDArray[Any] = np.zeros((0, 0), self._dtype)
        self._A, self._weights = A, None
        self._analysis: Analysis | None = None

    def follow(self, A: Operator, analysis: Analysis) -> None:
        """Take up the present values. New ones cost two products for each solution."""
        if analysis is self._analysis:
            return
        self._A, self._analysis = A, analysis
        self._weights = None if analysis.is_well_scaled else analysis.rows.weights()[0]
        R, self._R = self._R, self._R[:0, :0]
        with self._ctx.backend.phase(Phase.VECTORS), np.errstate(all="ignore"):
            for z in self._Z[: len(R)]:  # each is read before its row is written
                self._append(z)
        self._R = self._R @ R

    def best(self, b: Array, x0: Array) -> Array:
        """Return x0, which may be None for zero, plus the best combination."""
        if not len(self._R):
            return x0
        with self._ctx.backend.phase(Phase.VECTORS), np.errstate(all="ignore"):
            residual = self._weighted(b) if x0 is None else self._weighted(b) - self._product(x0)
            coefficients = self._coefficients(residual)
            if not np.isfinite(coefficients).all():
                return x0
            step = self._combined(self._Z, coefficients)
            return cast(step if x0 is None else x0 + step, b.dtype)

    def add(self, x: Array) -> None:
        """Take in a solution. If there are too many then, the oldest goes."""
        with self._ctx.backend.phase(Phase.VECTORS), np.errstate(all="ignore"):
            self._append(x)
            self._R = self._R[:, -self._count :]
            if len(self._R) > self._count:
                U, self._R = np.linalg.qr(self._R)
                for rows in self._Z, self._Q:
                    rows[: self._count] = self._combined(rows, U)

    def _append(self, x: Array) -> None:
        """Gram-Schmidt, twice. The second pass multiplies anew, so that Q = W A Z holds in spite of cancellation."""
        assert self._analysis
        size, z = len(self._R), cast(x, self._dtype)
        column = np.zeros(size + 1, self._dtype)
        for _ in range(2 if size else 1):
            if nullspace := self._analysis.nullspaces.known.right:
                z = z - nullspace.projection(z)
            q = self._product(z)
            if size:
                coefficients = self._coefficients(q)
                z = z - self._combined(self._Z, coefficients)
                column[:size] += coefficients
        if size:
            q = q - self._combined(self._Q, coefficients)
        column[size] = norm = reductions.norm(self._ctx, q, 2)
        if not np.isfinite(column).all():
            column[:] = 0
        is_new = abs(column[size]) > _DEPENDENT * abs(column).max()
        if is_new:
            self._Z[size], self._Q[size] = z / norm, q / norm
        self._R = np.column_stack((np.pad(self._R, ((0, 1), (0, 0))), column))[: size + is_new]

    def _product(self, z: Array) -> Array:
        A = self._A
        if isinstance(A, Matrix):
            return self._weighted(A.blocks.apply(cast(z, self._dtype)))
        return self._weighted(A.probe(z) if z.dtype.kind == A.dtype.kind else A.probe(z.real) + 1j * A.probe(z.imag))

    def _weighted(self, vector: Array) -> Array:
        return cast(vector if self._weights is None else self._weights * vector, self._dtype)

    def _coefficients(self, vector: Array) -> NDArray[Any]:
        """Return the inner products with the rows of Q, in one reduction."""
        own = self._Q[: len(self._R)] @ (vector.conj() if vector.dtype.kind == "c" else vector)
        totals = np.empty(own.size, self._dtype)
        self._ctx.comm.allreduce(self._ctx.backend.to_host(own), totals)
        return totals.conj()

    def _combined(self, rows: Array, coefficients: NDArray[Any]) -> Array:
        """Return a combination of the first rows, or one for each column of coefficients."""
        return self._ctx.backend.asarray(np.ascontiguousarray(coefficients.T)) @ rows[: len(coefficients)]

"""The adjoint method, for a distributed matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.formats import checked
from psbd.formats.elementwise import concatenated, put, take
from psbd.formats.runs import positions_by_sign
from psbd.gradients.outer import add_outer, outer_on_pattern
from psbd.matrices.matrix import Matrix
from psbd.solvers.result import Result
from psbd.solvers.solver import Several, Solver
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector


class Gradient:
    """The gradients of a loss for b and for the entries of A. `psbd.gradient` makes one.

    A small change of the system changes the loss by the real part of `gradient.b.dot(db)`, plus that of the sum of each
    entry's conjugate gradient times its change. For a real matrix, the gradients of the entries are real.

    Attributes
    ----------
    b : Vector, or a list of them for several solutions
        The adjoint solution λ, for which Aᴴ λ is the gradient for x.
    result : Result, or likewise a list
        Of the solve for λ.

    Examples
    --------
    >>> import numpy as np, psbd
    >>> A = psbd.Matrix.from_global(np.diag([2.0, 4.0]), psbd.Context())
    >>> solver, ones = psbd.Solver(A), psbd.Vector.from_global(np.ones(2), A.row_desc)
    >>> gradient = psbd.gradient(solver, solver.solve(ones).x, ones)
    >>> gradient.at([0, 1], [0, 1]).round(6).tolist()
    [-0.25, -0.0625]
    """

    def __init__(self, solver: Solver, solutions: list[Vector], results: list[Result], is_one: bool) -> None:
        self._operator, self._pairs = solver.A, [(result.x, x) for result, x in zip(results, solutions, strict=True)]
        self._dtype = np.result_type(*{vector.dtype for pair in self._pairs for vector in pair})
        self.b: Any = results[0].x if is_one else [result.x for result in results]
        self.result: Any = results[0] if is_one else results

    @cached_property
    def A(self) -> Matrix:
        """The gradients of the stored entries, -λᵢ conj(xⱼ), as a matrix with the pattern of A. Collective."""
        if not isinstance(self._operator, Matrix):
            raise InputError("an operator has no entries: the gradient for a parameter p is -Re(λ.dot(dA/dp x))")
        A = self._operator.blocks
        owned = [(adjoint.local, x.local) for adjoint, x in self._pairs]
        beside = [(take(adjoint.local, A.boundary_rows), A.halo.exchange(x)) for adjoint, x in self._pairs]
        with A.ctx.comm.collective_errors():
            diag, offdiag = (
                block.with_values(self._like_entries(outer_on_pattern(block, pairs, self._dtype)))
                for block, pairs in zip(A.parts, (owned, beside), strict=True)
            )
        return Matrix(A.with_blocks(diag, offdiag, A.format))

    def at(self, rows: Any, cols: Any) -> Array:
        """Return the gradients of some entries, such as those given to `Matrix.updater`. Collective.

        Parameters
        ----------
        rows, cols : array_like of int
            Global indices. They may lie in any rank's rows, be repeated, and need not be stored.

        Returns
        -------
        array
            On the device, with the shape of the indices.
        """
        desc = self._operator.row_desc
        backend, size = desc.ctx.backend, desc.size
        with desc.ctx.comm.collective_errors():
            indices = [
                checked.index_array(backend, rows, size, "row index"),
                checked.index_array(backend, cols, size, "column index"),
            ]
            shape = max((array.shape for array in indices), key=len)
            rows, cols = checks.paired(indices, "rows and columns")
            values = backend.xp.zeros(rows.size, self._dtype)
        at_rows, at_columns = _Entries(desc, rows), _Entries(desc, cols)
        pairs = ((at_rows.extended(adjoint), at_columns.extended(x)) for adjoint, x in self._pairs)
        add_outer(values, at_rows.positions, at_columns.positions, pairs)
        return self._like_entries(values).reshape(shape)

    def _like_entries(self, values: Array) -> Array:
        """A real matrix has real gradients, also in a complex system."""
        return values.real.copy() if values.dtype.kind != self._operator.dtype.kind else values


def gradient(
    solver: Solver, x: Vector | Several, dx: Vector | Several, rtol: float | None = None, maxiter: int | None = None
) -> Gradient:
    """Turn a loss's gradient for the solution of A x = b into those for b and A, by one adjoint solve. Collective.

    Parameters
    ----------
    solver : Solver
        Whose set-up is used. Its matrix must have the values that gave x.
    x : Vector, MultiVector or list of Vectors
        The solution. For several, the gradients of the entries are summed.
    dx : like x
        The gradient of a real loss for x. For complex x that is ∂L/∂Re x + i ∂L/∂Im x, as in PyTorch.
    rtol, maxiter : optional
        By default the solver's. Its `atol` does not hold, since the size of dx is arbitrary.

    Raises
    ------
    ConvergenceError
        If the adjoint solve fails.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("convection3d:6", psbd.Context())
    >>> solver = psbd.Solver(A)
    >>> x = solver.solve(b).x
    >>> gradient = psbd.gradient(solver, x, x)  # of half the squared norm of x
    >>> round(gradient.b.dot(b) / x.dot(x), 6), gradient.A.nnz == A.nnz
    (1.0, True)
    """
    with checks.instance(solver, Solver, "solver").ctx.comm.collective_errors():
        solutions, gradients = _listed(x, "x", solver.A.col_desc), _listed(dx, "dx", solver.A.col_desc)
        if len(solutions) != len(gradients):
            raise InputError(f"x holds {len(solutions)} vectors, but dx holds {len(gradients)}")
    results = solver.solve(gradients, rtol=rtol, maxiter=maxiter, atol=0, transpose="C")
    return Gradient(solver, [solution.copy() for solution in solutions], results, isinstance(x, Vector))


def _listed(vectors: Any, name: str, desc: Descriptor) -> list[Vector]:
    listed = list(vectors) if isinstance(vectors, MultiVector | list | tuple) and len(vectors) else [vectors]
    for vector in listed:
        desc.require_equal(checks.instance(vector, Vector, name).desc, name, "the matrix's columns")
    return listed


class _Entries:
    """The `positions` of some global indices in an `extended` vector. Each entry travels once. Collective."""

    def __init__(self, desc: Descriptor, indices: Array) -> None:
        backend, positions = desc.ctx.backend, desc.map.to_local(indices)
        self._halo = None
        if desc.ctx.size > 1:
            _, foreign = positions_by_sign(backend, positions)
            ghosts, which = np.unique(backend.to_host(take(indices, foreign)), return_inverse=True)
            put(positions, foreign, backend.asarray((desc.local_size + which).astype(positions.dtype)))
            self._halo = Halo(desc, ghosts)
        self.positions = positions

    def extended(self, vector: Vector) -> Array:
        """Return this rank's entries, followed by those of other ranks that the indices name."""
        return vector.local if self._halo is None else concatenated([vector.local, self._halo.exchange(vector)])

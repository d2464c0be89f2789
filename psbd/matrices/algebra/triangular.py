"""Solves with a triangle of each rank's own block."""

from typing import Any

from psbd.formats import TriangularSolver
from psbd.matrices.blocks import Blocks, applied
from psbd.utils.copying import Distributed
from psbd.vectors.multivector import Vectors, one_or_several


class BlockTriangularSolver(Distributed):
    """Solve with a triangle of each rank's own block. `Matrix.triangular_solver` makes one. Collective.

    The triangle T is that of the global numbering, without the entries whose row and column belong to different ranks.
    So T depends on the partition, as in block Gauss-Seidel. New values in the matrix are picked up by the next solve.

    Examples
    --------
    One rank gets all rows here, so that T is the whole lower triangle:

    >>> import numpy as np
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> on_first_rank = psbd.Descriptor.from_counts(2 if ctx.rank == 0 else 0, ctx)
    >>> A = psbd.Matrix.from_global(np.array([[2.0, 7.0], [1.0, 4.0]]), ctx).redistribute(on_first_rank)
    >>> b = psbd.Vector.from_global([2, 9], A.row_desc)
    >>> A.triangular_solver(lower=True).solve(b).gather(root=None)
    array([1., 2.])
    """

    def __init__(self, A: Blocks, lower: bool, unit_diagonal: bool) -> None:
        with A.ctx.comm.collective_errors():
            A.require_square("a triangular solve")
            self._solver = TriangularSolver(A.diag, lower, unit_diagonal, A.row_desc.map.owned_on_device())
        self._A, self._version = A, A.version

    def solve(self, b: Any, out: Vectors | None = None, alpha: complex = 1, beta: complex = 0) -> Vectors:
        """Return `alpha inv(T) b + beta out`. Collective.

        Parameters
        ----------
        b : Vector, MultiVector or list of Vector
            Divided as the matrix's rows are.
        out : Vector or MultiVector, optional
            Takes the result. By default it goes into new memory.
        alpha, beta : float or complex, optional
            With `beta=0`, `out` is not read.

        Returns
        -------
        Vector or MultiVector
            `out`, if it is given.
        """
        A, desc = self._A, self._A.row_desc
        if self._version != A.version:
            with A.ctx.comm.collective_errors():
                self._solver.refresh()
            self._version = A.version
        b = one_or_several(b, desc, "b", "the matrix's rows")
        return applied(self._solver, b, out, alpha, beta, desc)

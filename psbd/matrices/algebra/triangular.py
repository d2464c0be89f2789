"""Solves with a triangle of each rank's own block."""

from typing import Any

from psbd.formats import TriangularSolver
from psbd.matrices.blocks import Blocks
from psbd.utils.copying import Distributed
from psbd.vectors.multivector import Vectors, one_or_several, wrapped


class BlockTriangularSolver(Distributed):
    """The inverse of T, which holds a triangle's entries whose row and column belong to one rank. Collective.

    The triangle is that of the global numbering. New values in the matrix are picked up by the next solve.
    """

    def __init__(self, A: Blocks, lower: bool, unit_diagonal: bool) -> None:
        with A.ctx.comm.collective_errors():
            A.require_square("a triangular solve")
            self._solver = TriangularSolver(A.diag, lower, unit_diagonal, A.row_desc.map.owned_on_device())
        self._A, self._version = A, A.version

    def solve(self, b: Any, out: Vectors | None = None, alpha: complex = 1, beta: complex = 0) -> Vectors:
        """Return `alpha inv(T) b + beta out` for one or several vectors, in `out` if it is given."""
        A, desc = self._A, self._A.row_desc
        if self._version != A.version:
            with A.ctx.comm.collective_errors():
                self._solver.refresh()
            self._version = A.version
        b = one_or_several(b, desc, "b", "the matrix's rows")
        if out is None:
            return wrapped(self._solver.apply(b.local, None, alpha, beta), desc)
        out = one_or_several(out, desc, "out", "the matrix's rows", may_copy=False)
        self._solver.apply(b.local, out.local, alpha, beta)
        return out

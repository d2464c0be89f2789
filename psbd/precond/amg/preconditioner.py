"""Algebraic multigrid as a preconditioner."""

from dataclasses import dataclass

from psbd.matrices.blocks import Blocks
from psbd.precond.amg.building import HierarchyBuilder
from psbd.precond.amg.settings import Settings
from psbd.precond.base import Preconditioner, Refresh


@dataclass(frozen=True)
class AMG(Settings, Preconditioner):
    """One cycle of smoothed-aggregation multigrid. `Matrix.set_near_nullspace` tells it of a system's modes.

    `smoother` is `chebyshev` or `l1-jacobi`, with `degree` steps before and after each correction. `cycle` is V or W.
    A connection is strong from `strength` times the largest of its row. With `precision="auto"` the hierarchy is held
    in single precision where that is safe. A level of at most `coarsest` rows is solved directly, and coarse levels
    gather onto fewer ranks to keep `rows_per_rank` on each.
    """

    name = "amg"

    def entries(self, nonzeros: int) -> float:
        return 0.55 * nonzeros

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        return HierarchyBuilder(A, self, definite)

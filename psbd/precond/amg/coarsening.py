"""What a coarsening is. All is collective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from psbd.precond.amg.fill import FillBound
from psbd.precond.amg.galerkin import GalerkinProduct, Transfers
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.smoothers import Smoother
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges

_MOST_KEPT = 0.75  # of the rows, by a level that is worth having
# A rank's rows of a coarse level, whose product takes about as long as an exchange
_CPU_ROWS, _GPU_ROWS = 2000, 100_000


class Coarsener(ABC):
    """What a coarsening has worked out for one level. New values reuse it."""

    galerkin_product: GalerkinProduct
    overcorrection = 1.0  # the factor by which a V cycle for CG should lengthen the next level's correction
    corrections = 1  # that a V cycle takes from the next level, one after the other
    has_two_prolongators = False  # whether its transfers have a Q
    # A sparser one takes over a level that would pass it. None is for one that cannot fill in, or is the user's.
    fill_bound: FillBound | None

    @abstractmethod
    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        """Return P and R for the present values, rounded to `dtype`. Their patterns must stay the same."""


class Coarsening(ABC):
    """A way to choose multigrid's next level."""

    needs_only_the_matrix = False  # so that a rank which holds a whole level can go on alone
    is_convective = False  # if so, it has its own `smoother`, and neither that nor its transfers need eigenvalues
    takes_several_modes = True  # if not, a system is coarsened by component
    needs_double = False  # precision, in the cycle
    last_share = 0.0  # of the finest level's rows. A level within it is the last, if it is small enough to invert
    name = "given"

    def for_level(self, problem: LevelProblem) -> "Coarsening":
        """Return the coarsening that takes this level, if it chooses among several."""
        return self

    def sparser(self) -> "Coarsening | None":
        """Return the one to try before plain aggregation, on a level that this one would fill in."""
        return None

    def smoother(self, problem: LevelProblem, coarsener: Coarsener | None, degree: int) -> Smoother:
        """Return its own smoother for the level's present values."""
        raise NotImplementedError

    @abstractmethod
    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        """Look at a matrix with a unit diagonal. Return None if it will not coarsen."""


@dataclass(frozen=True)
class AlgebraicCoarsening(Coarsening):
    """One that finds the next level in the matrix, and gathers it onto fewer ranks. The options are `AMG`'s."""

    needs_only_the_matrix = True

    strength: float
    rows_per_rank: int | None
    coarsest: int

    def coarse_descriptor(self, problem: LevelProblem, counts: list[int], modes: int = 1) -> Descriptor | None:
        """Return that of the next level's nodes, from each rank's count, or None if the level is not worth having."""
        ctx, rows = problem.A.ctx, modes * sum(counts)
        if not 0 < rows <= _MOST_KEPT * problem.A.row_desc.size:
            return None
        if rows <= self.coarsest:
            return Descriptor(Ranges([sum(counts), *[0] * (ctx.size - 1)], ctx))
        # With several modes the rows are as many times longer, so fewer of them keep a GPU busy.
        least_rows = self.rows_per_rank or (_GPU_ROWS // modes if ctx.backend.asynchronous else _CPU_ROWS)
        return Descriptor(Ranges(_agglomerated(counts, -(-least_rows // modes)), ctx))


def _agglomerated(counts: list[int], least_share: int) -> list[int]:
    """Give the first rank of each group the counts of all. Groups double, so they nest from level to level."""
    group = 1
    while group < len(counts) and sum(counts) < least_share * -(-len(counts) // group):
        group *= 2
    return [0 if rank % group else sum(counts[rank : rank + group]) for rank in range(len(counts))]

"""Keeps each level's coarsener for new values, and decides when one must be replaced. All is collective."""

from contextlib import suppress

from psbd.formats.spgemm import FillError
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.fill import LevelLimits
from psbd.precond.amg.hubs import has_dense_core
from psbd.precond.amg.level_problem import LevelProblem
from psbd.utils import log

# A level from plain aggregation has no locality either, if its rows are longer and it has kept more of the entries.
_SHORT_ROW, _HARDLY_SHRUNK = 12, 0.4


class LevelAnalyses:
    """The `fallback` takes the levels on which the `coarsening` and its sparser ones would pass their bound on fill.

    Attributes
    ----------
    coarseners : list
        One for each level that has been analysed, or None if that would not coarsen.
    chosen : list
        What the coarsening has chosen for those levels.
    """

    def __init__(self, coarsening: Coarsening, fallback: Coarsening) -> None:
        self._coarsening, self._fallback = coarsening, fallback
        self.coarseners: list[Coarsener | None] = []
        self.chosen: list[Coarsening] = []
        self._used: list[Coarsening] = []  # the chosen one, or what took over from it
        self._sizes: list[float] = []  # the entries, over the square of the block size

    def is_due(self, depth: int) -> bool:
        """Whether this is the first level without an analysis."""
        return depth == len(self.coarseners)

    def name(self, depth: int) -> str:
        """Return that of the coarsening which the level has got."""
        return "plain" if self._used[depth] is self._fallback else self._used[depth].name

    def choose(self, problem: LevelProblem) -> Coarsening:
        """Return the level's coarsening. If new values change it or the wind, all from here down is analysed anew."""
        depth, chosen = problem.depth, self._coarsening.for_level(problem)
        kept = self.coarseners[depth] if depth < len(self.coarseners) else None
        if self.chosen[depth : depth + 1] != [chosen] or (kept and kept.wind and kept.wind.has_turned(problem.A)):
            self.chosen[depth:] = [chosen]
            del self.coarseners[depth:]
        return chosen

    def renew(self, problem: LevelProblem) -> bool:
        """Analyse a level if that is due, and return whether the patterns from here down are new.

        An earlier analysis is kept, unless it left out many rows that new values couple, as a longer time step does.
        """
        depth, rows = problem.depth, problem.A.row_desc.size
        if self.is_due(depth):
            self._sizes[depth:] = [problem.entries() / problem.block_size**2]
            self._used[depth:] = [self._fallback if self._is_sure_to_fill(problem) else self.chosen[depth]]
            self.coarseners.append(self._analysed(problem))
            return True
        kept = self.coarseners[depth]
        covered = kept.covered if kept else 0
        if covered >= 0.9 * rows:
            return False
        fresh = self._analysed(problem)
        if fresh is None or fresh.covered <= covered + 0.05 * rows:
            return False
        self.coarseners[depth:] = [fresh]
        del self._sizes[depth + 1 :]
        return True

    def limits(self, problem: LevelProblem) -> LevelLimits | None:
        """Return those of the level's Galerkin product, if its coarsener has a bound on the fill."""
        coarsener, modes = self.coarseners[problem.depth], problem.near_nullspace.shape[1]
        if coarsener is None or coarsener.fill_bound is None:
            return None
        return LevelLimits.of(coarsener.fill_bound, problem.A, self._sizes, modes, problem.block_size)

    def take_sparser(self, problem: LevelProblem) -> None:
        """Analyse a level again, after its coarsener has passed the limits."""
        self._give_way(problem.depth)
        self.coarseners[problem.depth] = self._analysed(problem)

    def _is_sure_to_fill(self, problem: LevelProblem) -> bool:
        """Whether it would be a waste of time to try the coarsening."""
        depth, entries = problem.depth, problem.entries()
        if not self._coarsening.needs_only_the_matrix:
            return False
        if depth and self._used[depth - 1] is self._fallback:
            has_long_rows = entries > _SHORT_ROW * problem.block_size * problem.A.row_desc.size
            if has_long_rows and self._sizes[depth] > _HARDLY_SHRUNK * self._sizes[depth - 1]:
                return True
        return problem.is_uneven() and has_dense_core(problem.A, entries)

    def _analysed(self, problem: LevelProblem) -> Coarsener | None:
        while True:
            with suppress(FillError):
                return self._used[problem.depth].analyse(problem)
            self._give_way(problem.depth)

    def _give_way(self, depth: int) -> None:
        """Hand a level to the next sparser coarsening. The fallback never fills in."""
        log.tell(f"amg: {self._used[depth].name} would fill level {depth + 1} in")
        self._used[depth] = self._used[depth].sparser() or self._fallback

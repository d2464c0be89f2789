"""Keeps each level's coarsener for new values, and decides when one must be replaced."""

from dataclasses import dataclass

from psbd.formats.spgemm import FillError
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.drift import Dominance, Wind
from psbd.precond.amg.fill import LevelLimits
from psbd.precond.amg.hubs import has_dense_core
from psbd.precond.amg.level_problem import LevelProblem
from psbd.utils import log

# A level from plain aggregation has no locality either, if its rows are longer and it has kept more of the entries.
_SHORT_ROW, _HARDLY_SHRUNK = 12, 0.4


@dataclass
class _Analysis:
    chosen: Coarsening
    used: Coarsening  # the chosen one, or what took over from it
    size: float  # the level's entries, over the square of the block size
    samples: list[Dominance | Wind]  # of the values that it was made for
    is_done: bool = False
    coarsener: Coarsener | None = None  # once it is done, None if the level will not coarsen
    has_new_values: bool = False


class LevelAnalyses:
    """The `fallback` takes the levels on which the `coarsening` and its sparser ones would pass their bound on fill.

    The methods that take a problem are collective.
    """

    def __init__(self, coarsening: Coarsening, fallback: Coarsening) -> None:
        self._coarsening, self._fallback = coarsening, fallback
        self._levels: list[_Analysis] = []

    def is_due(self, depth: int) -> bool:
        """Whether this is the first level without an analysis."""
        return depth == len(self._levels)

    def chosen(self, depth: int) -> Coarsening:
        return self._levels[depth].chosen

    def coarsener(self, depth: int) -> Coarsener | None:
        return self._levels[depth].coarsener

    def name(self, depth: int) -> str:
        """Return that of the coarsening which the level has got."""
        used = self._levels[depth].used
        return "plain" if used is self._fallback else used.name

    def note_new_values(self) -> None:
        for level in self._levels:
            level.has_new_values = True

    def drop_if_outdated(self, problem: LevelProblem) -> bool:
        """Drop the analyses from this level down if its values have drifted too far, and return whether they have."""
        depth = problem.depth
        if self.is_due(depth) or not self._levels[depth].has_new_values:
            return False
        level = self._levels[depth]
        level.has_new_values = False
        if not any(sample.has_drifted(problem) for sample in level.samples):
            if any(isinstance(sample, Dominance) and sample.is_high for sample in level.samples):
                for coarser in self._levels[depth:]:  # the smoother leaves them nothing to do, so any coarsener serves
                    coarser.has_new_values = False
            return False
        log.tell(f"amg: the values of level {depth} have changed so much that it is coarsened anew")
        del self._levels[depth:]
        return True

    def choose(self, problem: LevelProblem) -> Coarsening:
        """Return the level's coarsening. If new values have changed it, the analyses from here down are dropped."""
        depth, chosen = problem.depth, self._coarsening.for_level(problem)
        if not self.is_due(depth) and self.chosen(depth) != chosen:
            del self._levels[depth:]
        return chosen

    def analyse(self, problem: LevelProblem, chosen: Coarsening) -> bool:
        """Give a level its coarsener unless it has one, and return whether the patterns from here down are new."""
        depth = problem.depth
        if self.is_due(depth):
            size = problem.entries() / problem.block_size**2
            used = self._fallback if self._is_sure_to_fill(problem, size) else chosen
            self._levels.append(_Analysis(chosen, used, size, _samples(problem, used)))
        level = self._levels[depth]
        is_new = not level.is_done
        while not level.is_done:
            try:
                level.coarsener, level.is_done = level.used.analyse(problem), True
            except FillError:
                self.give_way(depth)
        return is_new

    def limits(self, problem: LevelProblem) -> LevelLimits | None:
        """Return those of the level's Galerkin product, if its coarsener has a bound on the fill."""
        coarsener, modes = self.coarsener(problem.depth), problem.near_nullspace.shape[1]
        if coarsener is None or coarsener.fill_bound is None:
            return None
        sizes = [level.size for level in self._levels]
        return LevelLimits.of(coarsener.fill_bound, problem.A, sizes, modes, problem.block_size)

    def give_way(self, depth: int) -> None:
        """Hand a level that would fill in to the next sparser coarsening. The fallback never does."""
        level = self._levels[depth]
        log.tell(f"amg: {level.used.name} would fill level {depth + 1} in")
        level.used, level.coarsener, level.is_done = level.used.sparser() or self._fallback, None, False

    def _is_sure_to_fill(self, problem: LevelProblem, size: float) -> bool:
        """Whether it would be a waste of time to try the coarsening on the level that is due."""
        if not self._coarsening.needs_only_the_matrix:
            return False
        entries = problem.entries()
        if self._levels and self._levels[-1].used is self._fallback:
            has_long_rows = entries > _SHORT_ROW * problem.block_size * problem.A.row_desc.size
            if has_long_rows and size > _HARDLY_SHRUNK * self._levels[-1].size:
                return True
        return problem.is_uneven() and has_dense_core(problem.A, entries)


def _samples(problem: LevelProblem, coarsening: Coarsening) -> list[Dominance | Wind]:
    """The user's own transfers do not depend on the values."""
    if not coarsening.needs_only_the_matrix:
        return []
    if coarsening.is_convective and problem.depth == 0:
        return [Dominance(problem), Wind(problem)]
    return [Dominance(problem)]

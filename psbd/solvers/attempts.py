"""Tries the candidates of a plan in turn, until one converges."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from psbd.krylov import JointDriver, JointRecurrence, Progress, Reason
from psbd.krylov.progress import CUT_SHORT, Pace
from psbd.matrices.operators import Operator
from psbd.precond import Hierarchy, Preconditioner
from psbd.solvers.agenda import Agenda
from psbd.solvers.auto import FallbackPlan, Obstacle
from psbd.solvers.candidates import Candidate
from psbd.solvers.costs import is_optimal
from psbd.solvers.preparation import Preparation, Variant
from psbd.utils import log
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

_SOON = 2  # changes of the values
_MOST_AT_FLOOR = 2  # attempts that stagnate at the rounding floor. One may be the fault of a wild x
_NEAR = 2  # times the goal. From within that, another attempt's rounding may yet reach it


@dataclass(frozen=True)
class Attempt:
    """One method and preconditioner that a solve tried. It prints as a line.

    Attributes
    ----------
    method, preconditioner : str
        Their names.
    options : str
        Both, with the options that are not at their defaults.
    reason : Reason
        Why it ended.
    iterations : int
    relative_residual : float or None
        At its end, unless it was not set up.
    obstacle : str or None
        Why it was not set up.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> [attempt.options for attempt in psbd.solve(A, b).attempts]
    ['CG() with Jacobi()']
    """

    method: str
    preconditioner: str
    options: str
    reason: Reason
    iterations: int = 0
    relative_residual: float | None = None
    obstacle: str | None = None

    @classmethod
    def of(cls, candidate: Candidate, reason: Reason, **outcome: Any) -> "Attempt":
        return cls(candidate.method.name, candidate.preconditioner.name, str(candidate), reason, **outcome)

    def __str__(self) -> str:
        if self.obstacle:
            return f"{self.options}: not set up, since {self.obstacle}"
        count = f"{self.iterations} iteration{'' if self.iterations == 1 else 's'}"
        return f"{self.options}: {self.reason} at {self.relative_residual:.2e} after {count}"


class FallbackRunner:
    """Holds the set-up of one candidate at a time. A solve starts where the last one converged. Collective.

    Multigrid keeps its aggregates for new values. If it then converges far more slowly, it is set up anew.
    """

    def __init__(self, A: Operator, plan: FallbackPlan, variant: Variant) -> None:
        self._A, self._plan = A, plan
        self._held: tuple[Candidate, Preparation] | None = None
        self._analysed = -1  # the version of the values that the held set-up was made for
        self._fresh_gains: list[float] = []  # of the first solve in which it converged
        self._version, self._changes_since_stale = A.version, math.inf  # of the values, as the solves have seen them
        self._proven: Candidate | None = None  # the latest that converged
        self._skipped: list[Attempt] = []  # reported by the next solve
        self.setup_seconds = 0.0  # all that were spent so far
        self.hierarchy: Hierarchy | None = None  # of the latest attempt
        obstacles = []
        self._candidates = plan.current()
        for candidate in self._candidates:
            outcome = self._prepared(candidate, variant)
            if isinstance(outcome, Preparation):
                self.first = candidate  # where the next solve starts
                return
            obstacles.append(outcome)
            self._skipped.append(Attempt.of(candidate, Reason.NOT_SET_UP, obstacle=outcome.cause))
        raise obstacles[0].error()

    @property
    def held(self) -> Preparation:
        """The set-up of the latest attempt, or of `preparation`. Not collective."""
        assert self._held
        return self._held[1]

    def preparation(self) -> Preparation:
        """Return the set-up of the first candidate for the present values, without recording its method."""
        outcome = self._prepared(self.first, variant=None)
        if isinstance(outcome, Obstacle):
            raise outcome.error()
        return outcome

    def solve(self, progress: Progress) -> list[Attempt]:
        """Improve `progress.x`. Each attempt goes on from the best x so far."""
        attempts, self._skipped = self._skipped, []
        agenda, obstacles, at_floor = self._agenda(), [], 0
        self._changes_since_stale += self._version != self._A.version
        self._version = self._A.version
        while agenda and at_floor < _MOST_AT_FLOOR and not (progress.history and progress.is_out_of_time()):
            candidate = agenda.pop(progress.iterations_left)
            outcome = self._attempt(candidate, progress, agenda.pace_of(candidate, progress.iterations_left))
            if isinstance(outcome, Obstacle):
                obstacles.append(outcome)
                attempts.append(Attempt.of(candidate, Reason.NOT_SET_UP, obstacle=outcome.cause))
                continue
            attempts.append(outcome)
            agenda.note(candidate, outcome.iterations)
            log.tell(str(outcome))
            if progress.state.is_solved:
                self.first = self._proven = candidate
                break
            if outcome.reason in (Reason.ITERATION_LIMIT, *CUT_SHORT):
                break
            if outcome.reason is Reason.STALE:
                self._drop_stale(progress)
                agenda.repeat(candidate)
            elif outcome.reason is Reason.TOO_SLOW:
                agenda.postpone(candidate, progress.iterations_needed())
            elif outcome.reason is Reason.INDEFINITE:
                agenda.drop_method_of(candidate)
            elif outcome.reason is Reason.STAGNATED and agenda and progress.is_at_floor():
                is_far = progress.state.norms.scaled > _NEAR * progress.state.goals.scaled
                at_floor += _MOST_AT_FLOOR if is_far and is_optimal(candidate) else 1  # multigrid leaves no wild x
        if not progress.history:
            raise obstacles[0].error()
        return attempts

    @contextmanager
    def joint(self, A: Operator, dtype: DType, is_scaled: bool, count: int) -> Iterator[JointRecurrence | None]:
        """Lend the first candidate's recurrence for some of `count` right-hand sides, or None if the next goes alone.

        `A` is the operator or its adjoint. A candidate that `auto` may well give up must first converge for one alone.
        """
        candidate = self._agenda().pop(iterations_left=1)
        is_trusted = len(self._candidates) == 1 or is_optimal(candidate) or candidate == self._proven
        preparation = self._prepared(candidate, variant=None) if is_trusted else None
        began, variant = time.perf_counter(), Variant(dtype, is_scaled, None if A is self._A else A)
        with preparation.joint(variant, count) if isinstance(preparation, Preparation) else nullcontext() as recurrence:
            if recurrence and not recurrence.has_run:
                self.setup_seconds += time.perf_counter() - began
            yield recurrence

    def solve_together(self, driver: JointDriver) -> list[list[Attempt]]:
        """Improve each x, under `joint`. An attempt whose reason is `RESUMED` is left for `resume`."""
        agenda, iterations_left = self._agenda(), driver.solves[0].iterations_left
        candidate = agenda.pop(iterations_left)
        log.tell(f"solving for {len(driver.solves)} right-hand sides together")
        pace, fresh_gains = agenda.pace_of(candidate, iterations_left), self._gains_to_keep(candidate)
        for progress in driver.solves:
            progress.begin_attempt(pace, fresh_gains)
        reasons = driver.solve()
        skipped, self._skipped, self.hierarchy = self._skipped, [], self.held.hierarchy
        names, attempts = (candidate.method.name, candidate.preconditioner.name, str(candidate)), []
        for progress, reason in zip(driver.solves, reasons, strict=True):
            residual = progress.history[-1] if progress.history else None
            attempts.append([*skipped, Attempt(*names, reason or Reason.RESUMED, progress.iterations, residual)])
            if reason is Reason.CONVERGED:
                self._proven = candidate
                self._note_gains(progress)
        return attempts

    def resume(self, progress: Progress, attempts: list[Attempt]) -> list[Attempt]:
        """Go on alone after `solve_together`, and return all attempts. One that goes on unchanged counts once."""
        (*earlier, shared), later = attempts, self.solve(progress)
        if not later:
            return [*earlier, replace(shared, reason=Reason.TIME_LIMIT)]
        if later[0].options != shared.options or later[0].obstacle:
            return [*attempts, *later]
        return [*earlier, replace(later[0], iterations=shared.iterations + later[0].iterations), *later[1:]]

    def _agenda(self) -> Agenda:
        earlier, self._candidates = self._candidates, self._plan.current()
        if (leader := next(iter(self._candidates))) != next(iter(earlier)):
            self.first = leader
        return Agenda(self._candidates, self.first, self._plan.sharpen)

    def _drop_stale(self, progress: Progress) -> None:
        """Stale again so soon may mean a slow start. So that start is counted among the new set-up's gains.

        Never twice in a row, or such starts would add up until no set-up seemed stale.
        """
        is_soon = self._changes_since_stale <= _SOON
        if not is_soon:
            progress.restart_gains()
        self._held, self._changes_since_stale = None, math.inf if is_soon else 0

    def _note_gains(self, progress: Progress) -> None:
        if len(self._fresh_gains) < 2:  # which tell nothing
            self._fresh_gains = progress.gains()

    def _gains_to_keep(self, candidate: Candidate) -> list[float]:
        """Return those of a set-up that may have gone stale, from when it was new. Any other has none."""
        may_be_stale = self._analysed != self._A.version and isinstance(candidate.preconditioner, Preconditioner)
        return self._fresh_gains if may_be_stale and is_optimal(candidate) else []

    def _attempt(self, candidate: Candidate, progress: Progress, pace: Pace) -> Attempt | Obstacle:
        """A set-up cannot be interrupted. So after the first, none is begun that would outlast the time limit."""
        is_held = self._held and self._held[0].preconditioner == candidate.preconditioner
        if progress.history and not is_held and not progress.has_time_for(self._candidates[candidate].set_up):
            log.tell(f"no time is left to set up {candidate}")
            return Obstacle("its set-up is expected to outlast the time limit")
        preparation = self._prepared(candidate, Variant.of(progress, self._A))
        if isinstance(preparation, Obstacle):
            return preparation
        began = progress.iterations
        progress.begin_attempt(pace, self._gains_to_keep(candidate))
        reason = preparation.run(progress)
        if progress.state.is_solved:
            self._note_gains(progress)
        self.hierarchy = preparation.hierarchy
        iterations = progress.iterations - began
        return Attempt.of(candidate, reason, iterations=iterations, relative_residual=progress.history[-1])

    def _prepared(self, candidate: Candidate, variant: Variant | None) -> Preparation | Obstacle:
        """Return a candidate's set-up for the present values, or what prevents it."""
        began, has_worked = time.perf_counter(), True
        try:
            outcome = self._held[1] if self._held and self._held[0] == candidate else self._set_up(candidate)
            if isinstance(outcome, Preparation):
                has_worked = outcome.update(variant)
        except (InputError, MemoryError) as error:  # the preconditioner refuses the matrix, or does not fit
            self._held = None
            outcome = Obstacle(str(error), InputError if isinstance(error, InputError) else MemoryError)
        if isinstance(outcome, Obstacle):
            log.tell(f"not set up, since {outcome.cause}")
        if has_worked:
            self._A.ctx.backend.synchronize()
            self.setup_seconds += time.perf_counter() - began
        return outcome

    def _set_up(self, candidate: Candidate) -> Preparation | Obstacle:
        """Let go of the held set-up first, apart from a preconditioner that the candidate shares."""
        earlier = None
        if self._held and self._held[0].preconditioner == candidate.preconditioner:
            earlier = self._held[1].M
        self._held, self._fresh_gains = None, []
        self._analysed = self._A.version if earlier is None else self._analysed
        log.tell(f"setting up {candidate}")
        fitted = self._plan.fitted(candidate)
        if isinstance(fitted, Obstacle):
            return fitted
        self._held = candidate, Preparation(self._A, fitted.method, fitted.preconditioner, earlier)
        return self._held[1]

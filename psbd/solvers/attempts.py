"""Takes a solve up a plan of choices, until one converges."""

import math
import time
from dataclasses import dataclass
from typing import Any

from psbd.krylov import Progress, Reason
from psbd.matrices.operators import Linear
from psbd.precond import Inverse
from psbd.precond.amg import Hierarchy
from psbd.solvers.auto import Candidate, FallbackPlan
from psbd.solvers.preparation import Preparation, Variant
from psbd.utils.errors import InputError


@dataclass(frozen=True)
class Attempt:
    """One method and preconditioner that a solve tried."""

    method: str
    preconditioner: str
    options: str  # both, with their options
    reason: Reason
    iterations: int = 0
    relative_residual: float | None = None  # at its end, unless it was not set up
    obstacle: str | None = None  # why it was not set up

    @classmethod
    def of(cls, candidate: Candidate, reason: Reason, **outcome: Any) -> "Attempt":
        method, M = candidate
        return cls(method.name, M.name, f"{method} with {M.name if isinstance(M, Inverse) else M}", reason, **outcome)

    def __str__(self) -> str:
        if self.obstacle:
            return f"{self.options}: not set up, since {self.obstacle}"
        return f"{self.options}: {self.reason} at {self.relative_residual:.2e} after {self.iterations} iterations"


class FallbackRunner:
    """Holds the set-up of one candidate at a time. A solve starts where the last one converged. Collective."""

    def __init__(self, A: Linear, plan: FallbackPlan, variant: Variant) -> None:
        self._A, self._plan = A, plan
        self._standing: tuple[Candidate, Preparation] | None = None
        self._skipped: list[Attempt] = []  # reported by the next solve
        self.setup_seconds = 0.0  # all that were spent so far
        self.hierarchy: Hierarchy | None = None  # of the latest attempt
        errors = []
        for candidate in plan.current(A):
            if isinstance(outcome := self._step_on(candidate, variant), Preparation):
                self._first = candidate
                return
            errors.append(outcome)
            self._skipped.append(Attempt.of(candidate, Reason.NOT_SET_UP, obstacle=str(outcome)))
        raise errors[0]

    def solve(self, progress: Progress) -> list[Attempt]:
        """Improve `progress.x`. Each attempt goes on from the best x so far."""
        attempts, self._skipped = self._skipped, []
        candidates = self._plan.current(self._A)
        first = candidates.index(self._first) if self._first in candidates else 0
        waiting = [*candidates[first:], *candidates[:first]]
        slow: dict[Candidate, float] = {}  # each with the iterations that it would still have taken
        floors, errors = 0, []
        while waiting or slow:
            if not waiting:  # nothing stronger is left, so the quickest gets the rest
                waiting, slow = [min(reversed(slow), key=slow.__getitem__)], {}
            candidate = waiting.pop(0)
            if not isinstance(outcome := self._step_on(candidate, Variant.of(progress)), Preparation):
                errors.append(outcome)
                attempts.append(Attempt.of(candidate, Reason.NOT_SET_UP, obstacle=str(outcome)))
                continue
            began = progress.iterations
            progress.begin_attempt(self._patience(progress, candidate) if waiting or slow else math.inf)
            reason = outcome.run(self._A, progress)
            self.hierarchy = outcome.inverse.hierarchy
            del outcome  # so that its memory is free for the next candidate
            iterations = progress.iterations - began
            attempts.append(
                Attempt.of(candidate, reason, iterations=iterations, relative_residual=progress.history[-1])
            )

            if progress.state.is_solved:
                self._first = candidate
                break
            if reason is Reason.TOO_SLOW:
                slow[candidate] = progress.iterations_needed()
            if reason is Reason.INDEFINITE:
                waiting = [other for other in waiting if other.method != candidate.method]
                slow = {other: needed for other, needed in slow.items() if other.method != candidate.method}
            if reason is Reason.STAGNATED and (waiting or slow):
                floors += progress.is_at_floor()  # once may be the fault of a wild x
            if reason in (Reason.ITERATION_LIMIT, Reason.STOPPED) or floors == 2:
                break
        if not progress.history:
            raise errors[0]
        return attempts

    def _patience(self, progress: Progress, candidate: Candidate) -> float:
        """A sound method takes up to about √n iterations on a mesh, and may show little progress in the first ones.

        Multigrid that fits takes a number that does not grow.
        """
        expected = 60 if candidate.preconditioner.name == "amg" else 100 + math.sqrt(self._A.shape[0])
        return min(expected, max(50, progress.iterations_left / 3))

    def _step_on(self, candidate: Candidate, variant: Variant) -> Preparation | Exception:
        """Return a candidate's set-up for the matrix's present values, or what prevents it."""
        began, A = time.perf_counter(), self._A
        try:
            if not self._standing or self._standing[0] != candidate:
                is_shared = self._standing and self._standing[0].preconditioner == candidate.preconditioner
                earlier = self._standing[1].inverse if self._standing and is_shared else None
                self._standing = None
                self._standing = candidate, Preparation.of(A, *self._plan.fitted(A, candidate), earlier)
            if self._standing[1].update(A, variant):
                A.ctx.backend.synchronize()
                self.setup_seconds += time.perf_counter() - began
            return self._standing[1]
        except (InputError, MemoryError) as error:
            self._standing = None
            self.setup_seconds += time.perf_counter() - began
            return (InputError if isinstance(error, InputError) else MemoryError)(str(error))  # without its frames

"""Takes a solve up a ladder of choices, until one converges."""

import math
import time
from dataclasses import dataclass
from typing import Any

from psbd.krylov import Progress, Reason
from psbd.matrices.operators import Linear
from psbd.precond import Inverse
from psbd.precond.amg import Hierarchy
from psbd.solvers.choice import Ladder, Rung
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
    def of(cls, rung: Rung, reason: Reason, **outcome: Any) -> "Attempt":
        method, M = rung
        return cls(method.name, M.name, f"{method} with {M.name if isinstance(M, Inverse) else M}", reason, **outcome)

    def __str__(self) -> str:
        if self.obstacle:
            return f"{self.options}: not set up, since {self.obstacle}"
        return f"{self.options}: {self.reason} at {self.relative_residual:.2e} after {self.iterations} iterations"


class Climber:
    """Holds the set-up of one rung at a time. A solve starts where the last one converged. Collective."""

    def __init__(self, A: Linear, ladder: Ladder, variant: Variant) -> None:
        self._A, self._ladder = A, ladder
        self._standing: tuple[Rung, Preparation] | None = None
        self._skipped: list[Attempt] = []  # reported by the next solve
        self.setup_seconds = 0.0  # all that were spent so far
        self.hierarchy: Hierarchy | None = None  # of the latest attempt
        errors = []
        for rung in ladder.current(A):
            if isinstance(outcome := self._step_on(rung, variant), Preparation):
                self._first = rung
                return
            errors.append(outcome)
            self._skipped.append(Attempt.of(rung, Reason.NOT_SET_UP, obstacle=str(outcome)))
        raise errors[0]

    def solve(self, progress: Progress) -> list[Attempt]:
        """Improve `progress.x`. Each attempt goes on from the best x so far."""
        attempts, self._skipped = self._skipped, []
        rungs = self._ladder.current(self._A)
        first = rungs.index(self._first) if self._first in rungs else 0
        waiting = [*rungs[first:], *rungs[:first]]
        slow: dict[Rung, float] = {}  # each with the iterations that it would still have taken
        floors, errors = 0, []
        while waiting or slow:
            if not waiting:  # nothing stronger is left, so the quickest gets the rest
                waiting, slow = [min(reversed(slow), key=slow.__getitem__)], {}
            rung = waiting.pop(0)
            if not isinstance(outcome := self._step_on(rung, Variant.of(progress)), Preparation):
                errors.append(outcome)
                attempts.append(Attempt.of(rung, Reason.NOT_SET_UP, obstacle=str(outcome)))
                continue
            began = progress.iterations
            progress.begin_attempt(self._patience(progress, rung) if waiting or slow else math.inf)
            reason = outcome.run(self._A, progress)
            self.hierarchy = outcome.inverse.hierarchy
            del outcome  # so that its memory is free for the next rung
            iterations = progress.iterations - began
            attempts.append(Attempt.of(rung, reason, iterations=iterations, relative_residual=progress.history[-1]))

            if progress.state.is_solved:
                self._first = rung
                break
            if reason is Reason.TOO_SLOW:
                slow[rung] = progress.iterations_needed()
            if reason is Reason.INDEFINITE:
                waiting = [other for other in waiting if other.method != rung.method]
                slow = {other: needed for other, needed in slow.items() if other.method != rung.method}
            if reason is Reason.STAGNATED and (waiting or slow):
                floors += progress.is_at_floor()  # once may be the fault of a wild x
            if reason in (Reason.ITERATION_LIMIT, Reason.STOPPED) or floors == 2:
                break
        if not progress.history:
            raise errors[0]
        return attempts

    def _patience(self, progress: Progress, rung: Rung) -> float:
        """A sound method takes up to about √n iterations on a mesh, and may show little progress in the first ones.

        Multigrid that fits takes a number that does not grow.
        """
        expected = 60 if rung.preconditioner.name == "amg" else 100 + math.sqrt(self._A.shape[0])
        return min(expected, max(50, progress.iterations_left / 3))

    def _step_on(self, rung: Rung, variant: Variant) -> Preparation | Exception:
        """Return a rung's set-up for the matrix's present values, or what prevents it."""
        began, A = time.perf_counter(), self._A
        try:
            if not self._standing or self._standing[0] != rung:
                is_shared = self._standing and self._standing[0].preconditioner == rung.preconditioner
                earlier = self._standing[1].inverse if self._standing and is_shared else None
                self._standing = None
                self._standing = rung, Preparation.of(A, *self._ladder.fitted(A, rung), earlier)
            if self._standing[1].update(A, variant):
                A.ctx.backend.synchronize()
                self.setup_seconds += time.perf_counter() - began
            return self._standing[1]
        except (InputError, MemoryError) as error:
            self._standing = None
            self.setup_seconds += time.perf_counter() - began
            return (InputError if isinstance(error, InputError) else MemoryError)(str(error))  # without its frames

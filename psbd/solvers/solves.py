"""Takes right-hand sides that have been checked to their results, alone or several together."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from psbd.backend import Array
from psbd.formats.elementwise import assign
from psbd.krylov import JointDriver, NoFiniteStartError, Progress, Reason, StoppingCriterion, System
from psbd.krylov.progress import Observer
from psbd.krylov.system import Norms
from psbd.matrices.analysis import Analysis
from psbd.matrices.matrix import Matrix
from psbd.matrices.nullspace_search import SolveSingular
from psbd.matrices.operators import Operator
from psbd.solvers.attempts import Attempt, FallbackRunner
from psbd.solvers.guesses import Guesses
from psbd.solvers.options import Limits
from psbd.solvers.result import Result
from psbd.solvers.sides import Side
from psbd.solvers.transposes import Route
from psbd.utils import checks, log
from psbd.utils.errors import InputError


@dataclass
class Solves:
    """What the next solves of a call have in common. It serves once, and its methods are collective.

    `limits` are complete, and name their criterion. `began` and `deadline` are times of `time.perf_counter`.
    """

    runner: FallbackRunner
    route: Route
    analysis: Analysis
    solve_singular: SolveSingular | None
    limits: Limits
    observer: Observer
    needs_plain: bool
    began: float
    deadline: float

    def __post_init__(self) -> None:
        self._ctx, self._spent = self.route.operator.ctx, self.runner.setup_seconds

    def alone(self, side: Side, guesses: Guesses | None) -> Result:
        rhs, start = map(self.route.turned, side)
        progress = self._progress(rhs, guesses.best(rhs, start) if guesses else start)
        with self._solving(side):
            attempts = self.runner.solve(progress)
        progress.end_no_worse()
        if guesses and progress.state.is_solved:
            guesses.add(progress.x)
        return self._results([progress], [attempts])[0]

    def together(self, sides: Sequence[Side], stack: Array) -> list[Result]:
        """Solve as many of the first sides as can advance together, which may be none.

        All have one type. `stack` is None, or has each b as a row.
        """
        if any(part is not None for part in self.observer) or self.limits.criterion == "backward":
            return []
        solves, attempts = self._shared_attempt(sides, stack)
        for k, progress in enumerate(solves):
            if attempts[k][-1].reason is Reason.RESUMED:
                with self._solving(sides[k]):
                    attempts[k] = self.runner.resume(progress, attempts[k])
            progress.end_no_worse()
        return self._results(solves, attempts) if solves else []

    def _shared_attempt(self, sides: Sequence[Side], stack: Array) -> tuple[list[Progress], list[list[Attempt]]]:
        route, backend, is_scaled = self.route, self._ctx.backend, self.limits.criterion == "scaled"
        dtype, size = sides[0].b.dtype, route.operator.row_desc.local_size
        with self.runner.joint(route.operator, dtype, is_scaled, len(sides)) as recurrence:
            if recurrence is None:
                return [], []
            rows = [side.b for side in sides[: recurrence.columns]]
            if stack is None or stack.dtype != dtype or route.conjugates:
                stack, given = backend.xp.empty((len(rows), size), dtype), rows
                rows = list(stack)
                for row, b in zip(rows, given, strict=True):
                    assign(row, route.turned(b))

            def begin(k: int, b_norms: Norms, x: Array) -> Progress:
                return self._progress(rows[k], route.turned(sides[k].x0), b_norms, x)

            weights = self.analysis.rows.weights()[0] if is_scaled else None
            is_plain = all(side.x0 is None for side in sides) and not any(self.analysis.nullspaces.known)
            limits = (self.limits.rtol, self.limits.atol, self.limits.maxiter) if is_plain else None
            suspects = self.runner.held.suspects_nullspace
            with backend.annotation("solve"):
                driver = JointDriver(recurrence, stack[: len(rows)], weights, begin, suspects, limits)
                return driver.solves, self.runner.solve_together(driver)

    def _progress(self, b: Array, x0: Array, b_norms: Norms | None = None, x: Array = None) -> Progress:
        limits, A = self.limits, self.route.operator
        system = System(A, b, x0, self.analysis, limits.criterion == "scaled", self.solve_singular, b_norms)
        criterion = StoppingCriterion(system, limits.criterion, limits.rtol, limits.atol, self.needs_plain)
        return Progress(system, criterion, limits.maxiter, self.observer, self.deadline, x)

    @contextmanager
    def _solving(self, side: Side) -> Iterator[None]:
        try:
            with self._ctx.backend.annotation("solve"):
                yield
        except NoFiniteStartError:
            _refuse_start(self.route.operator, *side)

    def _results(self, solves: list[Progress], attempts: list[list[Attempt]]) -> list[Result]:
        runner, solutions = self.runner, [self.route.turned(progress.x) for progress in solves]
        self._ctx.backend.synchronize()
        with self._ctx.comm.collective_errors():
            for progress in solves:
                if progress.watchers_error:
                    raise progress.watchers_error
        seconds = (time.perf_counter() - self.began - (runner.setup_seconds - self._spent)) / len(solves)
        results = [
            Result.of(*solve, runner.hierarchy, runner.setup_seconds, seconds)
            for solve in zip(solves, solutions, attempts, strict=True)
        ]
        if log.is_heard():
            for result in results:
                log.tell(result.message)
        return results


def _refuse_start(A: Operator, b: Array, x0: Array) -> NoReturn:
    """Say why the first residual is not finite. Collective."""
    with A.ctx.comm.collective_errors():
        _require_finite(b, A, "b")
        if x0 is not None:
            _require_finite(x0, A, "x0")
    cause = "overflows double precision: scale the system down"
    if not isinstance(A, Matrix):
        cause = f"is not finite, since the operator gave NaN or infinity or since it {cause}"
    raise InputError(f"the norm of b, or of b - A x0, {cause}") from None


def _require_finite(local: Array, A: Operator, name: str) -> None:
    if (position := checks.first_non_finite(local)) is not None:
        raise InputError(
            f"entry {A.row_desc.owned[position]} of {name}, counting from 0, is {local[position].item()}: "
            "NaN and infinity are not allowed"
        )

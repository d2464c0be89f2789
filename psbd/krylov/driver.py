"""Runs a recorded method, and believes only the true residual."""

import math
import time

import numpy as np

from psbd.backend import Array, DType
from psbd.fusion import Buffer, Input, SafeNorm, Value, Variable, as_value, squared_norm, widened
from psbd.krylov.method import Method
from psbd.krylov.progress import Progress
from psbd.krylov.stopping import Reason, Standing
from psbd.krylov.workspace import HISTORY, Operators, Stop, Workspace
from psbd.operators import Linear

_PATIENCE = 3  # cycles in a row without progress, before the solve has stagnated
_BETWEEN_GLANCES = 0.1  # seconds, between the calls of a context's watcher


class NoFiniteStartError(Exception):
    """b or the first residual has no finite norm."""


class Driver:
    """One method, bound to a matrix and a preconditioner. Making one does not communicate.

    A solve is a series of cycles. Each computes b - A x in double precision, scales it by a power of two to a norm
    near 1, and lets the method solve for a correction. So a restart, a recurrence that has drifted and a breakdown
    are one case, the size of b does not matter, and a cycle that ends in NaN leaves x as it was.
    """

    def __init__(
        self, A: Linear, method: Method, dtype: DType, operators: Operators, adjoints: Operators | None = None
    ) -> None:
        work = self._work = Workspace(A.row_desc, dtype, operators, adjoints)
        program, real, number = work.program, np.dtype("float64"), np.float64(1)
        r, self._correction = work.r.cell.data, work.x.cell.data
        wide = widened(dtype)
        self._residual = r if dtype == wide else program.empty(r.size, wide).cell.data
        self._scale, self._target, self._limit = Input(real), Input(real), Input(real)

        def measure(b: Buffer, x: Buffer, residual: Buffer) -> list[Variable]:
            A.record(x, residual, alpha=as_value(-1.0), plus=b)
            return [*SafeNorm(residual).sums, *SafeNorm(b).sums, squared_norm(x * 0)]

        self._measure = A.routines.prepare(measure, r, r, self._residual)
        self._correct = A.ctx.routines.prepare(_correct, r, r, number)
        with program.section() as prepare:
            work.r[:] = (work.r if dtype == wide else program.buffer(self._residual)) * self._scale
            work.x[:] = 0
            work.status[:] = work.iterations[:] = 0
            work.target[:], work.limit[:] = self._target, self._limit
        method.record(work)

        self._start = program.backend.runner(prepare + work.steps["start"])
        self._step = program.backend.runner(work.steps["iteration"])
        self._finish = program.backend.runner(work.steps["finish"])
        self.nbytes, self._ctx, self._next_glance = program.nbytes, A.ctx, 0.0

    def capture(self) -> None:
        """Prepare the replay of the iteration, before the first solve. Collective."""
        backend, steps = self._work.program.backend, self._work.steps["iteration"]
        self._replay = backend.runner(steps, backend.replay(steps))

    def solve(self, progress: Progress) -> Reason:
        """Improve `progress.x` in place, and return why that ended. Collective, and so is `NoFiniteStartError`."""
        first = self._assess(progress, progress.x, self._residual)
        if not (math.isfinite(progress.b_norm) and math.isfinite(first.residual)):
            raise NoFiniteStartError
        if progress.b_norm == 0:
            progress.x.fill(0)
        progress.stand_at(first)
        progress.start = first

        best, stalls, margin, stop = first.residual, 0, 1.0, Stop.RUNNING
        while not progress.standing.is_converged:
            if progress.ending is Reason.STOPPED:
                return Reason.STOPPED
            if stop == Stop.INDEFINITE:
                return Reason.INDEFINITE
            if not progress.iterations_left:
                return Reason.ITERATION_LIMIT
            if stalls == _PATIENCE:
                return Reason.BREAKDOWN if stop == Stop.BREAKDOWN else Reason.STAGNATED
            if progress.ending:
                return progress.ending

            stop = self._cycle(progress, margin)
            self._make_candidate(progress.x)
            standing = None if stop == Stop.DIVERGED else self._assess(progress, self._correction, self._residual)
            if standing is None or not math.isfinite(standing.residual):
                progress.stand_at(progress.standing)
                return Reason.DIVERGED
            progress.x[:] = self._correction
            progress.stand_at(standing)
            if progress.observer.cycle and progress.observer.cycle(progress.x):
                progress.ending = Reason.STOPPED

            # Restarts may creep. A cycle that claimed success, or broke down, must gain more than rounding could.
            stalls = 0 if standing.residual < best * (1 - 1e-6 if stop == Stop.RESTART else 0.9) else stalls + 1
            best = min(best, standing.residual)
            if stop == Stop.TARGET:
                margin /= 4  # leave room for the rounding that made the claim false
        return Reason.CONVERGED

    def _cycle(self, progress: Progress, margin: float) -> Stop:
        """Iterate until the method stops, or the host has a reason to."""
        work, residual = self._work, progress.standing.residual
        scale = 2.0 ** -min(max(math.frexp(residual)[1], -1000), 1000)
        first, relative = residual * scale, progress.history[-1]
        self._scale.set(scale)
        # A recurrence means nothing below epsilon.
        self._target.set(first * max(progress.standing.reduction * margin, work.epsilon))
        self._limit.set(min(progress.iterations_left, 2**53))
        self._start()

        iterate = self._step if progress.is_stepwise else self._replay
        seen, next_trial = 0, relative * max(0.1, progress.standing.reduction)
        while True:
            iterate()
            status, count = map(int, work.program.read(work.status, work.iterations))
            if progress.observer.iterate and count > seen:
                progress.observer.iterate(self._iterate(progress))
            if status or progress.is_due(count - seen) or 2 * (count - seen) >= HISTORY:
                ring = work.program.backend.to_host(work.history.cell.data)
                with np.errstate(over="ignore"):
                    progress.extend((ring[np.arange(seen, count) % HISTORY] / first * relative).tolist())
                seen = count
            if self._ctx.watcher and count and time.monotonic() > self._next_glance:
                latest = float(work.history.cell.data[(count - 1) % HISTORY]) / first * relative
                self._ctx.watcher(progress.iterations + count - seen, latest)
                self._next_glance = time.monotonic() + _BETWEEN_GLANCES
            if status or progress.ending:
                return Stop(status)
            if progress.rule.needs_x and progress.history[-1] <= next_trial:
                trial = self._try_out(progress)
                if trial.is_converged:
                    return Stop.RUNNING
                next_trial = progress.history[-1] * max(0.1, trial.reduction)

    def _try_out(self, progress: Progress) -> Standing:
        """Assess the iterate in mid-cycle, and leave the method's vectors alone."""
        return self._assess(progress, self._iterate(progress), self._residual.copy())

    def _iterate(self, progress: Progress) -> Array:
        """Return a new array with the x that the cycle has reached."""
        self._finish()
        candidate = self._correction.copy()
        self._correct(candidate, progress.x, 1 / self._scale.cell.data)
        return candidate

    def _make_candidate(self, x: Array) -> None:
        """Put the next x into the correction's memory."""
        self._finish()
        self._correct(self._correction, x, 1 / self._scale.cell.data)

    def _assess(self, progress: Progress, x: Array, residual: Array) -> Standing:
        """Fill `residual` with b - A x, and judge it. If b is zero, x is taken to be zero too."""
        sums = self._measure(progress.b, x, residual)
        progress.b_norm = SafeNorm.of(*sums[3:6])
        norm = (SafeNorm.of(*sums[:3]) if progress.b_norm else 0.0) + sums[6]  # NaN if x is not finite
        return progress.rule.assess(norm, progress.b_norm, residual, x, progress.b)


def _correct(correction: Buffer, x: Buffer, factor: Value) -> None:
    correction[:] = x.wide() + correction.wide() * factor

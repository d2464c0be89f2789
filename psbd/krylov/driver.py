"""Runs a recorded method, and believes only the true residual."""

import math
from collections.abc import Callable
from enum import StrEnum
from threading import Lock
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, DType
from psbd.fusion import Buffer, Input, SafeNorm, Value, Variable, as_value, squared_norm, widened
from psbd.krylov.method import HISTORY, Method, Stop, Workspace
from psbd.matrix import Matrix

_PATIENCE = 3  # cycles in a row without progress, before the solve has stagnated


class Reason(StrEnum):
    """Why a solve ended."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    STAGNATED = "stagnated"
    BREAKDOWN = "breakdown"
    INDEFINITE = "indefinite"
    DIVERGED = "diverged"


class Outcome(NamedTuple):
    reason: Reason
    history: list[float]  # relative residuals: the first, then one an iteration; the first and last are true ones


class Driver:
    """One method, bound to a matrix and a preconditioner. Making one does not communicate.

    A solve is a series of cycles. Each computes b - A x in double precision, scales it by a power of two to a norm
    near 1, and lets the method solve for a correction. So a restart, a recurrence that has drifted and a breakdown
    are one case, the size of b does not matter, and a cycle that ends in NaN leaves x as it was.
    """

    def __init__(self, A: Matrix, method: Method, precondition: Callable[[Value], Value], dtype: DType) -> None:
        work = self._work = Workspace(A, precondition, dtype)
        program, real, number = work.program, np.dtype("float64"), np.float64(1)
        self._r, self._correction = work.r.cell.data, work.x.cell.data
        wide = widened(dtype)
        self._residual = self._r if dtype == wide else program.empty(self._r.size, wide).cell.data
        self._scale, self._target, self._limit = Input(real), Input(real), Input(real)

        def measure(b: Buffer, x: Buffer, residual: Buffer) -> list[Variable]:
            A.blocks.record(x, residual, alpha=as_value(-1.0), plus=b)
            return [*SafeNorm(residual).sums, *SafeNorm(b).sums, squared_norm(x * 0)]

        self._measure = A.routines.prepare(measure, self._r, self._r, self._residual)
        self._correct = A.ctx.routines.prepare(_correct, self._r, self._r, number)
        with program.section() as prepare:
            work.r[:] = (work.r if dtype == wide else program.buffer(self._residual)) * self._scale
            work.x[:] = 0
            work.status[:] = work.iterations[:] = 0
            work.target[:], work.limit[:] = self._target, self._limit
        method.record(work)

        self._start = program.backend.runner(prepare + work.steps["start"])
        self._finish = program.backend.runner(work.steps["finish"])
        self._lock = Lock()  # solvers of one matrix may share a driver
        self.nbytes = program.nbytes

    def capture(self) -> None:
        """Prepare the replay of the iteration, before the first solve. Collective."""
        backend, steps = self._work.program.backend, self._work.steps["iteration"]
        replay, self._batch = backend.replay(steps)
        self._iterate = backend.runner(steps, replay)

    def solve(self, b: Array, x: Array, rtol: float, maxiter: int) -> Outcome:
        """Improve `x` in place until |b - A x| <= rtol |b|, in at most `maxiter` iterations. Collective.

        Every rank raises OverflowError if b or the first residual has no finite norm.
        """
        with self._lock:
            return self._cycles(b, x, rtol, maxiter)

    def _cycles(self, b: Array, x: Array, rtol: float, maxiter: int) -> Outcome:
        residual, b_norm = self._norms(b, x)
        if not (math.isfinite(b_norm) and math.isfinite(residual)):
            raise OverflowError("the norm of b, or of b - A x0, overflows double precision: scale the system down")
        if b_norm == 0:
            x.fill(0)
            return Outcome(Reason.CONVERGED, [0.0])

        history, best, stalls, aim, stop = [residual / b_norm], residual, 0, rtol, Stop.RUNNING
        while history[-1] > rtol:
            if stop == Stop.INDEFINITE:
                return Outcome(Reason.INDEFINITE, history)
            if len(history) > maxiter:
                return Outcome(Reason.ITERATION_LIMIT, history)
            if stalls == _PATIENCE:
                return Outcome(Reason.BREAKDOWN if stop == Stop.BREAKDOWN else Reason.STAGNATED, history)

            before = history[-1]
            stop, estimates = self._cycle(x, residual, aim / before, maxiter + 1 - len(history))
            history += [before * estimate for estimate in estimates]
            residual, _ = self._norms(b, self._correction)
            if stop == Stop.DIVERGED or not math.isfinite(residual):
                history[-1] = before
                return Outcome(Reason.DIVERGED, history)
            x[:] = self._correction
            history[-1] = residual / b_norm

            # Restarts may creep. A cycle that claimed success, or broke down, must gain more than rounding could.
            stalls = 0 if residual < best * (1 - 1e-6 if stop == Stop.RESTART else 0.9) else stalls + 1
            best = min(best, residual)
            if stop == Stop.TARGET:
                aim /= 4  # leave room for the rounding that made the claim false
        return Outcome(Reason.CONVERGED, history)

    def _cycle(self, x: Array, residual: float, reduction: float, limit: int) -> tuple[Stop, list[float]]:
        """Iterate until the method stops. Return why, and its residual norms relative to `residual`.

        The correction's memory then holds the candidate for the next x.
        """
        work = self._work
        scale = 2.0 ** -min(max(math.frexp(residual)[1], -1000), 1000)
        first = residual * scale
        self._scale.set(scale)
        self._target.set(first * max(reduction, work.epsilon))  # a recurrence means nothing below that
        self._limit.set(min(limit, 2**53))
        self._start()
        norms: list[float] = []
        status = 0
        while not status:
            self._iterate()
            status, count = map(int, work.program.read(work.status, work.iterations))
            if status or count + self._batch > len(norms) + HISTORY:
                ring = work.program.backend.to_host(work.history.cell.data)
                norms += (ring[np.arange(len(norms), count) % HISTORY] / first).tolist()
        self._finish()
        self._correct(self._correction, x, np.float64(1 / scale))
        return Stop(status), norms

    def _norms(self, b: Array, x: Array) -> tuple[float, float]:
        """Compute the residual, and return its norm and that of b. The first is NaN if x is not finite."""
        sums = self._measure(b, x, self._residual)
        return SafeNorm.of(*sums[:3]) + sums[6], SafeNorm.of(*sums[3:6])


def _correct(correction: Buffer, x: Buffer, factor: Value) -> None:
    correction[:] = x.wide() + correction.wide() * factor

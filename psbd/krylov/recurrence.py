"""Runs the iterations of a recorded method for one right-hand side."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from psbd.backend import Array
from psbd.backend.steps import Replay
from psbd.formats.elementwise import copied
from psbd.fusion import Buffer, Input, Value
from psbd.krylov.progress import Progress
from psbd.krylov.recording import Recipe, Recording, between_readings, estimates, history
from psbd.krylov.system import residual_routine
from psbd.krylov.workspace import HISTORY, Stop
from psbd.utils import log
from psbd.utils.dtypes import FLOAT64

BETWEEN_GLANCES = 0.1  # seconds, between the calls of a context's watcher


class Recurrence(Recording):
    """Solves A d = `residual` for a correction d."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, columns=1)
        A, work, r = recipe.A, self._work, self._work.r.cell.data
        self.residual, self._correction, self._next_glance = self._residual.cell.data, work.x.cell.data, 0.0
        residual_routine(A, r, self.residual)  # compiles it as part of the set-up
        self._correct = A.ctx.routines.prepare(_correct, r, r, np.float64(1))
        self._scale, self._inputs = Input(FLOAT64), {variable: Input(FLOAT64) for variable in work.settings()}
        self._record(self._scale, self._inputs)
        A.ctx.backend.await_kernels()

    def run(self, progress: Progress, margin: float, on_stall: Callable[[], bool]) -> Stop:
        """Iterate until the method stops, or the host has a reason to. It aims at `margin` times the state's goals.

        `on_stall` is called when the residual has stopped falling, and ends the cycle if it returns True.
        """
        work, system, state = self._work, progress.system, progress.state
        aim = self._aim(progress, margin, *self._equilibrate(progress))
        self._scales = aim.scales
        self._forecast.begin_cycle(aim.first, aim.settings[0])
        for given, value in zip((self._scale, *self._inputs.values()), (aim.scales.plain, *aim.settings), strict=True):
            given.set(value)
        self._start()
        replay = Replay(self._step) if progress.is_stepwise or self._ctx.backend.observer else self._replay
        unread = between_readings(system)
        next_trial = max(0.1 * state.norms.plain, state.goals.plain)
        seen, count, latest, is_look_due, unnoted = 0, 0, math.nan, False, None
        while True:
            most = 1 if is_look_due else min(unread, progress.until_look) - (count - seen)
            self._launch(replay, count, latest, most)
            # What can wait is done here, while the device works.
            if unnoted is not None:
                progress.extend(*estimates(unnoted, aim.scales))
            has_stalled, is_look_due, unnoted = is_look_due and progress.has_stalled(), False, None

            (stop, done), rings = work.program.read_with_notes(work.status, work.iterations)
            status, count, latest = int(stop), int(done), rings.item((int(done) - 1) % HISTORY)
            if status:
                self._forecast.note_stop(Stop(status), count)
            if progress.observer.iterate and count > seen:
                x = self._iterate(progress)
                with self._ctx.comm.users_code():
                    progress.observer.iterate(x)
            self._glance(progress, progress.iterations - seen, count, rings)
            is_urgent = status or has_stalled or progress.is_out_of_time() or progress.is_due(count - seen)
            if is_urgent or count - seen >= unread:
                unnoted = history(rings, seen, count)
                is_look_due, seen = count // unread > seen // unread, count
                if is_urgent:
                    progress.extend(*estimates(unnoted, aim.scales))
                    unnoted = None
            if has_stalled and status != Stop.TARGET and on_stall():
                return Stop(status or Stop.RESTART)
            if status or progress.ending:
                return Stop(status)
            if progress.criterion.needs_x and progress.latest_sizes(1)[0] <= next_trial:
                trial = progress.criterion.check_convergence(self._iterate(progress), copied(self.residual))
                if trial.is_solved:
                    return Stop.RUNNING
                next_trial = progress.latest_sizes(1)[0] * max(0.1, trial.goals.plain / trial.norms.plain)

    def candidate(self, progress: Progress) -> Array:
        """Return the x that a cycle has ended at. It stands in the correction's memory, until the next cycle."""
        self._finish()
        return self._corrected(progress, self._correction)

    def repeat(self, progress: Progress, counts: Sequence[int]) -> Iterator[Array]:
        """Run the latest cycle again, unobserved, and yield its x after these ascending numbers of iterations."""
        work = self._work
        self._start()
        status = done = 0
        for count in counts:
            while done < count and not status:
                self._step()
                status, done = map(int, work.program.read(work.status, work.iterations))
            yield self._iterate(progress)

    def _glance(self, progress: Progress, earlier: int, count: int, rings: Array) -> None:
        """Tell the log and this rank's watcher, if it is time.

        The other ranks go on, so the watcher's exception must wait for the end.
        """
        if count and progress.is_report_due():
            log.tell(f"iteration {earlier + count}: relative residual about {self._latest(progress, count, rings):.2e}")
        if self._ctx.watcher and count and time.monotonic() > self._next_glance and not progress.watchers_error:
            try:
                self._ctx.watcher(earlier + count, self._latest(progress, count, rings))
            except Exception as error:
                if self._ctx.size == 1:
                    raise
                progress.watchers_error = error
            self._next_glance = time.monotonic() + BETWEEN_GLANCES

    def _latest(self, progress: Progress, count: int, rings: Array) -> float:
        """Return the recurrence's relative residual after the cycle's latest iteration."""
        plain, _ = estimates(history(rings, count - 1, count), self._scales)
        return progress.relative(plain)[0]

    def _iterate(self, progress: Progress) -> Array:
        """Return a new array with the x that the cycle has reached, and leave the method's vectors alone."""
        self._finish()
        return self._corrected(progress, copied(self._correction))

    def _corrected(self, progress: Progress, correction: Array) -> Array:
        self._correct(correction, progress.x, 1 / self._scale.cell.data)
        progress.system.remove_drift(correction)
        return correction


def _correct(correction: Buffer, x: Buffer, factor: Value) -> None:
    correction[:] = x.wide() + correction.wide() * factor

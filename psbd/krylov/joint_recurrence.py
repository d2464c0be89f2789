"""Runs the iterations of a recorded method for several right-hand sides together."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from psbd.backend import Array, Launch
from psbd.backend.codegen.kernel import Cell
from psbd.backend.steps import Replay
from psbd.fusion import Input, SafeNorm, Variable, as_argument, as_value, select, squared_norm
from psbd.krylov.progress import Progress
from psbd.krylov.recording import Aim, Recipe, Recording, between_readings, estimates, history, inverse_power_of_two
from psbd.krylov.stopping import Reason
from psbd.krylov.system import Norms
from psbd.krylov.workspace import HISTORY, Stop
from psbd.utils.dtypes import FLOAT64, INT64, real_type, widened

# The rows of the table in which the host leaves a cycle's numbers. The workspace's settings follow.
_SCALE, _FACTOR, _STATUS, _SETTINGS = range(4)
_AHEAD = 16  # iterations, of a cycle that is started ahead


class _Lent(NamedTuple):
    """Where the caller's arrays are put for a launch."""

    sides: Cell
    x: Cell
    moved: Cell
    residuals: Cell
    weights: Cell


class _Measurement(NamedTuple):
    run: Launch
    sums: list[Variable]  # those of one or two `SafeNorm`s, and last one that is zero if x is finite


class JointRecurrence(Recording):
    """Solves for a correction in each of `columns` columns. Each has its own scalars, and stops by itself.

    Its callers' vectors are *stacks*: contiguous arrays with a row for each right-hand side. Those of x and of the
    residuals have `pitch` entries in a row. If the rows are fewer than the columns, the spare columns repeat the last.
    """

    def __init__(self, recipe: Recipe, columns: int) -> None:
        super().__init__(recipe, columns)
        A, dtype, is_scaled = recipe.A, recipe.dtype, recipe.is_scaled
        work, program, backend = self._work, self._work.program, A.ctx.backend
        self.backend, self.columns, self._last, settings = backend, columns, Input(INT64), work.settings()
        self.has_run = False
        table = program.empty(_SETTINGS + len(settings), FLOAT64)
        self._staging = backend.staging(table.cell.data)
        self._table = self._staging.host.reshape(-1, columns)
        self._record(table[_SCALE], {name: table[_SETTINGS + k] for k, name in enumerate(settings)}, table[_STATUS])

        types = dtype, dtype, dtype, widened(dtype), real_type(dtype)
        b, x, moved, r, weights = (program.buffer(backend.xp.empty(0, each)) for each in types)
        self._lent = _Lent(b.cell, x.cell, moved.cell, r.cell, weights.cell)
        row = select(program.column < self._last, program.column, self._last)
        size = A.row_desc.local_size
        self.pitch = 32 * (-(-size // 32) | 1)  # an even multiple could put a row's columns in one set of the cache
        of_sides, places = (row * as_argument(pitch) + work.x.positions for pitch in (size, self.pitch))

        def norms() -> list[Variable]:
            residual = self._residual
            return SafeNorm(residual).sums + (
                SafeNorm(residual * weights[residual.positions]).sums if is_scaled else []
            )

        with program.section() as steps:
            self._residual[:] = b[of_sides]
            sums = norms()
        self._of_sides = _Measurement(backend.runner(steps), sums)
        with program.section() as steps:
            self._residual[:] = r[places]
        self._take_residuals = backend.runner(steps)
        with program.section() as steps:
            work.x[:] = x[places].wide() + select(table[_FACTOR] > 0.0, work.x.wide() * table[_FACTOR], 0.0)
            moved[places] = work.x
        self._move = backend.runner(steps)
        with program.section() as steps:
            A.record(work.x, self._residual, as_value(-1.0), b[of_sides])
            sums = [*norms(), squared_norm(work.x * 0)]
        self._of_residuals = _Measurement(backend.runner(steps), sums)
        with program.section() as steps:
            work.stop_if(table[_STATUS] > 0.0, Stop.RESTART)
        self._halt = backend.runner(steps)
        backend.await_kernels()

    def begin(self, sides: Array, weights: Array) -> list[Norms]:
        """Take a stack of right-hand sides, which are the residuals at first, and return their norms.

        `weights` are those of `System`.
        """
        self._count, self.has_run = len(sides), True
        self._foreseen: list[list[float]] | None = None  # the table of a cycle that has been started ahead
        self._last.set(self._count - 1)
        self._lent.sides.data = sides.ravel()
        self._lent.weights.data = weights
        return self._measured(self._of_sides)

    def start_ahead(self, b_norms: list[Norms], rtol: float, atol: float, maxiter: int) -> None:
        """Start the cycle that first guesses of zero will probably ask for, while the host makes their solves.

        That hides a third of the host's work on a small system. `run` starts anew if it is asked for another cycle.
        """
        sizes = [norms.plain for norms in b_norms]
        if self._weights is not None or self._ctx.size > 1 or not all(atol < size < math.inf for size in sizes):
            return
        self._foreseen = [
            _running(inverse_power_of_two(size), self._target_and_limit(size, max(rtol * size, atol), maxiter))
            for size in sizes
        ]
        self._start_cycle(self._foreseen, sizes, _AHEAD)

    def end(self) -> None:
        """Let go of the caller's arrays."""
        for cell in self._lent:
            cell.data = None

    def take_residuals(self, residuals: Array) -> None:
        """Take the stack of residuals that the next cycle is to lower, in double precision."""
        self._lent.residuals.data = residuals.ravel()
        self._take_residuals()
        self._foreseen = None

    def measure(self, x: Array | None = None) -> list[Norms]:
        """Compute the true residuals of a stack, or of that from `candidates`, and return their norms."""
        if x is not None:
            self._table[_FACTOR] = 0
            self._staging.upload()
            self._lent.x.data = self._lent.moved.data = x.ravel()
            self._move()
        return self._measured(self._of_residuals)

    def candidates(self, x: Array, out: Array) -> None:
        """Write the stack that the cycle has ended at, given the one from which it started."""
        self._finish()
        self._lent.x.data, self._lent.moved.data = x.ravel(), out.ravel()
        self._move()

    def run(
        self, solves: Mapping[int, Progress], margins: Mapping[int, float], on_stall: Callable[[int], bool]
    ) -> dict[int, Stop]:
        """Iterate in the columns of `solves` until each has stopped, or the host has a reason to stop it.

        `on_stall` is called with a column whose residual has stopped falling, and ends its cycle if it returns True.
        """
        work, aims, first = self._work, self._aims(solves, margins), next(iter(solves.values()))
        running, stops, unread = dict(solves), dict[int, Stop](), between_readings(first.system)
        seen = 0  # the columns that run have all taken as many iterations
        due = min(unread, *(progress.until_look for progress in solves.values()))
        idle = [0.0, 0.0, Stop.RESTART] + [0.0] * (len(self._table) - _SETTINGS)
        table = [_running(aims[k].scales.plain, aims[k].settings) if k in aims else idle for k in range(self._count)]
        foreseen, self._foreseen = self._foreseen, None
        if table != foreseen or due < _AHEAD:
            if foreseen:
                self._measured(self._of_sides)  # which restores the residuals
            sizes = [aims[k].first / aims[k].scales.plain if k in aims else 0.0 for k in range(self._count)]
            self._start_cycle(table, sizes, due)
        while running:
            (statuses, counts), rings = work.program.read_columns(work.status, work.iterations)
            count, is_late = int(max(counts)), not first.has_time_for(0)
            if is_late or count >= due or any(statuses[k] for k in running):
                noted = history(rings, seen, count)
                for k, progress in running.items():
                    own = noted[k] if counts[k] == count else [norms[: int(counts[k]) - seen] for norms in noted[k]]
                    progress.extend(*estimates(own, aims[k].scales))
                is_look_due, seen, is_halt_due = count // unread > seen // unread, count, False
                for k, progress in list(running.items()):
                    if is_late and statuses[k] != Stop.TARGET:
                        progress.ending = Reason.TIME_LIMIT
                    if statuses[k] or progress.ending or (is_look_due and progress.has_stalled() and on_stall(k)):
                        stops[k], is_halt_due = Stop(int(statuses[k])), is_halt_due or not statuses[k]
                        del running[k]
                if is_halt_due and running:
                    self._upload(_STATUS, [k not in running for k in range(self._count)])
                    self._halt()
            if running:
                latest = max(rings.item((count - 1) % HISTORY, k) / aims[k].settings[0] for k in running)
                due = seen + min(unread, *(progress.until_look for progress in running.values()))
                self._launch(self._current_replay, count, latest, due - count)
        self._forecast.note_stop(max(stops.values()), count)
        return stops

    @property
    def _current_replay(self) -> Replay:
        return Replay(self._step) if self._ctx.backend.observer else self._replay

    def _start_cycle(self, table: list[list[float]], sizes: list[float], most: float) -> None:
        """Launch up to `most` iterations. The forecast follows the column that is farthest from its target."""
        self._upload(slice(None), table)
        self._start()
        farthest = max(
            size * column[_SCALE] / column[_SETTINGS] for size, column in zip(sizes, table, strict=True) if size
        )
        self._forecast.begin_cycle(farthest, 1.0)
        self._launch(self._current_replay, 0, math.nan, most)

    def _aims(self, solves: Mapping[int, Progress], margins: Mapping[int, float]) -> dict[int, Aim]:
        """The columns share the weights, so all get the first one's ratio of the two scales."""
        scale, size = self._equilibrate(next(iter(solves.values())))
        ratio, aims = scale / inverse_power_of_two(size), {}
        for k, progress in solves.items():
            size = progress.state.norms.scaled
            aims[k] = self._aim(progress, margins[k], ratio * inverse_power_of_two(size), size)
        return aims

    def _upload(self, rows: int | slice, columns: list[Any]) -> None:
        """The host has waited for the device since the last upload."""
        self._table.T[:, rows] = columns + columns[-1:] * (self.columns - self._count)
        self._staging.upload()

    def _measured(self, measurement: _Measurement) -> list[Norms]:
        measurement.run()
        norms = []
        for column in self._work.program.read_sums(*measurement.sums)[: self._count]:
            plain = SafeNorm.of(*column[:3]) + (column[-1] if len(column) % 3 else 0.0)
            norms.append(Norms(plain, SafeNorm.of(*column[3:6]) if self._weights is not None else plain))
        return norms


def _running(scale: float, settings: list[float]) -> list[float]:
    """Return a column of the table."""
    return [scale, 1 / scale, Stop.RUNNING, *settings]

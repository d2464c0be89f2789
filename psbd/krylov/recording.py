"""A method, recorded for one matrix and one preconditioner, and the aiming of its cycles."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.steps import Replay, Step, pace
from psbd.formats.elementwise import copied
from psbd.fusion import Buffer, Scaling, Value, Variable
from psbd.fusion.values import Operand
from psbd.krylov.forecast import Forecast
from psbd.krylov.method import Method
from psbd.krylov.progress import Progress
from psbd.krylov.system import Norms, System
from psbd.krylov.workspace import HISTORY, Equilibration, Operators, Workspace
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import DType, real_type, widened

_BETWEEN_READINGS = 20  # iterations, where a stall is to be expected
_WITH_HOST_CALLS = 8  # iterations between two waits, if the host calls a function in each and so learns of a stop
_MOST_AHEAD = 96  # iterations between two waits. With those that are unread, they must fit the `HISTORY`


class Recipe(NamedTuple):
    """What a method is recorded for. `adjoints` are given if it needs them."""

    A: Operator
    method: Method
    dtype: DType
    operators: Operators
    adjoints: Operators | None
    is_scaled: bool


class Aim(NamedTuple):
    """What the host has decided of one cycle."""

    scales: Norms  # the recurrence's norms over the true ones
    first: float  # the recurrence's scaled norm at the start
    settings: list[float]  # of `Workspace.settings`, so the first is the target


class Recording:
    """Solves A d = r for a correction d, in each column. Making one does not communicate; its methods are collective.

    The residual is first scaled by a power of two to a norm near 1, so the size of b does not matter.

    With `is_scaled` the method works on the equilibrated system. If it has no preconditioner, it then gets a diagonal
    one, since it would not see the small rows. That leaves a stationary method out, whose damping is chosen for the
    matrix as it is.
    """

    def __init__(self, recipe: Recipe, columns: int) -> None:
        A, method, dtype, operators, adjoints, is_scaled = recipe
        A.ctx.backend.expect("method", dtype)
        weights = A.ctx.backend.xp.zeros(A.row_desc.local_size, real_type(dtype)) if is_scaled else None
        self._diagonal: Array = None
        if weights is not None and operators.M is None and not method.is_stationary:
            self._diagonal = copied(weights)
            operators = operators._replace(M=Scaling(self._diagonal))
            adjoints = adjoints and adjoints._replace(M=operators.M)
        equilibration = Equilibration(weights, scales_rows=not method.needs_definite) if is_scaled else None
        work = self._work = Workspace(
            A.row_desc, dtype, operators, adjoints, equilibration, label=method.name, columns=columns
        )
        self.needs_hermitian = method.needs_definite
        self._residual = work.r if dtype == widened(dtype) else work.program.empty(work.r.cell.length, widened(dtype))
        self._method, self._weights, self._ctx, self._forecast = method, weights, A.ctx, Forecast()

    def capture(self) -> None:
        """Prepare the replay of the iteration, before the first solve."""
        program, steps = self._work.program, self._work.steps["iteration"]
        if self._ctx.link.capturable and any(step.communicates for step in steps):
            self._replay = self._agreed_replay(steps)
        else:
            self._replay = program.backend.replay(steps)
        if program.host_calls and program.backend.asynchronous:
            self._replay = self._replay._replace(launches=_WITH_HOST_CALLS)

    def _record(self, scale: Value, settings: Mapping[Variable, Value], status: Operand = 0) -> None:
        """Record a cycle, given where the host leaves what `_aim` returns."""
        work, program = self._work, self._work.program
        with program.section() as prepare:
            work.r[:] = work.right_side(self._residual * scale)
            work.x[:] = 0
            work.status[:], work.iterations[:] = status, 0
            for variable, value in settings.items():
                variable[:] = value
        self._method.record(work)
        self._start = program.backend.runner(prepare + work.steps["start"])
        self._step = program.backend.runner(work.steps["iteration"])
        self._finish = program.backend.runner(work.steps["finish"])

    def _launch(self, replay: Replay, count: int, latest: float, most: float) -> None:
        """Launch some more iterations, after `count` that have left the norm `latest`."""
        launches = replay.launches
        if replay.is_flexible:
            ahead = self._forecast.iterations_ahead(count, latest, usual=replay.copies * replay.launches)
            launches = max(1, math.ceil(round(min(ahead, most, _MOST_AHEAD)) / replay.copies))
        for _ in range(launches):
            replay.launch()
            if any(call.was_left_out for call in self._work.program.host_calls):
                break

    def _agreed_replay(self, steps: Sequence[Step]) -> Replay:
        """Ranks differ in their kernels, but must all communicate equally often.

        So they agree on the pace. The forecast then follows from it and from sums, which are the same on all ranks.
        """
        ctx = self._ctx
        ctx.backend.await_kernels()
        most, needs_host = ctx.comm.maxima(np.array([len(steps), not all(step.capturable for step in steps)], float))
        if ctx.link.connects_lazily:
            for step in steps:
                if step.communicates:
                    step.run()
        if needs_host:
            return ctx.backend.replay(steps)
        copies, launches = pace(-(-int(most) // 2))  # a graph with branches takes longer to launch
        return Replay(ctx.backend.replay(list(steps) * copies).launch, copies, launches, is_flexible=True)

    def _aim(self, progress: Progress, margin: float, scale: float, size: float) -> Aim:
        """Aim a cycle at `margin` times the state's goals, given what `_equilibrate` returns."""
        plain, goals, of_scaled = progress.state.norms.plain, progress.state.goals, inverse_power_of_two(size)
        settings = self._target_and_limit(size, goals.scaled * margin, progress.iterations_left)
        if self._weights is not None:
            least = size * of_scaled * self._work.epsilon
            enough, proportion = progress.criterion.atol * scale * margin, (plain * scale) / (size * of_scaled)
            settings += goals.plain * scale * margin, least, enough, proportion
        return Aim(Norms(scale, of_scaled), size * of_scaled, settings)

    def _target_and_limit(self, size: float, goal: float, iterations: int) -> list[float]:
        """A recurrence means nothing below the rounding of its first residual."""
        scale = inverse_power_of_two(size)
        return [max(goal * scale, size * scale * self._work.epsilon), min(iterations, 2**53)]

    def _equilibrate(self, progress: Progress) -> tuple[float, float]:
        """Set the cycle's weights. Return the factor for the residual, and its weighted norm."""
        system, run, (plain, size) = progress.system, self._ctx.local_routines.run, progress.state.norms
        if self._weights is None:
            return inverse_power_of_two(size), size
        weights, largest = system.weights, system.largest_weight
        if self._diagonal is not None:
            run(_record_multiple, self._diagonal, system.equilibrating_diagonal(), np.float64(1))
        # A method that minimises the scaled residual could let the plain one grow unseen. This norm bounds both.
        if progress.plain_weight and not self.needs_hermitian:
            weights = self._ctx.backend.xp.maximum(weights, progress.plain_weight)
            size = system.weighted_norm(self._residual.cell.data, weights)
        # Midway between a residual near 1 and a correction near 1, single precision holds both.
        scale = inverse_power_of_two(math.sqrt(plain) * math.sqrt(size / largest))
        run(_record_multiple, self._weights, weights, np.float64(inverse_power_of_two(size) / scale))
        return scale, size


def between_readings(system: System) -> int:
    """Return after how many iterations the host notes their norms, and looks for a stall."""
    return _BETWEEN_READINGS if system.is_singular and system.inconsistency is None else HISTORY // 2


def history(rings: Array, begin: int, end: int) -> list[Any]:
    """Return the device's notes on a range of the cycle's iterations: a list for each norm, the scaled one first.

    Rings that have columns give such a list for each column.
    """
    noted = rings.reshape(-1, HISTORY, *rings.shape[1:]).take(np.arange(begin, end), axis=1, mode="wrap")
    return (noted.transpose(2, 0, 1) if rings.ndim == 2 else noted).tolist()


def estimates(noted: Sequence[Sequence[float]], scales: Norms) -> tuple[list[float], list[float]]:
    """Return the plain and the scaled norms that a part of the `history` stands for, given the `Aim`'s scales."""
    plain = [norm / scales.plain for norm in noted[-1]]
    return plain, plain if len(noted) == 1 else [norm / scales.scaled for norm in noted[0]]


def inverse_power_of_two(size: float) -> float:
    exponent = math.frexp(size)[1]
    return 2.0 ** (-exponent if -1000 < exponent < 1000 else -math.copysign(1000, exponent))


def _record_multiple(out: Buffer, x: Buffer, factor: Value) -> None:
    out[:] = x.wide() * factor

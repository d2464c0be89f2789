"""The halo exchange: a plan, with the buffers and messages for one scalar type."""

from collections.abc import Callable
from functools import partial

from psbd.backend import Phase, Step
from psbd.fusion import Buffer, Program
from psbd.halo.plan import Plan
from psbd.halo.transport import Side
from psbd.utils.dtypes import DType


class Exchange:
    """Carries `boundary`, a row for each of the plan's send positions, to `ghosts`, or with `reverse` the other way.

    `row_shape` is empty for one vector, and else holds their number. Making one is not collective.
    """

    def __init__(self, plan: Plan, dtype: DType, row_shape: tuple[int, ...] = (), reverse: bool = False) -> None:
        xp = plan.transport.backend.xp
        self._positions = plan.send_positions
        self.boundary = xp.zeros((plan.send_positions.size, *row_shape), dtype)
        self.ghosts = xp.zeros((plan.ghost_count, *row_shape), dtype)
        sides = [Side(self.boundary, plan.sends), Side(self.ghosts, plan.receives)]
        self.transfer = plan.transport.transfer(*(reversed(sides) if reverse else sides))

    def record(self, program: Program, x: Buffer, use: Callable[[Buffer], None]) -> Step:
        """Record the sending of this rank's entries of `x`, which must stay unchanged until the ghosts have arrived.

        Return the step that waits for the ghosts, and for the statements that `use` makes of them.
        """

        def pack() -> None:
            program.buffer(self.boundary)[:] = x[program.constant(self._positions)]

        begin = partial(self.transfer.begin, program.apart(pack))
        end = partial(self.transfer.end, program.apart(lambda: use(program.buffer(self.ghosts))))
        program.add_step(Step(begin, self.transfer.capturable, Phase.HALO_WAIT))
        return Step(end, self.transfer.capturable, Phase.HALO_WAIT)

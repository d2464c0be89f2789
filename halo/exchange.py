"""The halo exchange: a plan, with the buffers and messages for one scalar type."""

from collections.abc import Callable
from functools import partial

from psbd.backend import Array, Phase, Step
from psbd.backend.codegen.rowwise import RowKernel
from psbd.fusion import Buffer, Value
from psbd.halo.plan import Plan
from psbd.halo.transport import Gather, Side
from psbd.utils.dtypes import KERNEL_TYPES, DType


class Exchange:
    """Carries `boundary`, a row for each of the plan's send positions, to `ghosts`, or with `reverse` the other way.

    `row_shape` is empty for one vector, and else holds their number. Making one is not collective.
    """

    def __init__(self, plan: Plan, dtype: DType, row_shape: tuple[int, ...] = (), reverse: bool = False) -> None:
        self._backend = plan.transport.backend
        xp = self._backend.xp
        self._positions = plan.send_positions
        self.boundary = xp.zeros((plan.send_positions.size, *row_shape), dtype)
        self.ghosts = xp.zeros((plan.ghost_count, *row_shape), dtype)
        sides = [Side(self.boundary, plan.sends), Side(self.ghosts, plan.receives)]
        self.transfer = plan.transport.transfer(*(reversed(sides) if reverse else sides))

    def pack(self, local: Array) -> None:
        """Fill `boundary` from this rank's rows of an array, at once."""
        boundary, backend = self.boundary, self._backend
        if not boundary.size:
            return
        by_rows = local.flags.c_contiguous
        is_plain = local.ndim <= 2 and (by_rows or local.flags.f_contiguous) and local.dtype == boundary.dtype
        if backend.asynchronous and is_plain and local.dtype.char in KERNEL_TYPES:  # CuPy's gather is slow to compile
            width = local.size // len(local)
            entries, steps = (local.ravel(), (width, 1)) if by_rows else (local.T.ravel(), (1, len(local)))
            _gather(backend, boundary.size, 1, entries, self._positions, width, *steps, boundary.ravel())
        else:
            _pack(boundary, local, self._positions)

    def record(self, x: Buffer, places: Value, use: Callable[[Buffer], None]) -> Step:
        """Record the sending of this rank's entries of `x`, which must stay unchanged until the ghosts have arrived.

        `places` are those in `x` of the entries of `boundary`. Return the step that waits for the ghosts, and for the
        statements that `use` makes of them.
        """
        program = x.program
        boundary, ghosts = (program.buffer(array.ravel(), program.columns) for array in (self.boundary, self.ghosts))
        begin = None
        if isinstance(places, Buffer) and x.dtype == boundary.dtype and program.columns == 1:
            begin = self.transfer.gathering(Gather(x.cell, places.cell.data))
        begin = begin or partial(self.transfer.begin, program.apart(lambda: _pack(boundary, x, places)))
        end = partial(self.transfer.end, program.apart(lambda: use(ghosts)))
        program.add_step(Step(begin, self.transfer.capturable, Phase.HALO_WAIT))
        return Step(end, self.transfer.capturable, Phase.HALO_WAIT)


def _pack(boundary: Array | Buffer, x: Array | Buffer, places: Array | Value) -> None:
    """Gather the entries to send. On arrays it runs, and on buffers it is recorded."""
    boundary[:] = x[places]


@RowKernel
def _gather(i: int, entries: Array, rows: Array, width: int, row_step: int, column_step: int, out: Array) -> None:
    out[i] = entries[rows[i // width] * row_step + i % width * column_step]

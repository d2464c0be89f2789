"""How a rank numbers the columns of its rows. The lists stay on the device."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add
from psbd.formats.elementwise import assign, cast, concatenated, filled, read, take, take_into
from psbd.formats.runs import distinct, lower_bound
from psbd.halo import Side
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo


class Columns:
    """The indices that a rank owns, and behind them the global indices `ghosts`, in the order of a halo's plan.

    `joined` are the ghosts' places in the ranks' joined lists, which ascend. Under a guard, a failure in any method
    reaches all ranks.
    """

    def __init__(self, desc: Descriptor, ghosts: Array, joined: Array, halo: Halo | None = None) -> None:
        self.desc, self.ghosts, self._joined, self._halo = desc, ghosts, joined, halo
        self.size = desc.local_size + ghosts.size

    @classmethod
    def owned(cls, desc: Descriptor) -> "Columns":
        """Return those of a rank without ghosts. Not collective."""
        none = desc.ctx.backend.xp.empty(0, np.int64)
        return cls(desc, none, none)

    @classmethod
    def of(cls, halo: Halo) -> "Columns":
        """Not collective."""
        return cls(halo.desc, halo.ghosts, halo.joined, halo)

    @classmethod
    def holding(cls, desc: Descriptor, indices: Array, known: Array = None) -> tuple["Columns", Array]:
        """Return the columns that include these global indices and the ghosts `known`, and each index's column.

        An index of -1 stays so. Collective.
        """
        if desc.ctx.size == 1 and desc.map.is_consecutive:
            return cls.owned(desc), cast(indices, np.int32)
        backend, xp, numbers = desc.ctx.backend, desc.ctx.backend.xp, desc.map.to_local(indices)
        foreign, count = xp.empty(indices.size, np.int64), xp.zeros(1, np.int64)
        _list_foreign(backend, indices.size, 1, indices, numbers, count, foreign)
        foreign = foreign[: read(count)[0]]
        columns = cls.beside(desc, foreign if known is None else concatenated((foreign, known)))
        checked_width(columns.size)
        return columns, columns._with_ghosts(indices, numbers, desc.local_size)

    @classmethod
    def beside(cls, desc: Descriptor, foreign: Array) -> "Columns":
        """Return the columns whose ghosts are among other ranks' indices, which it sorts in place. Collective."""
        ghosts = joined = distinct(desc.ctx.backend, foreign)
        if not desc.map.is_consecutive:
            joined = desc.map.to_joined(ghosts)
            order = desc.ctx.backend.xp.argsort(joined) if joined.size else joined
            ghosts, joined = take(ghosts, order), take(joined, order)
        return cls(desc, ghosts, joined)

    def keeping(self, kept: Array) -> "Columns":
        """Return the columns with only the ghosts at some ascending positions. Not collective."""
        ghosts = take(self.ghosts, kept)
        return Columns(self.desc, ghosts, ghosts if self._joined is self.ghosts else take(self._joined, kept))

    def halo(self) -> Halo:
        """The first call is collective."""
        if self._halo is None:
            self._halo = Halo.in_order(self.desc, self.ghosts, self._joined)
        return self._halo

    def extended(self, local: Array) -> Array:
        """Return a rank's entries followed by their ghosts. On one rank, that is `local` itself. Collective."""
        if self.desc.ctx.size == 1:
            return local
        result = Extended(self, local.dtype)
        assign(result.array[: local.size], local)
        result.pack()
        result.exchange()
        return result.array

    def to_global(self, columns: Array) -> Array:
        """Not collective."""
        backend, width = self.desc.ctx.backend, self.desc.local_size
        if not self.ghosts.size:
            return self.desc.map.to_global(columns)
        indices = backend.xp.empty(columns.size, np.int64)
        if width:
            _as_owned(backend, columns.size, 1, columns, width, indices)
            indices = self.desc.map.to_global(indices)
        _index_ghost(backend, columns.size, 1, columns, width, self.ghosts, indices)
        return indices

    def to_local(self, indices: Array) -> Array:
        """Return the columns of global indices, and -1 for those that are not among them. Not collective."""
        return self._with_ghosts(indices, self.desc.map.to_local(indices), self.desc.local_size)

    def among_ghosts(self, indices: Array) -> Array:
        """Return where global indices stand among the ghosts, and -1 for the others. Not collective."""
        return self._with_ghosts(indices, filled(self.desc.ctx.backend, indices.size, -1, np.int32), 0)

    def _with_ghosts(self, indices: Array, numbers: Array, first: int) -> Array:
        """Replace the negative numbers of indices that are ghosts, in place. Those count from `first`."""
        if self.ghosts.size and indices.size:
            ascending, order = self._sorted
            arguments = ascending.size, ascending, order.size, order, first
            _number_ghost(self.desc.ctx.backend, indices.size, 1, indices, *arguments, numbers)
        return numbers

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The ghosts in ascending order, and where each stands. That is empty if they ascend anyway."""
        if self.desc.map.is_consecutive:
            return self.ghosts, self.ghosts[:0]
        order = self.desc.ctx.backend.xp.argsort(self.ghosts)
        return take(self.ghosts, order), order


class Extended:
    """An `array` with an entry for each column, whose ghosts can be fetched again and again. Collective."""

    def __init__(self, columns: Columns, dtype: DTypeLike) -> None:
        ctx, self._transfer = columns.desc.ctx, None
        self.array, self._comm = ctx.backend.xp.empty(columns.size, dtype), ctx.comm
        if ctx.size > 1 and ((plan := columns.halo().plan).sends or plan.receives):
            self._positions, self._boundary = plan.send_positions, ctx.backend.xp.empty(plan.send_positions.size, dtype)
            ghosts = self.array[columns.desc.local_size :]
            self._transfer = plan.transport.transfer(Side(self._boundary, plan.sends), Side(ghosts, plan.receives))

    def pack(self) -> None:
        """Take the entries that the next `exchange` sends. Not collective."""
        if self._transfer:
            take_into(self._boundary, self.array, self._positions)

    def exchange(self) -> None:
        self._comm.checkpoint()
        if self._transfer:
            self._transfer.begin()
            self._transfer.end()


def checked_width(columns: int) -> int:
    if columns > checks.LOCAL_LIMIT:
        raise InputError(f"a rank would have {columns:,} columns with its ghosts, above {checks.LOCAL_LIMIT:,}")
    return columns


@RowKernel
def _list_foreign(k: int, indices: Array, positions: Array, count: Array, foreign: Array) -> None:
    if positions[k] < 0 and indices[k] >= 0 and (k == 0 or indices[k - 1] != indices[k]):
        place = atomic_add(count, 0, 1)
        foreign[place] = indices[k]


@RowKernel
def _as_owned(k: int, columns: Array, width: int, out: Array) -> None:
    out[k] = min(columns[k], width - 1)


@RowKernel
def _index_ghost(k: int, columns: Array, width: int, ghosts: Array, indices: Array) -> None:
    if columns[k] >= width:
        indices[k] = ghosts[columns[k] - width]


@RowKernel
def _number_ghost(
    k: int, indices: Array, count: int, ascending: Array, has_order: int, order: Array, first: int, numbers: Array
) -> None:
    if numbers[k] < 0:
        place = min(lower_bound(ascending, 0, count, indices[k]), count - 1)
        if ascending[place] == indices[k]:
            numbers[k] = first + (order[place] if has_order else place)

"""How a rank numbers the columns of its rows."""

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import cast
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.index_maps import Indices, find


class Columns:
    """The indices that a rank owns, and behind them the global indices `ghosts`, in the order of a halo's plan."""

    def __init__(self, desc: Descriptor, ghosts: Indices, halo: Halo | None = None) -> None:
        self.desc, self.ghosts, self._halo = desc, ghosts, halo
        self.size = desc.local_size + ghosts.size

    @classmethod
    def holding(cls, desc: Descriptor, indices: Array, known: Indices | None = None) -> "Columns":
        """Return the columns that include these global indices, and the ghosts `known`. Collective."""
        ctx, ghosts = desc.ctx, np.empty(0, np.int64)
        if ctx.size == 1:
            return cls(desc, ghosts)
        with ctx.comm.collective_errors():
            foreign = ctx.backend.to_host(indices[desc.map.to_local(indices) < 0])
            ghosts = np.union1d(foreign, ghosts if known is None else known)
            checked_width(desc.local_size + ghosts.size)
        owners, positions = desc.map.locate(ghosts)
        return cls(desc, ghosts[np.lexsort((positions, owners))])

    @classmethod
    def numbering(cls, desc: Descriptor, indices: Array) -> tuple["Columns", Array]:
        """Return the columns that include these global indices, and each one's column. -1 stays. Collective."""
        if desc.ctx.size == 1:
            return cls.holding(desc, indices), cast(indices, np.int32)
        is_index, numbers = indices >= 0, indices.astype(np.int32)
        valid = indices[is_index].astype(np.int64)
        columns = cls.holding(desc, valid)
        numbers[is_index] = columns.to_local(valid)
        return columns, numbers

    def halo(self) -> Halo:
        """The first call is collective."""
        if self._halo is None:
            self._halo, _ = Halo.by_owner(self.desc, self.ghosts)
        return self._halo

    def extended(self, local: Array) -> Array:
        """Return a rank's entries followed by their ghosts. Without any, that is `local` itself. Collective."""
        if self.desc.ctx.size == 1:
            return local
        ghosts = self.halo().begin_fetch(local).end()
        return self.desc.ctx.backend.xp.concatenate((local, ghosts)) if ghosts.size else local

    def to_global(self, columns: Array) -> Array:
        """Not collective."""
        backend, width = self.desc.ctx.backend, self.desc.local_size
        if not self.ghosts.size:
            return self.desc.map.to_global(columns)
        result, is_ghost = backend.xp.empty(columns.size, np.int64), columns >= width
        result[~is_ghost] = self.desc.map.to_global(columns[~is_ghost])
        result[is_ghost] = backend.asarray(self.ghosts)[columns[is_ghost] - width]
        return result

    def to_local(self, indices: Array) -> Array:
        """Return the columns of global indices that are among them. Not collective."""
        ctx, columns = self.desc.ctx, self.desc.map.to_local(indices)
        if self.ghosts.size:
            foreign = ctx.backend.xp.flatnonzero(columns < 0)
            columns[foreign] = self.desc.local_size + find(ctx, ctx.backend.asarray(self.ghosts), indices[foreign])
        return columns


def checked_width(columns: int) -> int:
    if columns > checks.LOCAL_LIMIT:
        raise InputError(f"a rank would have {columns:,} columns with its ghosts, above {checks.LOCAL_LIMIT:,}")
    return columns

"""Which rank owns which global index."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd import checks
from psbd.backend import Array
from psbd.context import Context
from psbd.errors import InputError

Indices = NDArray[np.int64]


class Descriptor:
    """A division of the indices 0 to `size - 1` among the ranks. Make one with a class method; each is collective.

    In this class each rank owns a consecutive range, in rank order.
    """

    def __init__(self, counts: Sequence[int], ctx: Context) -> None:
        if max(counts) > checks.LOCAL_LIMIT:
            raise InputError(
                f"{max(counts):,} indices on one rank are above the limit of {checks.LOCAL_LIMIT:,}: use more ranks"
            )
        self.ctx = ctx
        self.size = sum(counts)
        self.local_size = counts[ctx.rank]
        self._offsets = np.array([0, *accumulate(counts)], np.int64)
        self._first = int(self._offsets[ctx.rank])
        self._fingerprint: object = tuple(counts)  # the same on all ranks, so all of them compare alike

    @classmethod
    def block(cls, n: int, ctx: Context) -> "Descriptor":
        """Divide `n` indices into consecutive blocks whose sizes differ by at most one."""
        with checks.instance(ctx, Context, "ctx").comm.agreement():
            n = checks.whole_number(n, "the global size")
        share, larger = divmod(ctx.comm.same(n, "the global size"), ctx.size)
        return Descriptor([share + (rank < larger) for rank in range(ctx.size)], ctx)

    @classmethod
    def from_counts(cls, n_local: int, ctx: Context) -> "Descriptor":
        """Give each rank the next `n_local` indices."""
        with checks.instance(ctx, Context, "ctx").comm.agreement():
            n_local = checks.whole_number(n_local, "the local size")
        return Descriptor(ctx.comm.allgather(n_local), ctx)

    @classmethod
    def from_owned(cls, global_ids: Any, ctx: Context) -> "Descriptor":
        """Give each rank the indices that it lists, in that order. Every index must be listed exactly once."""
        with checks.instance(ctx, Context, "ctx").comm.agreement():
            listed = checks.numeric_array(global_ids, "global_ids")
            if listed.ndim != 1:
                raise InputError(f"global_ids must be one-dimensional, but has shape {listed.shape}")
        ranges = Descriptor(ctx.comm.allgather(listed.size), ctx)
        with ctx.comm.agreement():
            owned = ctx.backend.to_host(checks.index_array(listed, ranges.size, "global index"))
        if not ctx.comm.sum(not np.array_equal(owned, ranges.owned)):
            return ranges
        return _ListedDescriptor(owned, ranges)

    @cached_property
    def owned(self) -> Indices:
        """This rank's global indices, as a read-only NumPy array."""
        return _read_only(np.arange(self._first, self._first + self.local_size, dtype=np.int64))

    def to_global(self, positions: Array) -> Array:
        """Return the global indices of local positions, on the device. Not collective."""
        return positions.astype(np.int64) + self._first

    def to_local(self, indices: Array) -> Array:
        """Return the local positions of global indices, on the device, with -1 for another rank's. Not collective."""
        owned = (indices >= self._first) & (indices < self._first + self.local_size)
        return self.ctx.backend.xp.where(owned, (indices - self._first).astype(np.int32), np.int32(-1))

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return the owner of each global index and its position there, on the host."""
        owners = np.searchsorted(self._offsets, indices, side="right") - 1
        return owners, indices - self._offsets[owners]

    def scatter(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """Return this rank's entries of rank 0's array, on the device. They may be a view of it."""
        backend, comm = self.ctx.backend, self.ctx.comm
        sent = np.zeros(comm.size, np.int64)
        if comm.rank == 0:
            sent[1:] = np.diff(self._offsets[1:])
            comm.swap(backend.to_host(array[self.local_size :]), sent, comm.swap_counts(sent))
            return backend.asarray(array[: self.local_size])
        return backend.asarray(comm.swap(np.empty(0, dtype), sent, comm.swap_counts(sent)))

    def gather(self, local: Array) -> NDArray[Any]:
        """Return all ranks' entries in global order on rank 0, and an empty array elsewhere."""
        return self.ctx.comm.collect(self.ctx.backend.to_host(local))

    def require_equal(self, other: "Descriptor", what: str, reference: str) -> None:
        """Refuse `other` unless it divides the same indices in the same way. Not collective."""
        if other.size != self.size:
            raise InputError(f"{what} has {other.size} entries, but {reference} number {self.size}")
        if other.ctx.comm is not self.ctx.comm or other.ctx.device != self.ctx.device:
            raise InputError(f"{what} belongs to another communicator or device than {reference}")
        if other != self:
            raise InputError(f"{what} is divided among the ranks in another way than {reference}")

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Descriptor) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<psbd.Descriptor: {self.local_size} of {self.size} indices on rank {self.ctx.rank}>"

    def _identity(self) -> tuple[object, ...]:
        return self.ctx.comm, self.ctx.device, self._fingerprint


class _ListedDescriptor(Descriptor):
    """Any division. A directory, itself divided in ranges, says who owns each index."""

    def __init__(self, owned: Indices, ranges: Descriptor) -> None:
        ctx = ranges.ctx
        super().__init__(np.diff(ranges._offsets).tolist(), ctx)
        self.owned = _read_only(owned)
        self._fingerprint = tuple(ctx.comm.allgather(hashlib.sha256(owned.data).digest()))
        self._ranges = ranges
        keepers, slots = ranges.locate(owned)
        slots, places = ctx.comm.route(keepers, [slots, ranges.owned])
        with ctx.comm.agreement():
            repeated = np.flatnonzero(np.bincount(slots) > 1)
            if repeated.size:
                raise InputError(f"global index {ranges.owned[repeated[0]]} is listed more than once")
        # An index's place is where it stands when the ranks' lists are joined.
        self._places = places[np.argsort(slots)]
        self._order = ctx.backend.asarray(np.argsort(owned).astype(np.int32))
        self._listed = ctx.backend.asarray(owned)

    def to_global(self, positions: Array) -> Array:
        return self._listed[positions]

    def to_local(self, indices: Array) -> Array:
        xp = self.ctx.backend.xp
        if not self.local_size:
            return xp.full(indices.size, -1, np.int32)
        nearest = xp.searchsorted(self._listed[self._order], indices)
        positions = self._order[xp.minimum(nearest, self.local_size - 1)]
        return xp.where(self._listed[positions] == indices, positions, np.int32(-1))

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        comm = self.ctx.comm
        keepers, slots = self._ranges.locate(indices)
        slots, askers = comm.route(keepers, [slots, np.full(indices.size, comm.rank)])
        places = np.empty_like(indices)
        (places[np.argsort(keepers, kind="stable")],) = comm.route(askers, [self._places[slots]])
        return super().locate(places)

    def scatter(self, array: Array, dtype: np.dtype[Any]) -> Array:
        listed = self.ctx.comm.collect(self.owned)
        return super().scatter(array[listed] if self.ctx.rank == 0 else None, dtype)

    def gather(self, local: Array) -> NDArray[Any]:
        joined = super().gather(local)
        result = np.empty_like(joined)
        result[self.ctx.comm.collect(self.owned)] = joined
        return result


def _read_only(array: Indices) -> Indices:
    array.flags.writeable = False
    return array

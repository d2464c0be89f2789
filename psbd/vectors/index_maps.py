"""The maps between global indices and the ranks' local positions. They take valid indices, and check nothing."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_compare_and_swap
from psbd.comm import Runs, runs_of
from psbd.context import Context
from psbd.formats.elementwise import backend_of, cast, copied, counting, read, take
from psbd.formats.runs import index_type, lower_bound, lower_bounds
from psbd.utils import checks
from psbd.utils.errors import InputError

Indices: TypeAlias = NDArray[np.int64]

_HASHED_AT_ONCE = 1 << 14
_PROBE = 9  # slots from one try to the next: odd, so that all are reached, and beyond a run of eight


class Ranges:
    """Each rank owns a consecutive range, in rank order."""

    is_consecutive = True

    def __init__(self, counts: Sequence[int], ctx: Context) -> None:
        if max(counts) > checks.LOCAL_LIMIT:
            raise InputError(
                f"{max(counts):,} indices on one rank are above the limit of {checks.LOCAL_LIMIT:,}: use more ranks"
            )
        self.ctx = ctx
        self.counts = tuple(counts)
        self.offsets = np.array([0, *accumulate(counts)], np.int64)
        self.size, self.local_size = sum(counts), counts[ctx.rank]
        self.fingerprint: object = self.counts  # the same on all ranks, so all of them compare alike
        self._first = int(self.offsets[ctx.rank])

    @cached_property
    def owned(self) -> Indices:
        return read_only(np.arange(self._first, self._first + self.local_size, dtype=np.int64))

    def owned_on_device(self) -> Array:
        if self.is_consecutive:
            return counting(self.ctx.backend, self._first, self.local_size)
        return self.to_global(counting(self.ctx.backend, 0, self.local_size))

    def to_global(self, positions: Array) -> Array:
        """Return the global indices of local positions, on the device. Not collective."""
        if not self.ctx.backend.asynchronous:
            return np.add(positions, self._first, dtype=np.int64)
        return self._mapped(_range_to_global, positions, np.int64, self._first)

    def to_local(self, indices: Array) -> Array:
        """Return the local positions of global indices, on the device, with -1 for another rank's. Not collective."""
        return self._mapped(_range_to_local, indices, np.int32, self._first, self.local_size)

    def to_joined(self, indices: Array) -> Array:
        """Return where global indices, in int64, stand when the ranks' lists are joined. Collective.

        The result is on the device that holds them.
        """
        return indices

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return the owner of each global index and its position there, on the host. Collective."""
        joined = self.to_joined(indices)
        owners = self.owners_of_joined(joined)
        return owners, joined - self.offsets[owners]

    def owners_of_joined(self, joined: Indices) -> Indices:
        """On the host. Not collective."""
        return np.searchsorted(self.offsets, joined, side="right") - 1

    def by_owner(self, joined: Array) -> tuple[Runs, Array]:
        """Return which rank owns which run of ascending `to_joined` places, and their positions there.

        Not collective.
        """
        backend, positions = self.ctx.backend, self.ctx.backend.xp.empty(joined.size, np.int32)
        if not joined.size:
            return [], positions
        offsets = backend.asarray(self.offsets)
        _position_at_owner(backend, joined.size, 1, joined, offsets, offsets.size, positions)
        return runs_of(np.diff(read(lower_bounds(backend, joined, offsets)))), positions

    def _mapped(self, kernel: RowKernel, indices: Array, dtype: type, *others: Any) -> Array:
        backend = self.ctx.backend
        out = backend.xp.empty(indices.size, dtype)
        if out.size:
            kernel(backend, out.size, 1, cast(backend.xp.asarray(indices).ravel(), np.int64), out, *others)
        return out.reshape(indices.shape)

    def _own(self, owned: Indices) -> None:
        self.is_consecutive, self.owned = False, read_only(owned)
        digest = hashlib.sha256()
        for start in range(0, owned.size, _HASHED_AT_ONCE):
            digest.update(owned[start : start + _HASHED_AT_ONCE].astype(index_type(self.size)).data)
        self.fingerprint = tuple(self.ctx.comm.allgather(digest.digest()))


class Lists(Ranges):
    """Any division. A directory, itself divided in ranges, says who owns each index."""

    def __init__(self, owned: Indices, ranges: Ranges) -> None:
        ctx = ranges.ctx
        super().__init__(ranges.counts, ctx)
        self._own(owned)
        self._ranges = ranges
        slots = owned
        places: NDArray[Any] = np.arange(self._first, self._first + self.local_size, dtype=index_type(self.size))
        if ctx.size > 1:
            keepers, slots = ranges.locate(owned)
            slots, places = ctx.comm.route(keepers, [slots, places])
        with ctx.comm.collective_errors():
            # An index's place is where it stands when the ranks' lists are joined.
            self._places = np.full(self.local_size, -1, places.dtype)
            if slots.size == self.local_size:
                self._places[slots] = places
            is_faulty = slots.size != self.local_size or self._places.min(initial=0) < 0
            if is_faulty and (repeated := np.flatnonzero(np.bincount(slots) > 1)).size:
                raise InputError(f"global index {self._first + repeated[0]} is listed more than once")
            self._listed = ctx.backend.asarray(owned)

    def owned_on_device(self) -> Array:
        return copied(self._listed)

    def to_global(self, positions: Array) -> Array:
        return take(self._listed, positions)

    def to_local(self, indices: Array) -> Array:
        return self._mapped(_look_up, indices, np.int32, self._listed, self._table, self._table.size - 1)

    @cached_property
    def _table(self) -> Array:
        """A hash table of the listed indices, at most half full. A slot holds a position plus one, or 0."""
        backend = self.ctx.backend
        table = backend.xp.zeros(1 << (2 * self.local_size).bit_length(), np.int32)
        if self.local_size:
            _enter(backend, self.local_size, 1, self._listed, table, table.size - 1)
        return table

    def to_joined(self, indices: Array) -> Array:
        """The directory is on the hosts."""
        comm, backend, indices = self.ctx.comm, backend_of(indices), self.ctx.backend.to_host(indices)
        keepers, slots = self._ranges.locate(indices)
        slots, askers = comm.route(keepers, [slots, np.full(indices.size, comm.rank)])
        places = np.empty_like(indices)
        (places[np.argsort(keepers, kind="stable")],) = comm.route(askers, [self._places[slots]])
        return backend.asarray(places)


class Boxes(Ranges):
    """An n x n x n grid, cut into `parts` along x, y and z. Points, boxes and their points count with x fastest."""

    def __init__(self, n: int, parts: Sequence[int], ctx: Context) -> None:
        self._n = n
        self._cuts = [[n * k // count for k in range(count + 1)] for count in parts]
        along_axes = [[range(*cuts[k : k + 2]) for k in range(len(cuts) - 1)] for cuts in self._cuts]
        boxes = [box[::-1] for box in product(*reversed(along_axes))]
        super().__init__([math.prod(map(len, box)) for box in boxes], ctx)
        self._box = boxes[ctx.rank]
        self._extent = [n, *(number for side in self._box for number in (side.start, len(side)))]
        # An ascending list is a range if its ends are as far apart as that.
        ends = [sum(side[end] * n**axis for axis, side in enumerate(self._box)) for end in (0, -1) if self.local_size]
        if ctx.comm.sum(ends not in ([], [self._first, self._first + self.local_size - 1])):
            with ctx.comm.collective_errors():
                ctx.backend.require_memory(32 * self.local_size, f"a box of {self.local_size:,} points")
                owned = ctx.backend.to_host(self.to_global(counting(ctx.backend, 0, self.local_size)))
            self._own(owned)

    def to_global(self, positions: Array) -> Array:
        return self._mapped(_box_to_global, positions, np.int64, *self._extent)

    def to_local(self, indices: Array) -> Array:
        return self._mapped(_box_to_local, indices, np.int32, *self._extent)

    def to_joined(self, indices: Array) -> Array:
        backend = backend_of(indices)
        joined, parts = backend.xp.empty(indices.shape, np.int64), [len(cuts) - 1 for cuts in self._cuts]
        if joined.size:
            _box_to_joined(backend, joined.size, 1, cast(indices, np.int64).ravel(), joined.ravel(), self._n, *parts)
        return joined


def process_grid(ranks: int) -> tuple[int, int, int]:
    """Return the parts along x, y and z that cut a cube least. x has the fewest, since its faces are scattered."""
    divisors = [d for d in range(1, math.isqrt(ranks) + 1) if ranks % d == 0]
    grids = ((x, y, ranks // (x * y)) for x in divisors for y in divisors if ranks % (x * y) == 0)
    return min(grids, key=lambda grid: (sum(grid), grid))


def read_only(array: Indices) -> Indices:
    array.flags.writeable = False
    return array


@RowKernel
def _range_to_global(k: int, positions: Array, out: Array, first: int) -> None:
    out[k] = first + positions[k]


@RowKernel
def _range_to_local(k: int, indices: Array, out: Array, first: int, size: int) -> None:
    position = indices[k] - first
    out[k] = position if position >= 0 and position < size else -1


def _first_slot(index: int) -> int:
    """Eight consecutive indices get consecutive slots, so that a run of them shares lines of the cache."""
    bits = ((index >> 3 ^ index >> 34) & 0x7FFFFFFF) * 0x9E3779B1
    bits = ((bits ^ bits >> 29) & 0x7FFFFFFF) * 0x85EBCA6B
    return (bits >> 25) * 8 + (index & 7)


@RowKernel
def _enter(k: int, listed: Array, table: Array, mask: int) -> None:
    slot = _first_slot(listed[k]) & mask
    while atomic_compare_and_swap(table, slot, 0, k + 1):
        slot = (slot + _PROBE) & mask


@RowKernel
def _look_up(k: int, indices: Array, out: Array, listed: Array, table: Array, mask: int) -> None:
    slot = _first_slot(indices[k]) & mask
    while table[slot] and listed[table[slot] - 1] != indices[k]:
        slot = (slot + _PROBE) & mask
    out[k] = table[slot] - 1


@RowKernel
def _box_to_global(
    k: int, positions: Array, out: Array, n: int, x0: int, nx: int, y0: int, ny: int, z0: int, nz: int
) -> None:
    line = positions[k] // nx
    out[k] = x0 + positions[k] % nx + n * (y0 + line % ny + n * (z0 + line // ny))


@RowKernel
def _box_to_local(
    k: int, indices: Array, out: Array, n: int, x0: int, nx: int, y0: int, ny: int, z0: int, nz: int
) -> None:
    line = indices[k] // n
    x, y, z = indices[k] % n - x0, line % n - y0, line // n - z0
    out[k] = x + nx * (y + ny * z) if min(x, y, z) >= 0 and x < nx and y < ny and z < nz else -1


@RowKernel
def _box_to_joined(k: int, indices: Array, out: Array, n: int, along_x: int, along_y: int, along_z: int) -> None:
    """Before a point stand the layers of boxes below its own, the rows of boxes in that, and the boxes in its row."""
    line = indices[k] // n
    x, y, z = indices[k] % n, line % n, line // n
    x0, y0, z0 = _cut(x, n, along_x, 0), _cut(y, n, along_y, 0), _cut(z, n, along_z, 0)
    nx, ny, nz = _cut(x, n, along_x, 1) - x0, _cut(y, n, along_y, 1) - y0, _cut(z, n, along_z, 1) - z0
    out[k] = n * n * z0 + nz * (n * y0 + ny * x0) + x - x0 + nx * (y - y0 + ny * (z - z0))


def _cut(coordinate: int, n: int, parts: int, side: int) -> int:
    """For row kernels: return the start, or for `side` 1 the end, of the part that holds a coordinate."""
    return n * (((coordinate + 1) * parts - 1) // n + side) // parts


@RowKernel
def _position_at_owner(k: int, joined: Array, offsets: Array, count: int, out: Array) -> None:
    out[k] = joined[k] - offsets[lower_bound(offsets, 0, count, joined[k] + 1) - 1]

"""Steps on arrays of indices: runs and their offsets, searches, sets of positions, and the indices' types."""

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.elementwise import cast, contiguous, take
from psbd.formats.lanes import STRETCH, in_stretches
from psbd.formats.scan import offsets_of

LARGEST_NARROW_INDEX = 2**31 - 1  # beyond it, offsets and places take 64 bits


def run_of_each(backend: Backend, offsets: Array) -> Array:
    """For each position that the runs cover, return the k with `offsets[k] <= position < offsets[k + 1]`."""
    if not backend.asynchronous:
        return np.repeat(np.arange(offsets.size - 1), np.diff(offsets))
    runs = backend.xp.empty(int(offsets[-1]), np.int64)
    _note_runs(backend, *in_stretches(runs.size), contiguous(offsets), offsets.size - 1, runs)
    return runs


def lengths_of(backend: Backend, offsets: Array) -> Array:
    """Return the lengths of runs that are shorter than 2³¹."""
    lengths = backend.xp.empty(offsets.size - 1, np.int32)
    _note_length(backend, lengths.size, 1, offsets, lengths)
    return lengths


def run_at(offsets: Array, runs: int, run: int, position: int) -> int:
    """For row kernels: return the run that covers a position. It gallops on from `run`, which is not a later one."""
    step = 1
    while run + step < runs and offsets[run + step] <= position:
        run += step
        step *= 2
    while step > 1:
        step >>= 1
        if run + step < runs and offsets[run + step] <= position:
            run += step
    return run


def lower_bound(items: Array, begin: int, end: int, wanted: int) -> int:
    """For row kernels: return the first place from `begin` to `end` whose item is not below `wanted`."""
    while begin < end:
        middle = begin + end >> 1
        if items[middle] < wanted:
            begin = middle + 1
        else:
            end = middle
    return begin


def positions_of(backend: Backend, flags: Array) -> Array:
    """Return the positions at which an int32 array of zeros and ones has a one."""
    if not backend.asynchronous:
        return np.flatnonzero(flags)
    before = offsets_of(backend, flags, index_type(flags.size))
    positions = backend.xp.empty(int(before[-1]), np.int64)
    _note_position(backend, flags.size, 1, flags, before, positions)
    return positions


def positions_by_sign(backend: Backend, indices: Array) -> tuple[Array, Array]:
    """Return where indices are not negative, or None if that is everywhere, and where they are negative."""
    if not backend.asynchronous:
        negative = np.flatnonzero(indices < 0)
        return np.flatnonzero(indices >= 0) if negative.size else None, negative
    xp, size = backend.xp, indices.size
    flags = xp.empty(size, np.int32)
    _mark_negative(backend, size, 1, indices, flags)
    before = offsets_of(backend, flags, index_type(size))
    count = int(before[-1])
    if not count:
        return None, xp.empty(0, np.int64)
    others, negative = xp.empty(size - count, np.int64), xp.empty(count, np.int64)
    _part_positions(backend, size, 1, flags, before, others, negative)
    return others, negative


def runs_and_places(backend: Backend, offsets: Array) -> tuple[Array, Array]:
    """For each position that the runs cover, return its run and its place in that run."""
    runs = run_of_each(backend, offsets)
    return runs, backend.xp.arange(runs.size) - offsets[runs]


def runs_of_equal(backend: Backend, keys: Array) -> Array:
    """Return the positions at which sorted keys take a new value, and last their number."""
    if not keys.size:
        return backend.xp.zeros(1, np.int64)
    is_start = backend.xp.empty(keys.size + 1, np.int32)
    _mark_start(backend, is_start.size, 1, keys, keys.size, is_start)
    return positions_of(backend, is_start)


def distinct(backend: Backend, keys: Array) -> Array:
    """Return each key once, ascending. `keys` are sorted in place."""
    if keys.size > 1:
        keys.sort()
    return take(keys, runs_of_equal(backend, keys)[:-1])


def lower_bounds(backend: Backend, items: Array, wanted: Array) -> Array:
    """Return how many of the ascending items are below each wanted one."""
    places = backend.xp.empty(wanted.size, np.int64)
    _find_lower_bound(backend, places.size, 1, items, items.size, wanted, places)
    return places


def positions_among(backend: Backend, items: Array, wanted: Array) -> Array:
    """Return where each wanted item stands among distinct `items` in any order, or -1."""
    xp = backend.xp
    if not items.size:
        return xp.full(wanted.shape, -1, np.int32)
    order = xp.argsort(items)
    positions = order[xp.minimum(xp.searchsorted(items[order], wanted), items.size - 1)]
    return xp.where(items[positions] == wanted, positions, np.int32(-1))


def spread(backend: Backend, items: Array, positions: Array, size: int, padding: int = 0) -> Array:
    """Return an array of `size` entries, with `items` at `positions` and padding elsewhere."""
    array = backend.xp.full(size, padding, items.dtype)
    array[positions] = items
    return array


def bits_at(backend: Backend, positions: Array, size: int) -> Array:
    """Return `size` bits, a multiple of 32, as uint32 words in which those at `positions` are set."""
    xp, step = backend.xp, 2**30  # CuPy packs fewer than 2³¹ at a time
    flags = spread(backend, xp.ones(positions.size, np.uint8), positions, size)
    words = xp.empty(size // 32, np.uint32)
    for start in range(0, size, step):
        packed = xp.packbits(flags[start : start + step], bitorder="little")
        words[start // 32 : (start + step) // 32] = packed.view(np.uint32)
    return words


def set_bits(backend: Backend, words: Array) -> Array:
    """Return the positions of the bits that are set in uint32 words."""
    used = backend.xp.flatnonzero(words)
    bits = backend.xp.flatnonzero(backend.xp.unpackbits(words[used].view(np.uint8), bitorder="little"))
    return 32 * used[bits // 32] + bits % 32


def index_type(largest: int) -> type:
    """Return int32 if `largest` fits, and else int64."""
    return np.int32 if largest <= LARGEST_NARROW_INDEX else np.int64


def narrowed(indices: Array, largest: int) -> Array:
    """Return indices in 32 bits if `largest` fits."""
    return cast(indices, index_type(largest))


def scattered(numbers: Array) -> Array:
    """Return fractions that consecutive numbers spread evenly and without a period, by the golden ratio."""
    return numbers * 0.6180339887498949 % 1


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@RowKernel
def _note_runs(t: int, offsets: Array, count: int, runs: Array) -> None:
    run = 0
    for position in share(t * STRETCH, min(t * STRETCH + STRETCH, offsets[count])):
        run = run_at(offsets, count, run, position)
        runs[position] = run


@RowKernel
def _note_length(k: int, offsets: Array, lengths: Array) -> None:
    lengths[k] = offsets[k + 1] - offsets[k]


@RowKernel
def _mark_start(k: int, keys: Array, count: int, is_start: Array) -> None:
    is_start[k] = 1 if k == 0 or k == count or keys[k] != keys[k - 1] else 0


@RowKernel
def _find_lower_bound(k: int, items: Array, count: int, wanted: Array, places: Array) -> None:
    places[k] = lower_bound(items, 0, count, wanted[k])


@RowKernel
def _note_position(k: int, flags: Array, before: Array, positions: Array) -> None:
    if flags[k]:
        positions[before[k]] = k


@RowKernel
def _mark_negative(k: int, indices: Array, flags: Array) -> None:
    flags[k] = int(indices[k] < 0)


@RowKernel
def _part_positions(k: int, flags: Array, before: Array, others: Array, flagged: Array) -> None:
    if flags[k]:
        flagged[before[k]] = k
    else:
        others[k - before[k]] = k

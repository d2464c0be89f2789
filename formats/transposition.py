"""The transpose of a pattern in compressed rows, on one device, by a counting sort."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, raise_to, share
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import run_of_each
from psbd.formats.scan import offsets_of
from psbd.fusion import Scratch, run_twin

_SORT = Twin("psbd.formats.kernels.sorting", "sort_rows")
_BLOCK = 64
_MOST_SORTED = 4096  # entries of a row, for which a warp has room in shared memory


class Transposed(NamedTuple):
    offsets: Array
    columns: Array  # ascending in each row
    places: Array  # that the entries had
    longest_row: int


def transposed_pattern(backend: Backend, offsets: Array, columns: Array, width: int) -> Transposed:
    """A GPU drops the entries into their new rows in any order, and then sorts each row."""
    xp, height, size = backend.xp, offsets.size - 1, columns.size
    counts, maxima = xp.zeros(width, np.int32), xp.zeros(1)
    _count(backend, size, 1, columns, counts)
    starts, cursors = offsets_of(backend, counts, offsets.dtype), xp.empty(width, offsets.dtype)
    _start(backend, width, 1, starts, cursors, maxima)
    longest = int(backend.peek(maxima)[0])
    if backend.asynchronous and (longest > _MOST_SORTED or size >= 2**32):
        places = xp.argsort(columns, kind="stable").astype(offsets.dtype)
        return Transposed(starts, run_of_each(backend, offsets).astype(np.int32)[places], places, longest)

    keys = xp.empty(size if backend.asynchronous else 0, np.int64)
    rows, places = xp.empty(size, np.int32), xp.empty(size, offsets.dtype)
    _drop(backend, height, lanes_for(size, height), offsets, columns, cursors, keys.size, keys, rows, places)
    if keys.size:
        room = 1 << max(3, (longest - 1).bit_length())
        lanes = min(32, max(lanes_for(size, width), room // 16))
        grid = Grid(width * lanes, _BLOCK, _BLOCK // lanes * room * keys.itemsize)
        run_twin(backend, _SORT, (width, lanes, room, starts, keys, Scratch(rows)), places, grid)
    return Transposed(starts, rows, places, longest)


@RowKernel
def _count(k: int, columns: Array, counts: Array) -> None:
    atomic_add(counts, columns[k], 1)


@RowKernel
def _start(i: int, starts: Array, cursors: Array, longest: Array) -> None:
    cursors[i] = starts[i]
    raise_to(longest, 0, starts[i + 1] - starts[i])


@RowKernel
def _drop(
    i: int, offsets: Array, columns: Array, cursors: Array, has_keys: int, keys: Array, rows: Array, places: Array
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        place = atomic_add(cursors, columns[k], 1)
        if has_keys:
            keys[place] = i << 32 | k
        else:
            rows[place], places[place] = i, k

"""Cuts a CSR matrix into the tasks of `csr-adaptive`, and finds its popular columns."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add
from psbd.formats.csr import CSR
from psbd.formats.elementwise import read
from psbd.formats.runs import index_type, round_up, scattered
from psbd.formats.scan import offsets_of

TILE = 256  # the most entries of a block of short rows, whose products a warp sums in shared memory
PIECE = 2048  # the most entries of a long row that one warp takes

_SHORT = 64  # the most entries of a short row
_SIZES = PIECE // TILE  # of tasks, in tiles
_GROUP = 4096  # tasks of one size that stay together
_POPULAR = 256  # uses of a column that repay loading it on every multiprocessor


def tasks_of(csr: CSR) -> tuple[Array, int]:
    """Return the tasks, and how many of them are pieces.

    Tasks are dealt out to the multiprocessors in turn, which comes out even if neighbours are of one size. So they are
    sorted by size. Groups of them are then mixed, so that long rows, which need bandwidth, run beside short ones,
    which wait on latency.
    """
    backend, xp, height = csr.backend, csr.backend.xp, csr.shape[0]
    counts = xp.empty(height, np.int64)
    _count_tasks(backend, height, 1, csr.row_offsets, counts)
    starts = offsets_of(backend, counts)
    pieces, count = divmod(read(starts[height:])[0], 2**32)

    unsorted, tasks = (xp.empty(4 * count, index_type(csr.nnz)) for _ in range(2))
    by_size = xp.zeros(_SIZES * count, np.int32)
    _write_tasks(backend, height, 1, height, csr.row_offsets, starts, count, unsorted, by_size)
    groups = np.arange(round_up(count, _GROUP) // _GROUP)
    order, group_starts = np.argsort(scattered(groups)), np.empty_like(groups)
    sizes = np.minimum(_GROUP, count - _GROUP * order)
    group_starts[order] = sizes.cumsum() - sizes
    ranks = offsets_of(backend, by_size, np.int32)
    _sort_tasks(backend, count, 1, count, unsorted, ranks, backend.asarray(group_starts), tasks)
    return tasks, pieces


def popular_columns(csr: CSR, most: int) -> tuple[Array, Array]:
    """Return the columns that are worth a place in shared memory, the most used first, and the entries' codes."""
    backend, xp, width = csr.backend, csr.backend.xp, csr.shape[1]
    if min(csr.nnz, csr.shape[0]) < _POPULAR or width > 16 * csr.nnz:  # the second keeps the counts below small
        return xp.empty(0, np.int32), csr.columns
    uses, found, count = xp.zeros(width, np.int32), xp.empty(csr.nnz // _POPULAR, np.int64), xp.zeros(1, np.int64)
    _count_use(backend, csr.nnz, 1, csr.columns, uses)
    _list_popular(backend, width, 1, uses, found, count)
    (size,) = read(count)
    if not size:
        return xp.empty(0, np.int32), csr.columns
    popular = backend.asarray((np.sort(backend.to_host(found[:size]))[:most] & 0xFFFFFFFF).astype(np.int32))
    codes = xp.empty(csr.nnz, np.int32)
    _mark_popular(backend, popular.size, 1, popular, uses)
    _encode(backend, csr.nnz, 1, csr.columns, uses, codes)
    return popular, codes


def _starts_task(offsets: Array, i: int) -> bool:
    if i == 0 or max(offsets[i + 1] - offsets[i], offsets[i] - offsets[i - 1]) > _SHORT:
        return True
    work = TILE - _SHORT  # an empty row is work, too
    return (offsets[i] + i) // work != (offsets[i - 1] + i - 1) // work


def _size_class(entries: int) -> int:
    return _SIZES - max(1, (entries + TILE - 1) // TILE)


@RowKernel
def _count_tasks(i: int, offsets: Array, counts: Array) -> None:
    """Count the tasks that start in the row, and in the upper half of the number those that are pieces."""
    pieces = (offsets[i + 1] - offsets[i] + PIECE - 1) // PIECE
    counts[i] = pieces << 32 | pieces if pieces > 1 else int(_starts_task(offsets, i))


@RowKernel
def _write_tasks(i: int, height: int, offsets: Array, starts: Array, count: int, tasks: Array, by_size: Array) -> None:
    first, stop, rows = starts[i] & 0xFFFFFFFF, starts[i + 1] & 0xFFFFFFFF, 1
    if first == stop:
        return
    while i + rows < height and starts[i + rows + 1] == starts[i + 1]:
        rows += 1
    for task in range(first, stop):
        begin = offsets[i] + PIECE * (task - first)
        entries = min(PIECE, offsets[i + rows] - begin)
        tasks[4 * task], tasks[4 * task + 1] = i, rows if stop - first == 1 else -(starts[i] >> 32)
        tasks[4 * task + 2], tasks[4 * task + 3] = begin, entries
        by_size[_size_class(entries) * count + task] = 1


@RowKernel
def _sort_tasks(task: int, count: int, unsorted: Array, ranks: Array, group_starts: Array, tasks: Array) -> None:
    rank = ranks[_size_class(unsorted[4 * task + 3]) * count + task]
    place = group_starts[rank // _GROUP] + rank % _GROUP
    for k in range(4):
        tasks[4 * place + k] = unsorted[4 * task + k]


@RowKernel
def _count_use(k: int, columns: Array, uses: Array) -> None:
    atomic_add(uses, columns[k], 1)


@RowKernel
def _list_popular(j: int, uses: Array, found: Array, count: Array) -> None:
    """List keys that sort by falling use, and then by column."""
    if uses[j] >= _POPULAR:
        place = atomic_add(count, 0, 1)
        found[place] = -uses[j] * 0x100000000 + j


@RowKernel
def _mark_popular(k: int, popular: Array, uses: Array) -> None:
    uses[popular[k]] = ~k


@RowKernel
def _encode(k: int, columns: Array, uses: Array, codes: Array) -> None:
    codes[k] = uses[columns[k]] if uses[columns[k]] < 0 else columns[k]

"""SpGEMM: the product of two sparse matrices on one device, row by row (Gustavson, 1978)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.formats.csr import CSR
from psbd.formats.runs import run_of_each, scattered
from psbd.fusion import Scratch, run_twin
from psbd.utils.errors import InputError

_KERNELS = "psbd.formats.kernels.spgemm"
_SHARED_BYTES = 2**16  # for the tables of one thread block
_STORE_BYTES = 2**28  # for all tables that are too large for that
_MOST_SLOTS = 2**30
_KNOWN, _UNSORTED, _SORTED = range(3)  # a result's columns; the kernels hold the same numbers
_CROWDED = 2**31 - 1  # in place of a row's length
_FEW_ROWS = 20_000  # for which a second launch costs more than tables that are too large
_SAMPLE = 2048  # rows
_PROBES = 24  # a longer search shows that a table is crowded


class _Batch(NamedTuple):
    """Rows that one kernel takes, with tables of one size."""

    rows: Array
    width: int  # columns that share a slot
    lanes: int  # threads that share a row
    slots: int
    stored: int  # slots of all tables, if they are not in shared memory
    grid: Grid

    @classmethod
    def of(cls, B: CSR, rows: Array, width: int, slots: int, slot_bytes: int) -> "_Batch":
        if not B.backend.asynchronous:
            return cls(rows, width, 1, 0, B.shape[1], Grid())
        if slots > _MOST_SLOTS:
            raise InputError(f"a row of the product is above the limit of {_MOST_SLOTS // 2:,} entries")
        room, runs = min(_SHARED_BYTES, B.backend.shared_memory), _mean_length(B) / width
        # Wide slots fill the shared memory sooner, so they take smaller blocks and tables, and a thread for each run.
        if width == 1:
            block, least_slots, least_lanes = Grid().block, 32, runs / 2.8
        else:
            block, least_slots, least_lanes = 64, 16, max(4, runs)
        for lanes in (2, 4, 8, 16, 32):
            slots = max(slots, least_slots, lanes)
            shared_bytes = block // lanes * (slots + 4) * slot_bytes
            if lanes >= min(32, least_lanes) and shared_bytes <= (room if lanes == 32 else 0.6 * room):
                return cls(rows, width, lanes, slots, 0, Grid(rows.size * lanes, block, shared_bytes))
        if (shared_bytes := (slots + 4) * slot_bytes) <= room / 2:  # a block of one team has room for a larger table
            return cls(rows, width, 32, slots, 0, Grid(32 * rows.size, 32, shared_bytes))
        teams = min(max(1, rows.size), max(1, _STORE_BYTES // (slots * slot_bytes)))
        return cls(rows, width, 32, slots, teams * slots, Grid(32 * teams, block=32))


def multiply(A: CSR, B: CSR, sort: bool = True, width: int = 1) -> CSR:
    """Return A B, with an entry wherever two stored entries meet, even if the sum is zero.

    The rows of A and B need not be sorted, and A's may repeat a column. The result's are sorted only with `sort`.
    One pass counts each row's entries, and a second computes them. The CPU takes the rows in turn, so it needs the
    first only if a sample has misled it.

    It is faster with a `width`, which promises that B's rows consist of runs of that many consecutive columns, each
    from a multiple of it. Then so do the result's. B's values must then be an array of their own, for its alignment.
    """
    backend, pattern = A.backend, _SORTED if sort else _UNSORTED
    if not backend.asynchronous:
        room = math.ceil(1.1 * estimated_entries(A, B)) + B.shape[1] + 1
        C = _unfilled(A, B, np.zeros(A.shape[0] + 1, np.int64 if room >= 2**31 else np.int32), room)
        _compute(A, B, C, pattern, width)
        if (size := int(C.row_offsets[-1])) >= 0:
            return CSR(backend, C.shape, C.row_offsets, C.columns[:size], C.values[:size])
        del C
    offsets, longest = _row_lengths(A, B, backend.xp.arange(A.shape[0], dtype=np.int32), width)
    offsets = offsets.cumsum(dtype=np.int32 if longest * A.shape[0] < 2**31 else np.int64)
    size = int(offsets[-1])
    spare = 0 if backend.asynchronous else B.shape[1] + 1
    C = _unfilled(A, B, offsets, size + spare)
    del offsets
    C.longest_row = longest
    _compute(A, B, C, pattern, width)
    if C.nnz == size:
        return C
    return CSR(backend, C.shape, C.row_offsets, C.columns[:size], C.values[:size])


def multiply_again(A: CSR, B: CSR, earlier: CSR, width: int) -> CSR:
    """Return A B on the pattern of an earlier product of matrices with the same patterns."""
    C = earlier.with_values(A.backend.xp.empty(earlier.nnz, np.promote_types(A.dtype, B.dtype)))
    _compute(A, B, C, _KNOWN, width)
    return C


def estimated_entries(A: CSR, B: CSR) -> float:
    """Return about how many entries A B has, from a sample of its rows."""
    rows = np.unique((scattered(np.arange(_SAMPLE)) * A.shape[0]).astype(np.int32))[: A.shape[0]]
    lengths, _ = _row_lengths(A, B, A.backend.asarray(rows), width=1)
    return int(lengths.sum(dtype=np.int64)) * A.shape[0] / max(1, rows.size)


def _row_lengths(A: CSR, B: CSR, rows: Array, width: int) -> tuple[Array, int]:
    """Return a zero and then the lengths, which are zero for rows that are not given, and the longest.

    It tries small tables first, since a row's terms mostly fall on few columns.
    """
    backend, xp = A.backend, A.backend.xp
    slots = _power_of_two(min(256, max(32, _mean_length(A) * _mean_length(B) / width)))
    after_zero = xp.zeros(A.shape[0] + 1, np.int32)
    lengths = after_zero[1:]
    while True:
        probes = slots if slots > B.shape[1] else _PROBES
        _run(backend, "count_columns", _Batch.of(B, rows, width, slots, 4), (*_patterns(A, B), probes), lengths)
        if (longest := int(after_zero.max())) < _CROWDED:
            return after_zero, longest
        rows, slots = xp.flatnonzero(lengths == _CROWDED).astype(np.int32), 4 * slots


def _unfilled(A: CSR, B: CSR, offsets: Array, room: int) -> CSR:
    backend, dtype = A.backend, np.promote_types(A.dtype, B.dtype)
    backend.require_memory(room * (4 + dtype.itemsize), f"a product of {room:,} entries")
    arrays = offsets, backend.xp.empty(room, np.int32), backend.xp.empty(room, dtype)
    return CSR(backend, (A.shape[0], B.shape[1]), *arrays)


def _compute(A: CSR, B: CSR, C: CSR, pattern: int, width: int) -> None:
    backend, dtype = A.backend, C.dtype
    factors = (M.values if M.dtype.kind == dtype.kind else M.values.astype(dtype) for M in (A, B))
    arrays = *factors, pattern, Scratch(C.row_offsets), Scratch(C.columns)
    for rows, capacity in _by_length(C, width):
        is_roomy = 2 * _mean_length(C) / width <= capacity <= 128  # most rows leave it half empty
        batch = _Batch.of(B, rows, width, capacity if is_roomy else 2 * capacity, 4 + width * dtype.itemsize)
        sums = _table(backend, batch.stored * (width if backend.asynchronous else 1), dtype)
        _run(backend, "multiply_rows", batch, (*_patterns(A, B), sums, *arrays), C.values)
        if pattern == _SORTED and batch.stored and backend.asynchronous:
            _sort_rows(C, rows)


def _by_length(C: CSR, width: int) -> Iterator[tuple[Array, int]]:
    """Yield rows, and how many runs they have at most. Most are in the first lot, since large tables slow a GPU."""
    xp, mean = C.backend.xp, _mean_length(C) / width
    longest = C.longest_row // width if C.backend.asynchronous else 0  # the CPU takes all rows in one lot
    done, capacity = 0, _power_of_two(min(longest, 2 * mean, 64 + mean))
    if longest <= capacity or (C.shape[0] <= _FEW_ROWS and longest <= 256):
        yield xp.arange(C.shape[0], dtype=np.int32), _power_of_two(longest)
        return
    lengths = C.row_lengths
    while done < longest:
        if (rows := xp.flatnonzero((lengths > done * width) & (lengths <= capacity * width))).size:
            yield rows.astype(np.int32), capacity
        growth = 2 if 64 <= capacity <= 1024 else 4
        done, capacity = capacity, min(growth * capacity, _power_of_two(longest))


def _patterns(A: CSR, B: CSR) -> tuple[Array, ...]:
    return A.row_offsets, A.columns, B.row_offsets, B.columns


def _sort_rows(C: CSR, rows: Array) -> None:
    offsets, places = C.places_of_rows(rows)
    sources = places[C.backend.xp.argsort(run_of_each(C.backend, offsets) * C.shape[1] + C.columns[places])]
    C.columns[places], C.values[places] = C.columns[sources], C.values[sources]


def _mean_length(matrix: CSR) -> float:
    return matrix.parameters.mean_row_length


def _power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(least) - 1).bit_length()


def _table(backend: Backend, size: int, dtype: Any) -> Scratch:
    return Scratch((backend.xp.empty if backend.asynchronous else np.zeros)(size, dtype))


def _run(backend: Backend, function: str, batch: _Batch, arguments: Sequence[Any], output: Array) -> None:
    keys = _table(backend, batch.stored, np.int32)
    layout = batch.rows, batch.rows.size, batch.lanes, batch.slots, int(not batch.stored), keys
    run_twin(backend, Twin(_KERNELS, function, (batch.width,)), (*layout, *arguments), output, batch.grid)

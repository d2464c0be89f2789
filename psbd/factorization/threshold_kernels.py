"""ILUT, row by row. Row i of L has the slots `lower_starts[i]` to `lower_starts[i + 1]`, and likewise for U."""

import heapq
from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import as_int64, twin

_SMALLEST_PIVOT = 1e-4  # while a pattern is chosen; a smaller one would make all fill look large


@twin
def threshold_pattern(
    offsets: Any,
    columns: Any,
    values: Any,
    drop: float,
    lower_starts: Any,
    upper_starts: Any,
    left: int,
    width: int,
    rows: Any,
    lists: Any,
    bitmaps: Any,
    bitmaps_size: int,
    ticket: Any,
    lower_columns: Any,
    upper_columns: Any,
    upper_values: Any,
    pivots: Any,
    lower_lengths: Any,
    lengths: Any,
    n: int,
) -> None:
    """Eliminate with dropping. Each row leaves its columns of L and of U, ascending. Its length counts the diagonal."""
    row_values, marks = np.zeros(n, values.dtype), np.full(n, -1, np.int64)
    candidates, sizes, spare = np.empty(n, np.int64), np.empty(n, np.float32), np.empty(n, np.float32)
    right = np.empty(n, np.int64)
    waiting = [0][:0]
    for row in range(n):
        marks[row], row_values[row], count, on_right = row, 0, 0, 0
        source, scatter, factor = columns, values, values.dtype.type(-1)
        begin, end = as_int64(offsets[row]), as_int64(offsets[row + 1])
        while begin >= 0:  # add the matrix's row, and then multiples of U's rows
            for k in range(begin, end):
                column = as_int64(source[k])
                if marks[column] != row:
                    marks[column], row_values[column] = row, 0
                    if column < row:
                        heapq.heappush(waiting, column)
                    else:
                        right[on_right] = column
                        on_right += 1
                row_values[column] -= factor * scatter[k]
            begin = -1
            while waiting and begin < 0:
                column = as_int64(heapq.heappop(waiting))
                factor = row_values[column] / pivots[column]
                size = max(abs(factor), abs(row_values[column]))
                if size > drop:
                    candidates[count], sizes[count] = column, size
                    count += 1
                    source, scatter, begin = upper_columns, upper_values, upper_starts[column]
                    end = begin + lengths[column] - lower_lengths[column] - 1
        lower_lengths[row] = _keep_largest(candidates, sizes, spare, count, lower_starts, row, lower_columns)

        pivots[row] = row_values[row] if abs(row_values[row]) > _SMALLEST_PIVOT else _SMALLEST_PIVOT
        least, count = drop * min(1.0, abs(pivots[row])), 0
        for k in range(on_right):
            if abs(row_values[right[k]]) > least:
                heapq.heappush(waiting, right[k])
        while waiting:
            column = as_int64(heapq.heappop(waiting))
            candidates[count], sizes[count] = column, abs(row_values[column])
            count += 1
        count = _keep_largest(candidates, sizes, spare, count, upper_starts, row, upper_columns)
        for place in range(upper_starts[row], upper_starts[row] + count):
            upper_values[place] = row_values[upper_columns[place]]
        lengths[row] = lower_lengths[row] + 1 + count


@twin
def _keep_largest(candidates: Any, sizes: Any, spare: Any, count: int, starts: Any, row: int, columns: Any) -> int:
    """Fill a row's slots with the largest candidates, in their order, and return how many. Later ones win ties."""
    most = min(count, starts[row + 1] - starts[row])
    if not most:
        return 0
    bound, surplus = -1.0, -most
    if most < count:
        for k in range(count):
            spare[k] = sizes[k]
        bound = _of_rank(spare, count, count - most)
    for k in range(count):
        surplus += sizes[k] >= bound
    place = starts[row]
    for k in range(count):
        if sizes[k] == bound and surplus:
            surplus -= 1
        elif sizes[k] >= bound:
            columns[place] = candidates[k]
            place += 1
    return most


@twin
def _of_rank(sizes: Any, count: int, rank: int) -> float:
    """Return the size that sorting would bring to the place `rank`, by quickselect."""
    first, last = 0, count - 1
    while first < last:
        middle, low, high = sizes[rank], first, last
        while low <= high:
            while sizes[low] < middle:
                low += 1
            while sizes[high] > middle:
                high -= 1
            if low <= high:
                sizes[low], sizes[high] = sizes[high], sizes[low]
                low, high = low + 1, high - 1
        if high < rank:
            first = low
        if rank < low:
            last = high
    return sizes[rank]

"""The rows of C = A B. The CPU's table has a slot for every column of B, in which row i leaves the mark i + 1."""

from typing import Any

from psbd.backend.prelude import as_int64, index, prefetch, twin

KNOWN, UNSORTED, SORTED = range(3)
_AHEAD = 16  # entries of A, whose rows of B are prefetched


@twin
def count_columns(
    rows: Any,
    count: int,
    lanes: int,
    slots: int,
    in_shared: int,
    marks: Any,
    a_offsets: Any,
    a_columns: Any,
    b_offsets: Any,
    b_columns: Any,
    probes: int,
    lengths: Any,
    n: int,
) -> None:
    for row in rows:
        length = 0
        for a in range(index(a_offsets[row]), index(a_offsets[row + 1])):
            middle = index(a_columns[a])
            for b in range(index(b_offsets[middle]), index(b_offsets[index(middle + index(1))])):
                length += marks[index(b_columns[b])] != row + 1
                marks[index(b_columns[b])] = row + 1
        lengths[row] = length


@twin
def multiply_rows(
    rows: Any,
    count: int,
    lanes: int,
    slots: int,
    in_shared: int,
    marks: Any,
    a_offsets: Any,
    a_columns: Any,
    b_offsets: Any,
    b_columns: Any,
    sums: Any,
    a_values: Any,
    b_values: Any,
    pattern: int,
    offsets: Any,
    columns: Any,
    values: Any,
    n: int,
) -> None:
    """Unless the pattern is known, it also writes the offsets. The last is -1 if the `n` places were too few.

    `sums` is zero between rows. The inner loop has no branch: it writes each column, but keeps only a new one.
    """
    has_long_rows = b_columns.size > 8 * b_offsets.size
    if pattern == KNOWN:
        for row in rows:
            for a in range(index(a_offsets[index(row)]), index(a_offsets[index(row + 1)])):
                if has_long_rows:
                    _prefetch_row(a, a_columns, b_offsets, b_columns, b_values)
                middle, factor = index(a_columns[a]), a_values[a]
                for b in range(index(b_offsets[middle]), index(b_offsets[index(middle + index(1))])):
                    sums[index(b_columns[b])] += factor * b_values[b]
            for k in range(index(offsets[index(row)]), index(offsets[index(row + 1)])):
                values[k], sums[index(columns[k])] = sums[index(columns[k])], 0
        return
    for row in rows:
        begin = end = index(offsets[index(row)])
        if begin + index(marks.size) >= index(n):
            offsets[-1] = -1
            return
        for a in range(index(a_offsets[index(row)]), index(a_offsets[index(row + 1)])):
            if has_long_rows:
                _prefetch_row(a, a_columns, b_offsets, b_columns, b_values)
            middle, factor = index(a_columns[a]), a_values[a]
            for b in range(index(b_offsets[middle]), index(b_offsets[index(middle + index(1))])):
                column = index(b_columns[b])
                sums[column] += factor * b_values[b]
                columns[end] = column
                end += index(marks[column] != row + 1)
                marks[column] = row + 1
        offsets[index(row + 1)] = end
        if pattern == SORTED:
            _shell_sort(columns, as_int64(begin), as_int64(end))
        for k in range(begin, end):
            values[k], sums[index(columns[k])] = sums[index(columns[k])], 0


@twin
def _prefetch_row(a: Any, a_columns: Any, b_offsets: Any, b_columns: Any, b_values: Any) -> None:
    first = b_offsets[index(a_columns[min(a + index(_AHEAD), index(a_columns.size - 1))])]
    prefetch(b_columns, first)
    prefetch(b_values, first)
    prefetch(b_values, first + 8)


@twin
def _shell_sort(items: Any, begin: int, end: int) -> None:
    """Sort a run in place. Numba's own sort allocates memory, which takes longer than a short row's product."""
    gap = 1
    while 16 * gap < end - begin:
        gap = 3 * gap + 1
    while gap:
        for k in range(begin + gap, end):
            item, place = items[index(k)], k
            while place >= begin + gap and items[index(place - gap)] > item:
                items[index(place)] = items[index(place - gap)]
                place -= gap
            items[index(place)] = item
        gap //= 3

"""The rows of C = A B. The CPU's table has a slot for every column of B, in which row i leaves the mark i + 1.

The rows of B and C consist of runs of `width` consecutive columns, of which only the first is marked.
"""

from typing import Any

from psbd.backend.codegen.prelude import as_int64, index, prefetch, twin

KNOWN, UNSORTED, SORTED = range(3)
_AHEAD = 16  # entries of A, whose rows of B are prefetched


@twin
def count_columns(
    width: int,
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
            for b in range(index(b_offsets[middle]), index(b_offsets[index(middle + index(1))]), index(width)):
                length += marks[index(b_columns[b])] != row + 1
                marks[index(b_columns[b])] = row + 1
        lengths[row] = width * length


@twin
def multiply_rows(
    width: int,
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
    """Take all rows in turn. Unless the pattern is known, write it too; the last offset is -1 if `n` is too small."""
    A, B, C = (a_offsets, a_columns, a_values), (b_offsets, b_columns, b_values), (offsets, columns, values)
    if pattern == KNOWN:  # each call is compiled without the other's steps
        _multiply(A, B, C, index(width), marks, sums, False, False)
    else:
        _multiply(A, B, C, index(width), marks, sums, pattern == SORTED, True)


@twin
def _multiply(A: Any, B: Any, C: Any, width: Any, marks: Any, sums: Any, sort: bool, is_new: bool) -> None:
    """`sums` is zero between rows.

    Rows of B are short and uneven, so their ends are often mispredicted. That costs least when they are loaded an entry
    ahead, and when the loop takes two terms a step: the compiler's own unrolling has more branches.
    """
    (a_offsets, a_columns, a_values), (b_offsets, b_columns, b_values), (offsets, columns, values) = A, B, C
    has_long_rows, one = b_columns.size > 5 * b_offsets.size, index(1)
    a = k = end = next_b = next_stop = middle = last = index(0)
    if a_columns.size:
        last, middle = index(a_columns.size - 1), index(a_columns[0])
        next_b, next_stop = index(b_offsets[middle]), index(b_offsets[middle + one])
        middle = index(a_columns[min(one, last)])
    for row in range(1, offsets.size):
        if is_new and end + index(marks.size) >= index(values.size):
            offsets[-1] = -1
            return
        a_stop = index(a_offsets[index(row)])
        while a < a_stop:
            if has_long_rows:
                _prefetch_row(a_columns[min(a + index(_AHEAD), last)], b_offsets, b_columns, b_values)
            b, stop, factor = next_b, next_stop, a_values[a]
            next_b, next_stop = index(b_offsets[middle]), index(b_offsets[middle + one])
            a += one
            middle = index(a_columns[min(a + one, last)])
            while width > one and b < stop:
                first = index(b_columns[b])
                for j in range(width):
                    sums[first + j] += factor * b_values[b + j]
                if is_new and marks[first] != row:
                    marks[first] = row
                    for j in range(width):
                        columns[end + j] = first + j
                    end += width
                b += width
            while b + one < stop:
                first, second = index(b_columns[b]), index(b_columns[b + one])
                first_term, second_term = factor * b_values[b], factor * b_values[b + one]
                sums[first] += first_term
                sums[second] += second_term
                if is_new and not (has_long_rows and marks[first] == marks[second] == row):
                    end = _noted(second, row, marks, columns, _noted(first, row, marks, columns, end))
                b += index(2)
            if b < stop:
                first = index(b_columns[b])
                sums[first] += factor * b_values[b]
                if is_new:
                    end = _noted(first, row, marks, columns, end)
        if is_new:
            offsets[index(row)] = end
        if sort:
            _shell_sort(columns, as_int64(k), as_int64(end))
        k_stop = index(offsets[index(row)])
        while k < k_stop:
            column = index(columns[k])
            values[k], sums[column] = sums[column], 0
            k += one


@twin
def _noted(column: Any, mark: int, marks: Any, columns: Any, end: Any) -> Any:
    """Return where the row ends once it has this column. It is always written, which saves a branch."""
    is_absent = marks[column] != mark
    marks[column], columns[end] = mark, column
    return end + index(is_absent)


@twin
def _prefetch_row(row: Any, b_offsets: Any, b_columns: Any, b_values: Any) -> None:
    first = b_offsets[index(row)]
    prefetch(b_columns, first)
    prefetch(b_values, first)
    prefetch(b_values, first + 8)


@twin
def _shell_sort(items: Any, begin: int, end: int) -> None:
    """Sort a run in place."""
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

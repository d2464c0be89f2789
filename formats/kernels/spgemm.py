"""The rows of C = A B. The CPU's table has a slot for every column of B, in which the k-th row leaves the mark k + 1.

The rows of B and C consist of runs of `width` consecutive columns, of which only the first is marked.
"""

from typing import Any

from psbd.backend.codegen.prelude import index, prefetch, twin

SIZES, UNSORTED, SORTED = range(3)
ENTRIES, FAILED, LONGEST, UNPLACED, SQUARES = 0, 1, 2, 3, 3
_AHEAD = 16  # entries of A, whose rows of B are prefetched


@twin
def multiply_rows(
    width: int,
    in_shared: int,
    wanted: int,
    count: int,
    is_listed: int,
    rows: Any,
    height: int,
    lanes: int,
    slots: int,
    probes: int,
    keys: Any,
    sums: Any,
    a_offsets: Any,
    a_columns: Any,
    a_values: Any,
    step: int,
    b_bounds: Any,
    b_columns: Any,
    b_values: Any,
    base: int,
    tallies: Any,
    bounds: Any,
    columns: Any,
    values: Any,
    room: int,
) -> None:
    """Compute `count` rows: those of `rows`, or else all. Row i of B has its start and end at `b_bounds[step * i]`.

    They go into `columns` and `values` from `base` on, and row i notes its start and its end at `bounds[2 * i]`. A row
    that finds no room, or on a GPU no slot within so many `probes`, gets the start -1. The `tallies` count.

    If only SIZES are wanted, it takes a sample of `count` rows and tallies their lengths and the squares of those.
    The CPU's table is `keys`, which has twice as many `slots`, and `sums`. They start as zeros.
    """
    marks, found, end = keys[:slots], keys[slots:], base
    A, B = (a_columns, a_values), (b_bounds, b_columns, b_values)
    for k in range(count):
        row = k
        if is_listed:
            row = int(rows[index(k)])
        elif wanted == SIZES:
            row = (k * height + ((k * 2654435761 & 0xFFFFFFFF) * height >> 32)) // count
        begin, stop = int(a_offsets[index(row)]), int(a_offsets[index(row + 1)])
        runs = _add_row(A, begin, stop, step, B, width, k + 1, marks, sums, found)
        length = width * runs
        tallies[ENTRIES] += length
        tallies[LONGEST] = max(length, tallies[LONGEST])
        if wanted == SIZES or end + length > room:
            if wanted == SIZES:
                tallies[SQUARES] += min(length, 1 << 24) * length
            else:
                bounds[index(2 * row)] = -1
                tallies[FAILED] += 1
                tallies[UNPLACED] += length
            for j in range(runs):
                for inside in range(width):
                    sums[index(found[index(j)] + inside)] = 0
            continue
        if wanted == SORTED:
            _shell_sort(found, runs)
        bounds[index(2 * row)], bounds[index(2 * row + 1)] = end, end + length
        for j in range(runs):
            for inside in range(width):
                column = found[index(j)] + inside
                columns[index(end)], values[index(end)], sums[index(column)] = column, sums[index(column)], 0
                end += 1


@twin
def _add_row(
    A: Any, begin: int, end: int, step: int, B: Any, width: int, mark: int, marks: Any, sums: Any, found: Any
) -> int:
    """Add the multiples of B's rows that some entries of A name to `sums`. List the runs in `found`, and count them.

    A run is always written to the list, which saves a branch. So the list needs one entry to spare.
    """
    (rows, factors), (bounds, columns, values), runs = A, B, 0
    for k in range(begin, end):
        ahead = int(bounds[index(step * rows[index(min(k + _AHEAD, rows.size - 1))])])
        prefetch(columns, ahead)
        prefetch(values, ahead)
        row, factor = step * rows[index(k)], factors[index(k)]
        place, stop = int(bounds[index(row)]), int(bounds[index(row + 1)])
        while place < stop:
            column = int(columns[index(place)])
            for inside in range(width):
                sums[index(column + inside)] += factor * values[index(place + inside)]
            found[index(runs)] = column
            runs += marks[index(column)] != mark
            marks[index(column)] = mark
            place += width
    return runs


@twin
def _shell_sort(items: Any, count: int) -> None:
    """Sort the first items in place."""
    gap = 1
    while 16 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for k in range(gap, count):
            item, place = items[index(k)], k
            while place >= gap and items[index(place - gap)] > item:
                items[index(place)] = items[index(place - gap)]
                place -= gap
            items[index(place)] = item
        gap //= 3

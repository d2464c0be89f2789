"""Eliminations on a fixed pattern, in place. Updates that fall outside the pattern are dropped."""

from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import twin

_FAR_LONGER = 16  # times, from which a row is searched instead of walked. The CUDA twin holds the same number


@twin
def eliminate(
    offsets: Any,
    columns: Any,
    diagonals: Any,
    lanes: int,
    size: int,
    order: Any,
    flags: Any,
    earlier: Any,
    values: Any,
    n: int,
) -> None:
    """Turn a matrix into L and U. Each row takes the rows above it from `earlier`, or without that from the result."""
    places = np.full(size, -1, np.int64)
    source = values if earlier is None else earlier
    for row in range(size):
        begin, end = _note_places(offsets, columns, row, places), offsets[row + 1]
        for k in range(begin, diagonals[row]):
            above = columns[k]
            pivot = source[diagonals[above]]
            values[k] = factor = values[k] / pivot if pivot != 0 else 0
            other = columns, source, diagonals[above] + 1, offsets[above + 1]
            _subtract(factor, other, (columns, values, k + 1, end), places, begin)


@twin
def invert(
    offsets: Any,
    columns: Any,
    lanes: int,
    size: int,
    is_lower: int,
    n_offsets: Any,
    n_columns: Any,
    n_values: Any,
    values: Any,
    n: int,
) -> None:
    """Turn a strict triangle N, on a pattern that holds it, into W such that (I - W)(I + N) is I on that pattern."""
    places = np.full(size, -1, np.int64)
    for row in range(size):
        begin, end = _note_places(offsets, columns, row, places), offsets[row + 1]
        for done in range(end - begin):
            k = end - 1 - done if is_lower else begin + done
            other = n_columns, n_values, n_offsets[columns[k]], n_offsets[columns[k] + 1]
            _subtract(values[k], other, (columns, values, begin, end), places, begin)


@twin
def _note_places(offsets: Any, columns: Any, row: int, places: Any) -> int:
    for k in range(offsets[row], offsets[row + 1]):
        places[columns[k]] = k
    return offsets[row]


@twin
def _subtract(factor: Any, other: Any, own: Any, places: Any, begin: int) -> None:
    """Subtract a multiple of another row. Each is given as its columns, its values, and where it starts and stops.

    Places below `begin` are left from earlier rows. The time goes by the shorter of the two, up to a logarithm.
    """
    (columns, source, first, stop), (own_columns, row, own_first, own_stop) = other, own
    if stop - first <= _FAR_LONGER * (own_stop - own_first + 1):
        for k in range(first, stop):
            place = places[columns[k]]
            if place >= begin:
                row[place] -= factor * source[k]
        return
    for place in range(own_first, own_stop):
        # The columns are distinct, so in a full row these bounds leave one place.
        low = max(first, stop - 1 - (columns[stop - 1] - own_columns[place]))
        high = min(stop, first + own_columns[place] - columns[first])
        while low < high:
            middle = (low + high) >> 1
            if columns[middle] < own_columns[place]:
                low = middle + 1
            else:
                high = middle
        if low < stop and columns[low] == own_columns[place]:
            row[place] -= factor * source[low]

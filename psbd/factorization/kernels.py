"""Eliminations on a fixed pattern, in place. Updates that fall outside the pattern are dropped."""

from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import index, twin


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
        begin = _note_places(offsets, columns, row, places)
        for k in range(begin, diagonals[row]):
            above = index(columns[k])
            pivot = source[diagonals[above]]
            values[k] = factor = values[k] / pivot if pivot != 0 else 0
            _subtract(factor, columns, source, diagonals[above] + 1, offsets[above + index(1)], places, begin, values)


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
            other = columns[k]
            _subtract(values[k], n_columns, n_values, n_offsets[other], n_offsets[other + 1], places, begin, values)


@twin
def _note_places(offsets: Any, columns: Any, row: int, places: Any) -> int:
    for k in range(offsets[row], offsets[row + 1]):
        places[index(columns[index(k)])] = k
    return offsets[row]


@twin
def _subtract(factor: Any, columns: Any, source: Any, first: int, stop: int, places: Any, begin: int, row: Any) -> None:
    """Places below `begin` are left from earlier rows."""
    for k in range(index(first), index(stop)):
        place = places[index(columns[k])]
        if place >= begin:
            row[index(place)] -= factor * source[k]

"""Row `order[p]` has the entries `begins[p]` to `ends[p]`, and depends only on rows that come before it."""

from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import each_column, twin


@twin
def mark_unsolved(results: Any, n: int) -> None:
    """One thread has nothing to wait for."""


@twin
def find_levels(order: Any, begins: Any, ends: Any, columns: Any, lanes: int, ticket: Any, levels: Any, n: int) -> None:
    for position in range(n):
        highest = 0
        for k in range(begins[position], ends[position]):
            highest = max(highest, levels[columns[k]])
        levels[order[position]] = highest + 1


@twin
def substitute(
    count: int,
    order: Any,
    begins: Any,
    ends: Any,
    columns: Any,
    lanes: int,
    ticket: Any,
    values: Any,
    diagonal: Any,
    b: Any,
    alpha: Any,
    x: Any,
    n: int,
) -> None:
    """`b` and `x` hold `count` columns, side by side in each row."""
    rest = np.empty(count, x.dtype)
    for position in range(n):
        row = order[position]
        for column in each_column(count):
            rest[column] = alpha * b[row * count + column]
        for k in range(begins[position], ends[position]):
            first, value = columns[k] * count, x.dtype.type(values[k])
            for column in each_column(count):
                rest[column] -= value * x[first + column]
        for column in each_column(count):
            x[row * count + column] = rest[column] if diagonal is None else rest[column] / diagonal[row]

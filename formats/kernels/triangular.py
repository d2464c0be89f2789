"""Row p of the strict triangle is row `order[p]` of the matrix, and depends only on rows that come before it."""

from typing import Any

from psbd.backend.prelude import add_term, index, twin


@twin
def find_levels(order: Any, row_offsets: Any, columns: Any, ticket: Any, levels: Any, n: int) -> None:
    for position in range(n):
        highest = 0
        for k in range(row_offsets[position], row_offsets[position + 1]):
            highest = max(highest, levels[columns[k]])
        levels[order[position]] = highest + 1


@twin
def substitute(
    order: Any,
    row_offsets: Any,
    columns: Any,
    values: Any,
    diagonal: Any,
    b: Any,
    alpha: Any,
    flags: Any,
    x: Any,
    n: int,
) -> None:
    for position in range(n):
        row, total = index(order[position]), x.dtype.type(0)
        for k in range(index(row_offsets[position]), index(row_offsets[position + 1])):
            total = add_term(total, x, row, columns[k], values[k])
        x[row] = (alpha * b[row] - total) / diagonal[row]

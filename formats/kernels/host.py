"""Loops that only the CPU runs."""

from typing import Any

from psbd.backend.codegen.prelude import index, twin


@twin
def transpose(offsets: Any, columns: Any, starts: Any, rows: Any, places: Any, n: int) -> None:
    """A counting sort, from the last entry to the first. `starts` is zero at first."""
    for k in range(n):
        starts[index(columns[k])] += 1
    for k in range(1, starts.size):
        starts[k] += starts[k - 1]
    for row in range(offsets.size - 2, -1, -1):
        for k in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            column = index(columns[index(k)])
            starts[column] -= 1
            rows[index(starts[column])], places[index(starts[column])] = row, k

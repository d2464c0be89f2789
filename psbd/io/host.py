"""The loops that check a file's text and order its entries. They run on the host, so they have no CUDA twins."""

from typing import Any

from psbd.backend.codegen.prelude import twin


@twin
def follow(steps: Any, text: Any, starts: Any, states: Any, n: int) -> None:
    """Take an automaton from state 0 through each of four stretches of text, and leave the states that it ends in.

    A state is the offset of its row in `steps`. Each step waits for the last, so the four go side by side.
    """
    first, second, third, fourth = text[: starts[1]], text[starts[1] :], text[starts[2] :], text[starts[3] :]
    shortest = min(starts[1], starts[2] - starts[1], starts[3] - starts[2], starts[4] - starts[3])
    a = b = c = d = 0
    for k in range(shortest):
        a = steps[a + first[k]]
        b = steps[b + second[k]]
        c = steps[c + third[k]]
        d = steps[d + fourth[k]]
    states[0], states[1], states[2], states[3] = a, b, c, d
    for part in range(n):
        for k in range(starts[part] + shortest, starts[part + 1]):
            states[part] = steps[states[part] + text[k]]


@twin
def offsets_if_sorted(rows: Any, columns: Any, offsets: Any, n: int) -> None:
    """Find the rows' offsets if the entries ascend by row and then by column. If not, leave the last one negative."""
    row, column = 0, -1
    offsets[0], offsets[n - 1] = 0, -1
    for k in range(rows.size):
        if rows[k] < row or (rows[k] == row and columns[k] <= column):
            return
        while row < rows[k]:
            row += 1
            offsets[row] = k
        column = columns[k]
    offsets[row + 1 :] = rows.size


@twin
def deal(
    shift: int, rows: Any, columns: Any, values: Any, to_rows: Any, to_columns: Any, to_values: Any, starts: Any, n: int
) -> None:
    """A stable counting sort by `row >> shift`. `starts` is zero at first, and has one spare place at its end."""
    for row in rows:
        starts[(row >> shift) + 2] += 1
    for k in range(1, n):
        starts[k] += starts[k - 1]
    for k in range(rows.size):
        cursor = (rows[k] >> shift) + 1
        place = starts[cursor]
        starts[cursor] += 1
        to_rows[place], to_columns[place], to_values[place] = rows[k], columns[k], values[k]

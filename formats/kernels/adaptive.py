from typing import Any

from psbd.backend.codegen.prelude import add_term, twin


@twin
def adaptive_rows(
    tile: int,
    piece: int,
    all_held: int,
    row_offsets: Any,
    codes: Any,
    values: Any,
    popular: Any,
    held: int,
    task_count: int,
    tasks: Any,
    partials: Any,
    arrivals: Any,
    x: Any,
    start: int,
    stop: int,
    out: Any,
) -> None:
    """One thread has no work to balance, so it ignores the tasks."""
    for row in range(start, stop):
        total = out.dtype.type(0)
        for k in range(row_offsets[row], row_offsets[row + 1]):
            total = add_term(total, x, row, popular[~codes[k]] if codes[k] < 0 else codes[k], values[k])
        out[row - start] = total

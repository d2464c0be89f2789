from typing import Any

from psbd.backend.codegen.prelude import add_term, twin


@twin
def dense_rows(width: int, pitch: int, values: Any, lanes: int, x: Any, start: int, stop: int, out: Any) -> None:
    for i in range(stop - start):
        out[i] = 0
    for column in range(width):
        for i in range(stop - start):
            out[i] = add_term(out[i], x, start + i, column, values[column * pitch + start + i])

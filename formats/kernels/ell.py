from typing import Any

from psbd.backend.codegen.prelude import add_term, twin


@twin
def ell_rows(width: int, pitch: int, columns: Any, values: Any, x: Any, start: int, stop: int, out: Any) -> None:
    for i in range(stop - start):
        out[i] = 0
    for slot in range(width):
        for i in range(stop - start):
            k = slot * pitch + start + i
            if columns[k] >= 0:
                out[i] = add_term(out[i], x, start + i, columns[k], values[k])

from typing import Any

from psbd.backend.prelude import add_term, index, twin

HACK = 32


@twin
def hll_rows(hack_offsets: Any, columns: Any, values: Any, x: Any, start: int, stop: int, out: Any) -> None:
    for first in range(start, stop, HACK):
        begin = hack_offsets[index(first // HACK)]
        width = (hack_offsets[index(first // HACK + 1)] - begin) // HACK
        for lane in range(min(HACK, stop - first)):
            total = out.dtype.type(0)
            for slot in range(width):
                k = index(begin + slot * HACK + lane)
                if columns[k] < 0:
                    break
                total = add_term(total, x, first + lane, columns[k], values[k])
            out[index(first + lane - start)] = total

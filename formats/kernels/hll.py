from typing import Any

from psbd.backend.prelude import add_term, index, twin


@twin
def hll_rows(
    hack_size: int,
    slot_offsets: Any,
    plane_offsets: Any,
    lengths: Any,
    window: int,
    shifts: Any,
    headers: Any,
    planes: Any,
    values: Any,
    x: Any,
    start: int,
    stop: int,
    out: Any,
) -> None:
    for position in range(start, stop):
        hack, lane = divmod(position, hack_size)
        row = column = position + (shifts[index(position)] if window else 0)
        first, plane = slot_offsets[index(hack)], plane_offsets[index(hack)] * hack_size + lane
        total = out.dtype.type(0)
        for slot in range(first, first + lengths[index(position)]):
            count = headers[index(slot)] & 3
            column += headers[index(slot)] >> 2
            if count > 0:
                column += planes[index(plane)]
            if count > 1:
                column = (column + planes[index(plane + hack_size)] * 65536) & 0x7FFFFFFF
            plane += count * hack_size
            total = add_term(total, x, row, column, values[index(slot * hack_size + lane)])
        out[index(row - start)] = total

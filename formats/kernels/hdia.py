from typing import Any

from psbd.backend.prelude import add_term, index, twin

HACK = 32


@twin
def hdia_rows(
    stays_cached: int, hack_offsets: Any, pieces: Any, values: Any, x: Any, start: int, stop: int, out: Any
) -> None:
    for i in range(stop - start):
        out[i] = 0
    for first in range(start, stop, HACK):
        for piece in range(hack_offsets[index(first // HACK)], hack_offsets[index(first // HACK + 1)]):
            column, mask = first + pieces[index(2 * piece)], pieces[index(2 * piece + 1)]
            for lane in range(HACK):
                if mask >> lane & 1:
                    k = index(first - start + lane)
                    out[k] = add_term(out[k], x, first + lane, column + lane, values[index(piece * HACK + lane)])

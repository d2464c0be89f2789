from typing import Any

from psbd.backend.codegen.prelude import AHEAD, add_term, index, prefetch, twin

HACK = 32


@twin
def hdia_rows(
    stays_cached: int, hack_offsets: Any, pieces: Any, values: Any, x: Any, start: int, stop: int, out: Any
) -> None:
    for i in range(stop - start):
        out[i] = 0
    for first in range(start, stop, HACK):
        lanes = min(HACK, stop - first)  # a constant count would be unrolled, not vectorised
        for piece in range(hack_offsets[index(first // HACK)], hack_offsets[index(first // HACK + 1)]):
            column, mask = first + pieces[index(2 * piece)], pieces[index(2 * piece + 1)]
            for lane in range(0, HACK, 8):
                prefetch(values, piece * HACK + lane + AHEAD)
            if mask == -1:  # a full piece, whose loop needs no test
                for lane in range(lanes):
                    k = index(first - start + lane)
                    out[k] = add_term(out[k], x, first + lane, column + lane, values[index(piece * HACK + lane)])
            else:
                for lane in range(lanes):
                    if mask >> lane & 1:
                        k = index(first - start + lane)
                        out[k] = add_term(out[k], x, first + lane, column + lane, values[index(piece * HACK + lane)])

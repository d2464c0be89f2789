from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import AHEAD, add_term, each_column, prefetch, prefetch_row, twin

HACK = 32


@twin
def hdia_rows(
    stays_cached: int, hack_offsets: Any, pieces: Any, values: Any, x: Any, start: int, stop: int, out: Any
) -> None:
    for i in range(stop - start):
        out[i] = 0
    for first in range(start, stop, HACK):
        lanes = min(HACK, stop - first)  # a constant count would be unrolled, not vectorised
        for piece in range(hack_offsets[first // HACK], hack_offsets[first // HACK + 1]):
            column, mask = first + pieces[2 * piece], pieces[2 * piece + 1]
            for lane in range(0, HACK, 8):
                prefetch(values, piece * HACK + lane + AHEAD)
            if mask == -1:  # a full piece, whose loop needs no test
                for lane in range(lanes):
                    k = first - start + lane
                    out[k] = add_term(out[k], x, first + lane, column + lane, values[piece * HACK + lane])
            else:
                for lane in range(lanes):
                    if mask >> lane & 1:
                        k = first - start + lane
                        out[k] = add_term(out[k], x, first + lane, column + lane, values[piece * HACK + lane])


@twin
def hdia_rows_in_columns(
    count: int, stays_cached: int, hack_offsets: Any, pieces: Any, values: Any, x: Any, start: int, stop: int, out: Any
) -> None:
    totals = np.empty(count, out.dtype)
    for row in range(start, stop):
        hack, lane = row >> 5, row & HACK - 1
        for column in each_column(count):
            totals[column] = 0
        end = hack_offsets[hack + 1]
        if end > hack_offsets[hack]:
            prefetch_row(x, row + pieces[2 * end - 2], count)
        prefetch(values, hack_offsets[hack] * HACK + lane * (end - hack_offsets[hack]) + AHEAD)
        for piece in range(hack_offsets[hack], end):
            if pieces[2 * piece + 1] >> lane & 1:
                first, value = (row + pieces[2 * piece]) * count, out.dtype.type(values[piece * HACK + lane])
                for column in each_column(count):
                    totals[column] += value * x[first + column]
        for column in each_column(count):
            out[(row - start) * count + column] = totals[column]

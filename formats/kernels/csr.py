from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import AHEAD, add_term, each_column, prefetch, prefetch_row, select, twin


@twin
def csr_rows(row_offsets: Any, columns: Any, values: Any, lanes: int, x: Any, start: int, stop: int, out: Any) -> None:
    """It takes four entries a step, and the last up to four without a branch, so it mispredicts few rows' ends."""
    zero = out.dtype.type(0)
    for row in range(start, stop):
        total, k, end = zero, row_offsets[row], row_offsets[row + 1]
        while k < end:
            prefetch(values, k + AHEAD)
            prefetch(columns, k + AHEAD)
            part = add_term(-zero, x, row, columns[k], values[k])
            if k + 4 < end:
                for j in range(1, 4):
                    part = add_term(part, x, row, columns[k + j], values[k + j])
            else:
                for j in range(1, 4):
                    place = min(k + j, end - 1)
                    part = select(k + j < end, add_term(part, x, row, columns[place], values[place]), part)
            total += part
            k += 4
        out[row - start] = total


@twin
def bsr_rows(
    height: int,
    width: int,
    row_offsets: Any,
    block_columns: Any,
    values: Any,
    lanes: int,
    x: Any,
    start: int,
    stop: int,
    out: Any,
) -> None:
    zero = out.dtype.type(0)
    for row in range(start, stop):
        total, block = zero, row_offsets[row - row % height] // (height * width)
        for k in range(row_offsets[row], row_offsets[row + 1], width):
            prefetch(values, k + AHEAD)
            part, column = -zero, block_columns[block]
            for j in range(width):
                part = add_term(part, x, row, column + j, values[k + j])
            total += part
            block += 1
        out[row - start] = total


@twin
def csr_rows_in_columns(
    count: int, row_offsets: Any, columns: Any, values: Any, lanes: int, x: Any, start: int, stop: int, out: Any
) -> None:
    totals = np.empty(count, out.dtype)
    for row in range(start, stop):
        for column in each_column(count):
            totals[column] = 0
        begin, end = row_offsets[row], row_offsets[row + 1]
        if end > begin:
            prefetch_row(x, columns[end - 1], count)
        prefetch(values, begin + AHEAD)
        prefetch(columns, begin + AHEAD)
        for k in range(begin, end):
            first, value = columns[k] * count, out.dtype.type(values[k])
            for column in each_column(count):
                totals[column] += value * x[first + column]
        for column in each_column(count):
            out[(row - start) * count + column] = totals[column]


@twin
def group_sums(starts: Any, order: Any, lanes: int, values: Any, start: int, stop: int, out: Any) -> None:
    for group in range(start, stop):
        total = out.dtype.type(0)
        for k in range(starts[group], starts[group + 1]):
            total += values[order[k]]
        out[group - start] = total

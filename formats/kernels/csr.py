from typing import Any

from psbd.backend.codegen.prelude import AHEAD, add_term, index, prefetch, twin


@twin
def csr_rows(row_offsets: Any, columns: Any, values: Any, lanes: int, x: Any, start: int, stop: int, out: Any) -> None:
    for row in range(start, stop):
        total, begin = out.dtype.type(0), row_offsets[index(row)]
        prefetch(values, begin + AHEAD)
        prefetch(columns, begin + AHEAD)
        for k in range(index(begin), index(row_offsets[index(row + 1)])):
            total = add_term(total, x, row, columns[k], values[k])
        out[index(row - start)] = total


@twin
def group_sums(starts: Any, order: Any, lanes: int, values: Any, start: int, stop: int, out: Any) -> None:
    for group in range(start, stop):
        total = out.dtype.type(0)
        for k in range(index(starts[index(group)]), index(starts[index(group + 1)])):
            total += values[index(order[k])]
        out[index(group - start)] = total

"""The CPU's kernels of `Basis`. Vector k starts at `vectors[k * pitch]`."""

from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import CHUNK, accumulate, each_column, prefetch_row, select, twin


@twin
def combine_rows(vectors: Any, pitch: int, count: int, coefficients: Any, start: int, stop: int, out: Any) -> None:
    for i in range(stop - start):
        out[i] = 0
    for k in range(count):
        coefficient = out.dtype.type(coefficients[k])
        for i in range(stop - start):
            out[i] += coefficient * vectors[k * pitch + start + i]


@twin
def project(vectors: Any, pitch: int, count: int, w: Any, products: Any, n: int) -> None:
    wide = products.dtype.type
    for k in range(2 * count + 1):
        products[k] = 0
    for start in range(0, n, CHUNK):
        with_itself = wide(0)
        for i in range(start, min(start + CHUNK, n)):
            with_itself = accumulate(with_itself, wide(w[i]).conjugate() * w[i])
        products[0] += with_itself
        for k in range(count):
            with_w = with_last = wide(0)
            for i in range(start, min(start + CHUNK, n)):
                entry = wide(vectors[k * pitch + i]).conjugate()
                with_w = accumulate(with_w, entry * w[i])
                with_last = accumulate(with_last, entry * vectors[(count - 1) * pitch + i])
            products[2 * k + 1] += with_w
            products[2 * k + 2] += with_last


@twin
def combine_rows_in_columns(
    columns: int, vectors: Any, pitch: int, counts: Any, coefficients: Any, start: int, stop: int, out: Any
) -> None:
    most = 0
    for column in range(columns):
        most = max(most, counts[column])
    for i in range((stop - start) * columns):
        out[i] = 0
    for k in range(most):
        for i in range(stop - start):
            prefetch_row(vectors, k * pitch + start + i, columns)
            for column in each_column(columns):
                coefficient = out.dtype.type(coefficients[k * columns + column])
                term = coefficient * vectors[(k * pitch + start + i) * columns + column]
                out[i * columns + column] += select(k < counts[column], term, out.dtype.type(0))


@twin
def project_in_columns(
    columns: int, vectors: Any, pitch: int, counts: Any, w: Any, products: Any, live: Any, n: int
) -> None:
    """The columns that have not stopped all have one count."""
    wide, count, rows = products.dtype.type, 0, 4 * CHUNK // columns
    for column in range(columns):
        count = counts[column] if live[column] else count
    for k in range((2 * count + 1) * columns):
        products[k] = 0
    with_w, with_last = np.empty(columns, wide), np.empty(columns, wide)
    for start in range(0, n, rows):
        for i in range(start, min(start + rows, n)):
            for column in each_column(columns):
                products[column] += wide(w[i * columns + column]).conjugate() * w[i * columns + column]
        for k in range(count):
            for column in each_column(columns):
                with_w[column] = with_last[column] = 0
            for i in range(start, min(start + rows, n)):
                prefetch_row(vectors, k * pitch + i, columns)
                for column in each_column(columns):
                    entry = wide(vectors[(k * pitch + i) * columns + column]).conjugate()
                    with_w[column] += entry * w[i * columns + column]
                    with_last[column] += entry * vectors[((count - 1) * pitch + i) * columns + column]
            for column in each_column(columns):
                products[(2 * k + 1) * columns + column] += with_w[column]
                products[(2 * k + 2) * columns + column] += with_last[column]

"""The CPU's kernels of `Basis`. Vector k starts at `vectors[k * pitch]`."""

from typing import Any

from psbd.backend.codegen.prelude import CHUNK, accumulate, index, twin


@twin
def combine_rows(vectors: Any, pitch: int, count: int, coefficients: Any, start: int, stop: int, out: Any) -> None:
    for i in range(stop - start):
        out[i] = 0
    for k in range(count):
        coefficient = out.dtype.type(coefficients[k])
        for i in range(stop - start):
            out[i] += coefficient * vectors[index(k * pitch + start + i)]


@twin
def project(vectors: Any, pitch: int, count: int, w: Any, products: Any, n: int) -> None:
    wide = products.dtype.type
    for k in range(2 * count + 1):
        products[k] = 0
    for start in range(0, n, CHUNK):
        with_itself = wide(0)
        for i in range(start, min(start + CHUNK, n)):
            with_itself = accumulate(with_itself, wide(w[index(i)]).conjugate() * w[index(i)])
        products[0] += with_itself
        for k in range(count):
            with_w = with_last = wide(0)
            for i in range(start, min(start + CHUNK, n)):
                entry = wide(vectors[index(k * pitch + i)]).conjugate()
                with_w = accumulate(with_w, entry * w[index(i)])
                with_last = accumulate(with_last, entry * vectors[index((count - 1) * pitch + i)])
            products[2 * k + 1] += with_w
            products[2 * k + 2] += with_last

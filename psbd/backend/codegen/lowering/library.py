"""The operators and functions that are themselves written in Python, and lowered like a kernel's helpers."""

import heapq
import math
from typing import Any

import numpy as np

from psbd.backend.codegen.prelude import select, twin


@twin
def complex_quotient(a: Any, b: Any) -> Any:
    """Smith's division, which does not square the divisor."""
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        return complex(a.real + a.imag * ratio, a.imag - a.real * ratio) / (b.real + b.imag * ratio)
    ratio = b.real / b.imag
    return complex(a.real * ratio + a.imag, a.imag * ratio - a.real) / (b.real * ratio + b.imag)


@twin
def floor_division(b: Any, quotient: Any, remainder: Any) -> Any:
    """Turn the results of a division by `b` that rounds towards zero into those of one that rounds down."""
    is_above = (remainder != 0) & ((remainder < 0) != (b < 0))
    return quotient - is_above, select(is_above, remainder + b, remainder)


@twin
def rounded(quotient: Any) -> Any:
    """Return the whole float that a quotient has missed by rounding."""
    return np.floor(quotient + type(quotient)(0.5))


@twin
def smaller(a: Any, b: Any) -> Any:
    return select(b < a, b, a)


@twin
def larger(a: Any, b: Any) -> Any:
    return select(b > a, b, a)


@twin
def is_nan(x: Any) -> Any:
    return x != x


@twin
def is_infinite(x: Any) -> Any:
    return (abs(x.real) == math.inf) | (abs(x.imag) == math.inf)


@twin
def is_finite(x: Any) -> Any:
    return (abs(x.real) < math.inf) & (abs(x.imag) < math.inf)


@twin
def fill(items: Any, value: Any) -> Any:
    for k in range(items.size):
        items[k] = value
    return items


@twin
def full(shape: int, fill_value: Any, dtype: Any = None) -> Any:
    return fill(np.empty(shape, type(fill_value) if dtype is None else dtype), fill_value)


@twin
def push_on_heap(heap: Any, item: Any) -> None:
    place = len(heap)
    heap.append(item)
    while place and item < heap[(place - 1) // 2]:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


@twin
def pop_from_heap(heap: Any) -> Any:
    least = heap[0]
    last, size = heap.pop(), len(heap)
    place, child = 0, 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if not heap[child] < last:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    if size:
        heap[place] = last
    return least


TWINS: dict[Any, Any] = {
    **{heapq.heappush: push_on_heap, heapq.heappop: pop_from_heap},
    **{np.full: full, math.isnan: is_nan, math.isinf: is_infinite, math.isfinite: is_finite},
    **{np.isnan: is_nan, np.isinf: is_infinite, np.isfinite: is_finite},
}

"""Reads, writes, slices and makes one-dimensional arrays. No index is checked, and only a constant can be negative."""

import operator
from dataclasses import replace

import numpy as np

from psbd.backend.codegen.lowering.arithmetic import binary, converted, integer, narrowed, selected, widened
from psbd.backend.codegen.lowering.code import Code
from psbd.backend.codegen.lowering.values import HELD, PARTS, STORED, Array, Number, Unsupported, Value, described

LARGEST_ON_STACK = 1024  # entries


def array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Unsupported(f"an array is needed, not {described(value)}")
    return value


def type_name(dtype: Value) -> str:
    """Return the name of a dtype, or of a type such as `np.int32` or `float`."""
    if not isinstance(dtype, np.dtype | type) or np.dtype(dtype).name not in STORED:
        raise Unsupported(f"{described(dtype)} is not a type that a kernel can use")
    return np.dtype(dtype).name


def address(code: Code, items: Array, place: Value, is_inside: bool = True) -> str:
    place = _from_start(code, items, place)
    offset = integer(code, place if items.step == 1 else binary(code, operator.mul, place, items.step))
    entry = f"[2 x {STORED[items.dtype]}]" if items.dtype in PARTS else STORED[items.dtype]
    return code.let(f"getelementptr {'inbounds ' if is_inside else ''}{entry}, ptr {items.data}, {offset}")


def load(code: Code, items: Array, place: Value) -> Number:
    dtype = items.dtype
    parts = tuple(code.let(f"load {STORED[dtype]}, ptr {part}") for part in _part_addresses(code, items, place))
    return Number(dtype, parts) if STORED[dtype] == HELD.get(dtype) else widened(code, parts[0], dtype)


def store(code: Code, items: Array, place: Value, value: Value) -> None:
    dtype = items.dtype
    if not items.is_writable:
        raise Unsupported("the array is not among those that the launch says are written")
    is_wide = STORED[dtype] == HELD.get(dtype)
    parts = converted(code, value, dtype).parts if is_wide else (narrowed(code, value, dtype),)
    for part, pointer in zip(parts, _part_addresses(code, items, place), strict=True):
        code.do(f"store {STORED[dtype]} {part}, ptr {pointer}")


def view(code: Code, items: Array, start: Value, stop: Value, step: Value) -> Array:
    """Return `items[start:stop:step]`, for a positive step. Each of the three may be None."""

    def clipped(bound: Value, last: Value) -> Value:
        bound = _from_start(code, items, bound if isinstance(bound, int) else integer(code, bound))
        bound = selected(code, binary(code, operator.lt, bound, 0), 0, bound)
        return selected(code, binary(code, operator.lt, bound, last), bound, last)

    stop = items.size if stop is None else clipped(stop, items.size)
    start = 0 if start is None else clipped(start, stop)
    size = binary(code, operator.sub, stop, start)
    result = replace(items, data=address(code, items, start, is_inside=False), size=size)
    if step is None:
        return result
    if isinstance(step, int) and step < 1:
        raise Unsupported("the step of a slice must be positive")
    padded = binary(code, operator.add, size, binary(code, operator.sub, integer(code, step), 1))
    size = binary(code, operator.truediv, padded, selected(code, step, step, 1))
    return replace(result, size=size, step=binary(code, operator.mul, items.step, step))


def allocate(code: Code, size: Value, dtype: str, is_zero: bool) -> Array:
    """Return a new array, which lasts until the kernel ends or comes to this place again."""
    entry = np.dtype(dtype).itemsize
    if isinstance(size, int) and 0 <= size <= LARGEST_ON_STACK:
        data = code.on_stack(size * entry)
        if is_zero:
            code.call("void", "llvm.memset.p0.i64", f"ptr {data}", "i8 0", f"i64 {size * entry}", "i1 0")
        return Array(dtype, data, size, is_transient=code.loop_depth > 0)
    if code.loop_depth:
        raise Unsupported(f"an array that is made inside a loop needs a constant size, up to {LARGEST_ON_STACK}")
    size = integer(code, size)
    data = code.call("ptr", "calloc", str(selected(code, size, size, 1)), f"i64 {entry}")
    code.keep(code.owner(), data)
    return Array(dtype, data, size)


def _from_start(code: Code, items: Array, place: Value) -> Value:
    return binary(code, operator.add, items.size, place) if isinstance(place, int) and place < 0 else place


def _part_addresses(code: Code, items: Array, place: Value) -> list[str]:
    first = address(code, items, place)
    if items.dtype not in PARTS:
        return [first]
    return [first, code.let(f"getelementptr inbounds {STORED[items.dtype]}, ptr {first}, i64 1")]

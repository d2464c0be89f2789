"""What a name can stand for while a function is lowered.

A value is a `Number`, an `Array`, a tuple of values, or any Python object that is known before the launch, such as an
integer constant, None, a dtype or a function.
"""

import struct
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any

# The LLVM type of each part of an array's entry.
STORED = {
    **{name: f"i{np.iinfo(name).bits}" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")},
    **{"bool": "i8", "float32": "float", "complex64": "float", "float64": "double", "complex128": "double"},
}
# The types of numbers, and the LLVM type of each of their parts. Narrower integers are widened as they are read.
HELD = {name: STORED[name] for name in ("int64", "float32", "float64", "complex64", "complex128")} | {"bool": "i1"}
PARTS = {"complex64": "float32", "complex128": "float64"}


class Unsupported(Exception):
    """Code that cannot be lowered. The statement that holds it adds the file and the line."""


@dataclass(frozen=True, slots=True)
class Number:
    dtype: str
    parts: tuple[str, ...]  # operands in the IR: one, or a real and an imaginary one

    @property
    def real(self) -> "Number":
        return Number(PARTS[self.dtype], self.parts[:1]) if self.dtype in PARTS else self

    @property
    def imag(self) -> "Number":
        if self.dtype in PARTS:
            return Number(PARTS[self.dtype], self.parts[1:])
        return Number(self.dtype, ("0.0" if is_float(self.dtype) else "0",))

    def __str__(self) -> str:
        return f"{HELD[self.dtype]} {self.parts[0]}"


@dataclass(frozen=True, slots=True)
class Array:
    dtype: str
    data: str  # a pointer in the IR
    size: Value
    step: Value = 1
    is_writable: bool = True
    is_transient: bool = False  # whether a loop makes it, so that the next turn takes over its memory


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def is_number(value: Value) -> bool:
    return isinstance(value, Number | int)


def known(value: Any) -> Value:
    """Return the value of a Python object. Of the numbers, only integers and truth values stay Python's."""
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, float | complex | np.inexact):
        dtype = np.result_type(value).name
        parts = (value.real, value.imag) if dtype in PARTS else (value,)
        return Number(dtype, tuple("0x" + struct.pack(">d", part).hex() for part in parts))
    return tuple(map(known, value)) if isinstance(value, tuple) else value


def number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    if not isinstance(value, int):
        raise Unsupported(f"a number is needed, not {described(value)}")
    if not -(2**63) <= value < 2**63:
        raise Unsupported(f"{value} does not fit in 64 bits")
    return Number("bool" if isinstance(value, bool) else "int64", (str(int(value)),))


def promoted(first: str, second: str) -> str:
    """Return the type that holds numbers of both. As in NumPy, an integer makes single precision double."""
    return first if first == second else np.promote_types(first, second).name


def described(value: Value) -> str:
    if isinstance(value, Array):
        return f"an array of {value.dtype}"
    if is_number(value):
        return f"a number of type {number(value).dtype}"
    return "a tuple" if isinstance(value, tuple) else f"`{getattr(value, '__name__', value)}`"

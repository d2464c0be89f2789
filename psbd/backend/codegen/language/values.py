"""The types of the kernel language, and expressions that carry one."""

import math
import struct
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np


class Number(IntEnum):
    """The type of a number. A mixed operation takes the later of its operands' types."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3

    @classmethod
    def holding(cls, dtype: str) -> "Number":
        """Return the type to which an entry is widened as it is read."""
        return {"f": cls.FLOAT, "c": cls.COMPLEX}.get(np.dtype(dtype).kind, cls.INT)

    @property
    def dtype(self) -> str:
        return ("bool", "int64", "float64", "complex128")[self]

    def __str__(self) -> str:
        return self.name.lower()


class ArrayType(NamedTuple):
    dtype: str
    local_size: int = 0  # of an array that belongs to one thread; 0 for an argument of the kernel

    def __str__(self) -> str:
        return f"array of {self.local_size} {self.dtype}" if self.local_size else f"array of {self.dtype}"


Type: TypeAlias = Number | ArrayType | None


class Expression(NamedTuple):
    """A piece of code in both languages."""

    type: Type
    python: str
    cuda: str
    constant: int | None = None  # its value, if it is an integer that is known before the launch


def named(type: Type, name: str) -> Expression:
    return Expression(type, name, name)


def combined(type: Type, form: str, *operands: Expression, cuda: str | None = None) -> Expression:
    """Put operands into a format string, or for CUDA into a second one if the languages differ."""
    python_text = form.format(*(operand.python for operand in operands))
    cuda_text = (cuda or form).format(*(operand.cuda for operand in operands))
    return Expression(type, python_text, cuda_text)


def converted(value: Expression, type: Number) -> Expression:
    return value if value.type is type else combined(type, f"as_{type.dtype}({{}})", value)


def widened(stored: Expression, dtype: str) -> Expression:
    """Return a number that is stored as `dtype`, in 64 bits."""
    type = Number.holding(dtype)
    return combined(type, "{}" if dtype == type.dtype else f"as_{type.dtype}({{}})", stored)


def literal(number: complex) -> Expression:
    if isinstance(number, bool):
        return Expression(Number.BOOL, str(number), str(number).lower())
    if isinstance(number, int):
        return Expression(Number.INT, f"({number:d})", f"({number:d}LL)", int(number))
    if isinstance(number, complex):
        return combined(Number.COMPLEX, "complex({}, {})", literal(number.real), literal(number.imag))
    if math.isfinite(number):
        return named(Number.FLOAT, f"({float(number)!r})")
    (bits,) = struct.unpack("q", struct.pack("d", abs(number)))
    sign = "-" if number < 0 else ""
    return Expression(Number.FLOAT, f"({sign}math.{abs(number)})", f"({sign}__longlong_as_double({bits}LL))")

"""Symbolic scalars and vectors.

Arithmetic on them builds an expression, and computes nothing until it is assigned or summed. An expression is
evaluated where it is used, so using it after one of its operands has been overwritten is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from psbd.backend.codegen.kernel import Cell
from psbd.utils.dtypes import BOOL, FLOAT32, FLOAT64, INT64, SCALAR_TYPES, DType, complex_type, real_type

if TYPE_CHECKING:
    from psbd.fusion.program import Program

TYPE_NAMES = {np.dtype(name): name for name in ("uint8", "int16", "uint16", "int32", "uint32", "int64", *SCALAR_TYPES)}

Operand: TypeAlias = "Value | float"
Reads: TypeAlias = tuple[tuple["Value", int], ...]

# An expression without its memory, so that a kernel is written only once for all statements of one form. It is a
# template, whether the result is a vector, and the operands' forms. Or it starts with one of these words, and the type.
Form: TypeAlias = tuple[Any, ...]
ARRAY, SCRATCH, VECTOR, NUMBER, VARIABLE, PRODUCT = "array", "scratch", "vector", "number", "variable", "product"
COLUMNS = "columns"  # in place of VECTOR, for one with several


class NoColumnsError(Exception):
    """What is being recorded into a program with several columns can take only one."""


class Value:
    """An expression: `template` with the texts of its operands filled in. A vector has a `span`, its length.

    `cells` has the memory of each leaf of its `form`, from left to right.
    """

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operation to us
    version = 0  # how often a leaf has been written

    def __init__(self, template: str, dtype: DType, *operands: Value, span: Cell | None = None) -> None:
        forms: Form = ()
        cells: tuple[Cell, ...] = ()
        reads: Reads = ()
        for operand in operands:
            forms += (operand.form,)
            cells += operand.cells
            reads += operand.reads()
            span = span or operand.span
        self.dtype = dtype
        self.form: Form = (template, span is not None, forms)
        self.cells: tuple[Cell, ...] = cells
        self.span: Cell | None = span
        self._reads: Reads = reads

    def reads(self) -> Reads:
        """Return the leaves that hold data, each with how often it had been written when it was taken."""
        return self._reads

    def leaves(self) -> list[Value]:
        """Return the leaves that hold data, after checking that none has been written since it was taken."""
        reads = self.reads()
        require_unchanged(reads)
        return [leaf for leaf, _ in reads]

    @property
    def program(self) -> Program:
        for leaf, _ in self.reads():
            if isinstance(leaf, Place):
                return leaf.program
        raise TypeError("a constant belongs to no program")

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def astype(self, dtype: DType) -> Value:
        if dtype is self.dtype or dtype == self.dtype:
            return self
        if self.is_complex and dtype.kind != "c":
            raise TypeError(f"a complex value does not fit {dtype}")
        return Value(f"as_{TYPE_NAMES[dtype]}({{}})", dtype, self)

    def with_precision_of(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        real = real_type(dtype)
        return self.astype(complex_type(real) if self.is_complex else real)

    def wide(self) -> Value:
        return self.with_precision_of(FLOAT64)

    @property
    def real(self) -> Value:
        return Value("{}.real", real_type(self.dtype), self) if self.is_complex else self

    @property
    def imag(self) -> Value:
        return Value("{}.imag", real_type(self.dtype), self) if self.is_complex else as_value(0.0)

    def conj(self) -> Value:
        return Value("{}.conjugate()", self.dtype, self) if self.is_complex else self

    def abs_squared(self) -> Value:
        return self.real * self.real + self.imag * self.imag if self.is_complex else self * self

    def __abs__(self) -> Value:
        return Value("abs({})", real_type(self.dtype), self)

    def __neg__(self) -> Value:
        return Value("(-{})", self.dtype, self)

    def __add__(self, other: Operand) -> Value:
        return _same_type("({} + {})", self, other)

    def __radd__(self, other: Operand) -> Value:
        return as_value(other) + self

    def __sub__(self, other: Operand) -> Value:
        return _same_type("({} - {})", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return as_value(other) - self

    def __mul__(self, other: Operand) -> Value:
        left, right = _same_precision(self, other)
        return Value("({} * {})", (left if left.dtype.kind == "c" else right).dtype, left, right)

    def __rmul__(self, other: Operand) -> Value:
        return as_value(other) * self

    def __truediv__(self, other: Operand) -> Value:
        left, right = _same_precision(self, other)
        if right.is_complex:
            return _same_type("divide({}, {})", left, right)
        if left.is_complex:
            return Value("complex({}, {})", left.dtype, left.real / right, left.imag / right)
        return _same_type("({} / {})", left, right)

    def __rtruediv__(self, other: Operand) -> Value:
        return as_value(other) / self

    def __mod__(self, other: Operand) -> Value:
        return _same_type("({} % {})", self, other)

    def __lt__(self, other: Operand) -> Value:
        return Value("({} < {})", BOOL, *_same_precision(self, other))

    def __le__(self, other: Operand) -> Value:
        return Value("({} <= {})", BOOL, *_same_precision(self, other))

    def __gt__(self, other: Operand) -> Value:
        return Value("({} > {})", BOOL, *_same_precision(self, other))

    def __ge__(self, other: Operand) -> Value:
        return Value("({} >= {})", BOOL, *_same_precision(self, other))

    def __or__(self, other: Value) -> Value:
        return Value("({} | {})", BOOL, self, other)

    def __and__(self, other: Value) -> Value:
        return Value("({} & {})", BOOL, self, other)

    def __invert__(self) -> Value:
        return Value("({} == 0)", BOOL, self)

    def __bool__(self) -> bool:
        raise TypeError("a recorded value is not known yet: use select or Program.when")


class Deferred(NamedTuple):
    """A vector that only exists once it has a place, as in `q[:] = A @ p`."""

    write: Callable[[Buffer], None]


class Leaf(Value):
    """A value that is read from memory. `kind` is the first word of its form."""

    span: Cell | None = None
    _reads = ()

    def __init__(self, cell: Cell, kind: str) -> None:
        self.cell, self.dtype, self.form, self.cells = cell, cell.dtype, (kind, cell.dtype), (cell,)


class Place(Leaf):
    """A value that can be assigned: `place[:] = value`, `place += value`."""

    _program: Program

    def reads(self) -> Reads:
        return ((self, self.version),)

    @property
    def program(self) -> Program:
        return self._program

    def __setitem__(self, key: slice, value: Operand) -> None:
        self._program.assign(self, as_value(value))

    def __iadd__(self, other: Operand) -> Self:
        self[:] = self + other
        return self

    def __isub__(self, other: Operand) -> Self:
        self[:] = self - other
        return self


class Variable(Place):
    """A scalar on the device, in one slot of a float64 array, or in two if it is complex."""

    def __init__(self, program: Program, cell: Cell, slot: int, dtype: DType) -> None:
        self._program, self.cell, self.slot, self.dtype = program, cell, slot, dtype
        self.form, self.cells = (VARIABLE, dtype, slot), (cell,)


class Buffer(Place):
    """A device array. Whole, it is a vector; indexed by a scalar it gives an entry, and by a vector a gather."""

    def __init__(self, program: Program, cell: Cell) -> None:
        self._program, self.cell, self.span, self.dtype = program, cell, cell, cell.dtype
        self.form, self.cells = (VECTOR if cell.columns == 1 else COLUMNS, cell.dtype), (cell,)

    @property
    def positions(self) -> Value:
        """The vector 0, 1, 2, ... of this length."""
        return Value("i", INT64, span=self.cell)

    def __getitem__(self, position: Operand) -> Entry:
        return Entry(self, as_value(position))

    def __setitem__(self, key: slice | Operand, value: Operand | Deferred) -> None:
        if isinstance(value, Deferred):
            value.write(self)
        else:
            self._program.assign(self if isinstance(key, slice) else self[key], as_value(value))


class Temporary(Buffer):
    """A buffer that other statements use too. See `Program.temporary`."""


class Address(Leaf):
    """A buffer that is read at any positions, not entry by entry."""

    def __init__(self, buffer: Buffer) -> None:
        self.cell, self.dtype, self.form, self.cells = buffer.cell, buffer.dtype, (ARRAY, buffer.dtype), buffer.cells
        self._buffer = buffer

    def reads(self) -> Reads:
        return ((self, 0), (self._buffer, self._buffer.version))


class Entry(Value):
    """`buffer[position]`."""

    def __init__(self, buffer: Buffer, position: Value) -> None:
        self.buffer = buffer
        columns = buffer.cell.columns
        template = "{}[{}]" if columns == 1 else f"{{}}[as_int64({{}}) * {columns} + column]"
        super().__init__(template, buffer.dtype, Address(buffer), position)


class Input(Leaf):
    """A scalar that the host passes at each launch. A graph would freeze it, so repeated steps use a Variable."""

    def __init__(self, dtype: DType, value: complex = 0) -> None:
        super().__init__(Cell(dtype.type(value), dtype, is_array=False), NUMBER)

    def set(self, value: complex) -> None:
        self.cell.data = self.dtype.type(value)


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else _constant(operand)


@lru_cache(maxsize=256, typed=True)
def _constant(number: float) -> Value:
    return (
        Value(f"as_int64({int(number)})", INT64) if isinstance(number, int) else Value(f"({float(number)!r})", FLOAT64)
    )


def sqrt(value: Value) -> Value:
    return Value("sqrt({})", value.dtype, value)


def hypot(first: Value, second: Value) -> Value:
    return _same_type("hypot({}, {})", first, second)


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    pair = _promoted(as_value(chosen), otherwise)
    return Value("select({}, {}, {})", pair[0].dtype, condition, *pair)


def require_unchanged(reads: Reads) -> None:
    for leaf, version in reads:
        if leaf.version != version:
            raise RuntimeError("an expression is used after an operand changed: hold it with Program.let")


def _same_precision(left: Value, other: Operand) -> tuple[Value, Value]:
    """Convert two operands to one precision. A scalar takes that of a vector; otherwise the wider one wins."""
    right = other if isinstance(other, Value) else _constant(other)
    if left.dtype is right.dtype:
        return left, right
    precision = _precision(left.dtype, left.span is not None, right.dtype, right.span is not None)
    if precision is None:
        return left, right
    return left.with_precision_of(precision), right.with_precision_of(precision)


@cache
def _precision(left: DType, is_left_vector: bool, right: DType, is_right_vector: bool) -> DType | None:
    sides = (is_left_vector, left), (is_right_vector, right)
    floating = [(is_vector, dtype.char in "dD") for is_vector, dtype in sides if dtype.kind in "fc"]
    if not floating:
        return None
    return FLOAT64 if max(floating)[1] else FLOAT32


def _promoted(left: Value, other: Operand) -> tuple[Value, Value]:
    left, right = _same_precision(left, other)
    if left.dtype is right.dtype:
        return left, right
    dtype = np.promote_types(left.dtype, right.dtype)
    return left.astype(dtype), right.astype(dtype)


def _same_type(template: str, left: Value, other: Operand) -> Value:
    left, right = _promoted(left, other)
    return Value(template, left.dtype, left, right)

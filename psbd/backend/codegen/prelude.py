"""The names that the CPU's kernels use. `prelude.cu` defines those that both languages share."""

import math
from typing import Any

import numpy as np

as_float32: Any = np.float32
as_float64: Any = np.float64
as_complex64: Any = np.complex64
as_complex128: Any = np.complex128
as_int32: Any = np.int32
as_int64: Any = np.int64
sqrt, hypot = math.sqrt, math.hypot

CHUNK = 1024  # rows of a product that are computed at a time, and used while they are in the L1 cache
AHEAD = 256  # entries of a matrix between the one in use and the one that is prefetched
_AHEAD_IN_COLUMNS = 1024  # the same for the entries of vectors with columns
_LINE = 64  # bytes


def twin(function: Any) -> Any:
    """Mark a function as one that kernels may call. It is compiled into each of them, for its arguments' types."""
    function.is_twin = True
    return function


def prefetch(array: Any, position: int) -> None:
    """Start to load an entry, which may lie past the array's end. On its own, a core falls behind a matrix's stream."""


def call_foreign(address: int, *arrays: Any) -> None:
    """Call a routine that takes only pointers and returns nothing, as those of BLAS do. Only the CPU has it."""


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Return one of two numbers, without a branch."""
    return chosen if condition else otherwise


def each_column(count: int) -> range:
    """Return `range(count)` for a loop whose turns are independent. They run side by side, in SIMD registers."""
    return range(count)


def accumulate(total: Any, value: Any) -> Any:
    """Add to a sum. Only this addition may be reordered, which lets the compiler vectorise the loop."""
    return total + value


@twin
def prefetch_row(array: Any, row: int, count: int) -> None:
    """`prefetch` for a stream of rows with `count` columns, which has reached `row`."""
    for column in range(0, count, _LINE // array.dtype.itemsize):
        prefetch(array, row * count + _AHEAD_IN_COLUMNS + column)


@twin
def divide(numerator: Any, denominator: Any) -> Any:
    """Divide complex numbers without overflow in between, and without an exception for zero."""
    size = abs(denominator)
    return numerator * complex(denominator.real / size, -denominator.imag / size) / size


@twin
def row_totals(x: Any) -> Any:
    """Mark x for `add_term`. See `RowTotals`."""
    return (x,)


@twin
def add_term(total: Any, x: Any, row: Any, column: Any, value: Any) -> Any:
    """Add one matrix entry's part in its row's result: of the product with x, of `row_totals`, or of the diagonal."""
    if x is None:
        return total + value if row == column else total
    if isinstance(x, tuple):
        term = value * 1.0 if x[0] is None else value * 1.0 * x[0][column]
        return total + complex(value.real, abs(term))
    return total + type(total)(value) * x[column]

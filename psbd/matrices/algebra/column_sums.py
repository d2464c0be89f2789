"""The sums of a CSR matrix's columns, without a transpose.

Atomic additions of floats would depend on their order, and those of integers do not. So each column is added in fixed
point, with 62 bits below its largest entry. Their halves go into two 64-bit sums, which 2³¹ rows cannot overflow.
"""

from functools import cache

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, atomic_max
from psbd.formats import CSR
from psbd.formats.elementwise import cast, magnitudes
from psbd.utils.dtypes import widened

_LEADING_BIT = 1 << 52  # of a double's significand
_HALF = 1 << 31
_UNIT = 2.0**-61  # of the fixed point, as a share of the largest entry's power of two


def sums_of_columns(A: CSR, absolute: bool) -> Array:
    """Return the sums of the entries or their magnitudes, in double precision. Not collective."""
    backend, xp = A.backend, A.backend.xp
    dtype = np.dtype(np.float64) if absolute else widened(A.dtype)
    if not A.nnz:
        return xp.zeros(A.shape[1], dtype)
    values = magnitudes(A.values) if absolute and A.dtype.kind == "c" else cast(A.values, dtype)
    parts = dtype.itemsize // 8  # real and imaginary ones count as columns of their own
    bits, width = values.view(np.int64), parts * A.shape[1]
    exponents, halves, sums = xp.zeros(width, np.int32), xp.zeros(2 * width, np.int64), xp.empty(width)
    _raise_exponents(backend, bits.size, 1, A.columns, bits, parts - 1, exponents)
    _add_halves(backend, bits.size, 1, A.columns, bits, parts - 1, int(absolute), exponents, width, halves)
    _to_doubles(backend, width, 1, exponents, width, halves, _powers(backend), sums)
    return sums.view(dtype)


@cache
def _powers(backend: Backend) -> Array:
    """Return the power of two that each biased exponent stands for."""
    return backend.asarray((np.arange(2048, dtype=np.int64) << 52).view(np.float64))


def _exponent(bits: int) -> int:
    """Subnormal numbers have the scale of the smallest normal one."""
    return max(1, bits >> 52 & 2047)


@RowKernel
def _raise_exponents(k: int, columns: Array, bits: Array, is_complex: int, exponents: Array) -> None:
    column, exponent = (columns[k >> is_complex] << is_complex) + (k & is_complex), _exponent(bits[k])
    if exponent > exponents[column]:  # a stale one is only lower
        atomic_max(exponents, column, exponent)


@RowKernel
def _add_halves(
    k: int, columns: Array, bits: Array, is_complex: int, absolute: int, exponents: Array, width: int, halves: Array
) -> None:
    column, word = (columns[k >> is_complex] << is_complex) + (k & is_complex), bits[k]
    significand = (word & _LEADING_BIT - 1) + (_LEADING_BIT if word >> 52 & 2047 else 0)
    fixed = significand << 9 >> min(62, exponents[column] - _exponent(word))
    sign = -1 if word < 0 and not absolute else 1
    atomic_add(halves, column, sign * (fixed >> 31))
    if fixed & _HALF - 1:
        atomic_add(halves, width + column, sign * (fixed & _HALF - 1))


@RowKernel
def _to_doubles(column: int, exponents: Array, width: int, halves: Array, powers: Array, sums: Array) -> None:
    fixed = float(halves[column]) * _HALF + float(halves[width + column])
    sums[column] = fixed * _UNIT * powers[exponents[column]]

"""Multiples and sums of matrices on one device."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.elementwise import is_finite, read, take
from psbd.formats.lanes import STRETCH, in_stretches, lanes_to_write
from psbd.formats.runs import index_type, lower_bound, run_at
from psbd.formats.scan import offsets_of
from psbd.utils.dtypes import DType

_PIECE = 128  # entries of a long row that one GPU team merges
_NO_COLUMN = 2**31 - 1


def have_one_pattern(A: Format, B: Format) -> bool:
    """Whether two matrices' `values` hold the same entries at the same places. They may have been built apart."""
    if (type(A), A.shape, A.nnz, A.values.size) != (type(B), B.shape, B.nnz, B.values.size):
        return False
    pairs = [(a, b) for a, b in zip(A.pattern(), B.pattern(), strict=True) if a is not b]
    if any(a != b if isinstance(a, int) else (a.size, a.dtype) != (b.size, b.dtype) for a, b in pairs):
        return False
    backend, pairs = A.backend, [(a, b) for a, b in pairs if not isinstance(a, int) and a.size]
    if not (backend.asynchronous and pairs):
        return all(np.array_equal(a, b) for a, b in pairs)
    found = backend.xp.zeros(1, np.int64)
    for a, b in pairs:
        _find_difference(backend, *in_stretches(a.size), a.size, a, b, found)
    return not read(found)[0]


def multiply_values(A: Format, factor: complex, out: Array, overflows: Array) -> None:
    """Store a finite factor times `A.values`. Set `overflows[0]` if a result is not finite."""
    if out.size:
        _multiply(A.backend, out.size, 1, factor, A.values, out, overflows)


def add_values(A: Format, sign: float, B: Format, out: Array, overflows: Array) -> None:
    """The same for `A.values + sign * B.values`."""
    if out.size:
        _add(A.backend, out.size, 1, A.values, sign, B.values, out, overflows)


def may_overflow(A: Format, factor: complex) -> bool:
    """Whether a finite factor takes an entry beyond the largest number of its type."""
    size = A.values.size
    if not size or abs(factor.real) + abs(factor.imag) <= 1:
        return False
    found, largest = A.backend.xp.zeros(1, np.int64), float(np.finfo(A.dtype).max)
    _find_overflow(A.backend, *in_stretches(size), size, factor, A.values, largest, found)
    return bool(read(found)[0])


def merged(A: CSR, sign: float, B: CSR, dtype: DType) -> CSR:
    """Return A + sign B by a merge of their sorted rows. It has an entry wherever either has one."""
    backend, xp, height = A.backend, A.backend.xp, A.shape[0]
    first_pieces, a_offsets, b_offsets = None, A.row_offsets, B.row_offsets
    if backend.asynchronous and max(A.longest_row, B.longest_row) > _PIECE:
        first_pieces, a_offsets, b_offsets = _in_pieces(A, B)
    patterns, count = (a_offsets, A.columns, b_offsets, B.columns), a_offsets.size - 1
    lengths = xp.empty(count, np.int32)
    _count_merged(backend, count, 1, *patterns, lengths)
    offsets = offsets_of(backend, lengths, index_type(A.nnz + B.nnz))
    size = int(offsets[-1])
    columns, values = xp.empty(size, np.int32), xp.empty(size, dtype)
    _merge(backend, count, lanes_to_write(size, count), *patterns, A.values, sign, B.values, offsets, columns, values)
    row_offsets = offsets if first_pieces is None else take(offsets, first_pieces)
    return CSR(backend, (height, A.shape[1]), row_offsets, columns, values)


def _in_pieces(A: CSR, B: CSR) -> tuple[Array, Array, Array]:
    """Cut both matrices' long rows at the same columns. Return each row's first piece, and the pieces' offsets."""
    backend, xp, height = A.backend, A.backend.xp, A.shape[0]
    counts = xp.empty(height, np.int32)
    _count_pieces(backend, height, 1, A.row_offsets, B.row_offsets, counts)
    firsts = offsets_of(backend, counts)
    count = int(firsts[-1])
    cuts = [xp.empty(count + 1, M.row_offsets.dtype) for M in (A, B)]
    _cut(backend, count + 1, 1, height, firsts, A.row_offsets, A.columns, B.row_offsets, B.columns, *cuts)
    return firsts, cuts[0], cuts[1]


@RowKernel
def _find_difference(t: int, size: int, a: Array, b: Array, found: Array) -> None:
    differences = 0
    for k in share(t * STRETCH, min(t * STRETCH + STRETCH, size)):
        differences |= a[k] ^ b[k]
    if differences:
        found[0] = 1


@RowKernel
def _multiply(k: int, factor: Any, a: Array, out: Array, overflows: Array) -> None:
    out[k] = factor * a[k]
    if not is_finite(out[k]):
        overflows[0] = 1


@RowKernel
def _add(k: int, a: Array, sign: float, b: Array, out: Array, overflows: Array) -> None:
    out[k] = a[k] + sign * b[k]
    if not is_finite(out[k]):
        overflows[0] = 1


@RowKernel
def _find_overflow(t: int, size: int, factor: Any, a: Array, largest: float, found: Array) -> None:
    count = 0
    for k in share(t * STRETCH, min(t * STRETCH + STRETCH, size)):
        product = factor * a[k]
        count += 0 if abs(product.real) <= largest and abs(product.imag) <= largest else 1
    if count:
        found[0] = 1


@RowKernel
def _count_pieces(i: int, a_offsets: Array, b_offsets: Array, counts: Array) -> None:
    counts[i] = 1 + max(1, a_offsets[i + 1] - a_offsets[i], b_offsets[i + 1] - b_offsets[i]) // (_PIECE + 1)


@RowKernel
def _cut(
    piece: int,
    height: int,
    firsts: Array,
    a_offsets: Array,
    a_columns: Array,
    b_offsets: Array,
    b_columns: Array,
    a_cuts: Array,
    b_cuts: Array,
) -> None:
    """The longer of the two rows is cut evenly."""
    i = run_at(firsts, height + 1, 0, piece)
    a, b, before = a_offsets[i], b_offsets[i], (piece - firsts[i]) * _PIECE
    if before:
        is_a_longer = a_offsets[i + 1] - a > b_offsets[i + 1] - b
        column = a_columns[a + before] if is_a_longer else b_columns[b + before]
        a, b = lower_bound(a_columns, a, a_offsets[i + 1], column), lower_bound(b_columns, b, b_offsets[i + 1], column)
    a_cuts[piece], b_cuts[piece] = a, b


@RowKernel
def _count_merged(
    i: int, a_offsets: Array, a_columns: Array, b_offsets: Array, b_columns: Array, lengths: Array
) -> None:
    a, a_end, b, b_end, length = a_offsets[i], a_offsets[i + 1], b_offsets[i], b_offsets[i + 1], 0
    while a < a_end and b < b_end:
        of_a, of_b = a_columns[a], b_columns[b]
        a, b, length = a + int(of_a <= of_b), b + int(of_b <= of_a), length + 1
    lengths[i] = length + a_end - a + b_end - b


@RowKernel
def _merge(
    i: int,
    a_offsets: Array,
    a_columns: Array,
    b_offsets: Array,
    b_columns: Array,
    a_values: Array,
    sign: float,
    b_values: Array,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    """Each thread of a team walks both rows, and writes its share of the entries."""
    a, a_end, b, b_end = a_offsets[i], a_offsets[i + 1], b_offsets[i], b_offsets[i + 1]
    reached, of_a, of_b = offsets[i], 0, 0
    for k in share(offsets[i], offsets[i + 1]):
        while reached <= k:
            of_a, of_b = a_columns[a] if a < a_end else _NO_COLUMN, b_columns[b] if b < b_end else _NO_COLUMN
            a, b, reached = a + int(of_a <= of_b), b + int(of_b <= of_a), reached + 1
        value = zero(values)
        if of_a <= of_b:
            value += a_values[a - 1]
        if of_b <= of_a:
            value += sign * b_values[b - 1]
        columns[k], values[k] = min(of_a, of_b), value

"""The transpose of a matrix whose pattern is symmetric, which shares that pattern and needs no sort."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.elementwise import read
from psbd.formats.hdia import HDIA
from psbd.formats.hdia_pieces import HACK
from psbd.formats.runs import STRETCH, lower_bound, round_up, run_at


def transposed(A: Format, conjugate: bool, may_keep_format: bool) -> Format:
    """Return the transpose in CSR. With `may_keep_format`, that of a symmetric pattern is in A's format instead."""
    by_diagonals = isinstance(A, HDIA) and may_keep_format
    if by_diagonals and (values := _mirrored(A, conjugate)) is not None:
        return A.with_values(values)
    csr = A.as_csr()
    if not by_diagonals and (values := _mirrored(csr, conjugate)) is not None:
        return A.with_values_of(csr.with_values(values)) if may_keep_format else csr.with_values(values)
    return csr.transposed(conjugate)


def _mirrored(A: Format, conjugate: bool) -> Array:
    """Return the transpose's values on A's own pattern, in HDIA or CSR, or None as soon as an entry has no image."""
    backend, height = A.backend, A.shape[0]
    if height != A.shape[1] or not A.nnz:
        return None
    out, is_lacking = backend.xp.empty(A.values.size, A.dtype), backend.xp.zeros(1, np.int64)
    arguments = int(conjugate), *A.pattern(), A.values, out, is_lacking
    if isinstance(A, CSR):
        _mirror_entries(backend, -(-A.nnz // STRETCH), 32, height, *arguments)
    else:
        _mirror_diagonals(backend, round_up(height, HACK), 1, *arguments)
    return None if read(is_lacking)[0] else out


@RowKernel
def _mirror_entries(
    t: int, height: int, conjugate: int, offsets: Array, columns: Array, values: Array, out: Array, is_lacking: Array
) -> None:
    if is_lacking[0]:
        return
    i = 0
    for k in share(t * STRETCH, min(t * STRETCH + STRETCH, offsets[height])):
        i = run_at(offsets, height, i, k)
        begin, end = offsets[columns[k]], offsets[columns[k] + 1]
        image = end - 1 - (k - offsets[i])  # where it is in a stencil
        if image < begin or columns[image] != i:
            image = lower_bound(columns, begin, end, i)
        if image < end and columns[image] == i:
            out[k] = values[image].conjugate() if conjugate else values[image]
        else:
            is_lacking[0] = 1


@RowKernel
def _mirror_diagonals(
    i: int, conjugate: int, hack_offsets: Array, pieces: Array, values: Array, out: Array, is_lacking: Array
) -> None:
    if is_lacking[0]:
        return
    first, lane = hack_offsets[i // HACK], i & HACK - 1
    for piece in range(first, hack_offsets[i // HACK + 1]):
        value = zero(values)
        if pieces[2 * piece + 1] >> lane & 1:
            diagonal = pieces[2 * piece]
            j = i + diagonal
            begin, end = hack_offsets[j // HACK], hack_offsets[j // HACK + 1]
            image = max(begin, end - 1 - (piece - first))  # where it is in a stencil
            while image > begin and pieces[2 * image] > -diagonal:
                image -= 1
            while image < end and pieces[2 * image] < -diagonal:
                image += 1
            if image < end and pieces[2 * image] == -diagonal and pieces[2 * image + 1] >> (j & HACK - 1) & 1:
                value = values[HACK * image + (j & HACK - 1)]
            else:
                is_lacking[0] = 1
        out[HACK * piece + lane] = value.conjugate() if conjugate else value

"""Copies, multiples and sums of distributed matrices, which share the pattern and the halo where they can.

All is collective.
"""

import cmath

import numpy as np

from psbd.formats import sums
from psbd.formats.elementwise import cast, read
from psbd.matrices.algebra.rows import outside
from psbd.matrices.assembly import GhostBlock, Triplets, converted, stored_beside
from psbd.matrices.blocks import Blocks
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError


def copied(A: Blocks, format: str, dtype: DType) -> Blocks:
    """Return a copy in a format that has been checked."""
    comm = A.ctx.comm
    with comm.collective_errors():
        checks.require_holding(A.dtype, dtype, "the values")
        if format == A.format or (A.format == "auto" and not A.defers_format and A.held.name == format):
            diag, offdiag = (block.with_values(cast(block.values, dtype, copy=True)) for block in A.parts)
            B = A.with_blocks(diag, offdiag, format)
            if not np.can_cast(A.dtype, dtype):
                B.require_all_finite()
            return B
        owned, ghost = (block.to_csr(dtype) for block in (A.held, A.offdiag))
    diag = converted(owned, format, comm)
    with comm.collective_errors():
        B = A.with_blocks(diag, stored_beside(ghost, diag), format)
        B.require_all_finite()
        return B


def multiple(A: Blocks, factor: complex) -> Blocks:
    xp, dtype = A.backend.xp, np.result_type(factor, A.dtype)
    with A.ctx.comm.collective_errors():
        if not cmath.isfinite(factor):
            raise InputError(f"a matrix's factor is {factor}: NaN and infinity are not allowed")
        B, overflows = _unfilled(A, dtype), xp.zeros(1, np.int64)
        for block, result in zip(A.parts, B.parts, strict=True):
            sums.multiply_values(block, factor, result.values, overflows)
        if abs(factor.real) + abs(factor.imag) > 1 and read(overflows)[0]:
            B.require_all_finite()
        return B


def summed(A: Blocks, sign: float, B: Blocks) -> Blocks:
    """Return A + sign B, for matrices that are divided alike."""
    backend, comm, dtype = A.backend, A.ctx.comm, np.promote_types(A.dtype, B.dtype)
    with comm.collective_errors():
        is_alike = (
            A.held.nnz == B.held.nnz and _have_one_halo(A, B) and all(map(sums.have_one_pattern, A.parts, B.parts))
        )
    if comm.sum(not is_alike):
        with comm.collective_errors(), np.errstate(all="ignore"):
            owned = sums.merged(A.held.as_csr(), sign, B.held.as_csr(), dtype)
            parts = [_outside(M, factor, dtype) for M, factor in ((A, 1.0), (B, sign)) if M.offdiag.nnz]
            others = Triplets.joined(backend, parts, dtype)
        return GhostBlock.of(others, A.row_desc, A.col_desc).completed(owned, A.row_desc, "auto", may_defer=True)
    with comm.collective_errors():
        C, overflows = _unfilled(A, dtype), backend.xp.zeros(1, np.int64)
        for left, right, result in zip(A.parts, B.parts, C.parts, strict=True):
            sums.add_values(left, sign, right, result.values, overflows)
        if read(overflows)[0]:
            C.require_all_finite()
        return C


def _unfilled(A: Blocks, dtype: DType) -> Blocks:
    diag, offdiag = (block.with_values(A.backend.xp.empty(block.values.size, dtype)) for block in A.parts)
    return A.with_blocks(diag, offdiag, A.format)


def _have_one_halo(A: Blocks, B: Blocks) -> bool:
    """Whether the rows and the columns of this rank's ghost blocks stand for the same ones."""
    if A.halo is not B.halo and not np.array_equal(A.halo.indices, B.halo.indices):
        return False
    to_host = A.backend.to_host
    return A.boundary_rows is B.boundary_rows or np.array_equal(to_host(A.boundary_rows), to_host(B.boundary_rows))


def _outside(A: Blocks, factor: float, dtype: DType) -> Triplets:
    entries = outside(A)
    return entries._replace(values=factor * cast(entries.values, dtype))

"""Sums along a matrix's rows and columns, and the norms that follow from them. All are collective."""

import math

import numpy as np

from psbd.backend import Array
from psbd.formats import CSR
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.vector import Vector


def row_totals(A: Blocks, x: Array = None) -> Array:
    """Return the `RowTotals` of this rank's rows. x holds a rank's own entries; without it, nothing is sent."""
    ghosts = None if x is None or A.ctx.size == 1 else A.halo.begin_fetch(x).end()
    totals = A.diag.row_totals(x)
    if A.offdiag.nnz:
        with np.errstate(over="ignore", invalid="ignore"):
            totals[A.boundary_rows] += A.offdiag.row_totals(ghosts)
    return totals


def row_sums(A: Blocks, absolute: bool) -> Vector:
    with A.ctx.comm.collective_errors():
        if absolute or A.dtype.kind != "c":
            return Vector((row_totals(A).imag if absolute else row_totals(A).real).copy(), A.row_desc)
        csr = _widened(A, absolute)
        return Vector(csr @ A.backend.xp.ones(csr.shape[1]), A.row_desc)


def column_sums(A: Blocks, absolute: bool) -> Vector:
    with A.ctx.comm.collective_errors():
        sums = _widened(A, absolute).apply(A.backend.xp.ones(A.shape[0]), transpose="T")
    own = Vector(sums[: A.shape[1]], A.col_desc)
    A.halo.accumulate(sums[A.shape[1] :], own)
    return own


def norm(A: Blocks, order: float | str) -> float:
    if order == "fro":
        return math.hypot(*(reductions.norm(A.ctx, block.values, 2) for block in (A.diag, A.offdiag)))
    if order not in (1, math.inf):
        raise InputError(f"the order of a matrix's norm must be 1, math.inf or 'fro', not {order!r}")
    return (column_sums if order == 1 else row_sums)(A, absolute=True).norm(math.inf)


def _widened(A: Blocks, absolute: bool) -> CSR:
    csr = DistributedCSR.of(A).csr
    values = reductions.magnitudes(csr.values) if absolute else csr.values.astype(widened(csr.dtype), copy=False)
    return csr.with_values(values)

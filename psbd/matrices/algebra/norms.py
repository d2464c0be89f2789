"""Sums along a matrix's rows and columns, and the norms that follow from them. All are collective."""

import math

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.matrices.algebra.column_sums import sums_of_columns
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
        _add_to_row(A.backend, A.boundary_rows.size, 1, A.boundary_rows, A.offdiag.row_totals(ghosts), totals)
    return totals


def row_sums(A: Blocks, absolute: bool) -> Vector:
    with A.ctx.comm.collective_errors():
        if absolute or A.dtype.kind != "c":
            return Vector((row_totals(A).imag if absolute else row_totals(A).real).copy(), A.row_desc)
        csr = DistributedCSR.of(A).csr.astype(widened(A.dtype))
        return Vector(csr @ A.backend.xp.ones(csr.shape[1]), A.row_desc)


def column_sums(A: Blocks, absolute: bool) -> Vector:
    with A.ctx.comm.collective_errors():
        own, ghosts = (sums_of_columns(block.as_csr(), absolute) for block in (A.held, A.offdiag))
    sums = Vector(own, A.col_desc)
    if A.ctx.size > 1:
        A.halo.accumulate(ghosts, sums)
    return sums


def row_lengths(A: Blocks) -> NDArray[np.int64]:
    """Return how many entries each of this rank's rows has, on the host. Not collective."""
    owned, ghost = (np.diff(A.backend.to_host(block.as_csr().row_offsets)) for block in (A.held, A.offdiag))
    lengths = owned.astype(np.int64)
    lengths[A.backend.to_host(A.boundary_rows)] += ghost
    return lengths


def norm(A: Blocks, order: float | str) -> float:
    with A.ctx.comm.collective_errors():
        if np.ndim(order) or order not in (1, math.inf, "fro"):
            raise InputError(f"the order of a matrix's norm must be 1, math.inf or 'fro', not {order!r}")
    if A.ctx.comm.same(order, "the order of a matrix's norm") == "fro":
        return math.hypot(*(reductions.norm(A.ctx, block.values, 2) for block in (A.diag, A.offdiag)))
    return (column_sums if order == 1 else row_sums)(A, absolute=True).norm(math.inf)


@RowKernel
def _add_to_row(k: int, rows: Array, terms: Array, totals: Array) -> None:
    totals[rows[k]] += terms[k]

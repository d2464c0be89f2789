"""A hierarchy's matrices, in the format and the precision that its cycle works in."""

import numpy as np

from psbd import formats
from psbd.algebra.strips import Strip
from psbd.backend import DType
from psbd.blocks import Blocks
from psbd.formats import CSR, Format
from psbd.formats.runs import lanes_for

_WORTH_CONVERTING = 5_000_000  # entries. Below that, a GPU's product is soonest done with several threads to a row


def stored(A: Strip, dtype: DType, is_often_used: bool = False) -> Blocks:
    """Return a strip as blocks, which may share its arrays. Collective."""
    backend, halo = A.ctx.backend, A.columns.halo()
    owned, (rows, ghosts, values) = A.with_values(A.csr.values.astype(dtype, copy=False)).parted()
    boundary, counts = np.unique(backend.to_host(rows), return_counts=True)
    offsets = backend.asarray(np.r_[0, counts.cumsum()].astype(np.int32))
    ghost = CSR(backend, (boundary.size, halo.indices.size), offsets, ghosts, values)
    return Blocks(_converted(owned, is_often_used), ghost, boundary, A.row_desc, halo, "auto")


def blank(A: Blocks, dtype: DType) -> Blocks:
    """Return a matrix of zeros that shares another's pattern and halo. Not collective."""
    boundary = A.backend.to_host(A.boundary_rows)
    return Blocks(A.owned.blank(dtype), A.ghost.blank(dtype), boundary, A.row_desc, A.halo, A.format)


def store(A: Strip, target: Blocks) -> None:
    """Write a strip's values into blocks with its pattern. Not collective."""
    owned, (_, _, values) = A.parted()
    target.owned.fill(owned)
    if values.size:
        target.ghost.fill(target.ghost.to_csr().with_values(values))


def _converted(csr: CSR, is_often_used: bool) -> Format:
    """A transfer is multiplied once a cycle, which does not repay a conversion. Nor does anything on the CPU."""
    if not csr.backend.asynchronous:
        return csr
    if csr.longest_row > lanes_for(csr.nnz, csr.shape[0]) * (256 + csr.nnz // 50_000):
        return formats.build(csr, "csr-adaptive")
    return formats.build(csr, "auto") if is_often_used and csr.nnz >= _WORTH_CONVERTING else csr

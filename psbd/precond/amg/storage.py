"""A hierarchy's matrices, in the format and the precision that its cycle works in."""

from psbd import formats
from psbd.backend import Array
from psbd.formats import CSR, Format
from psbd.formats.runs import lanes_for
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks
from psbd.utils.dtypes import DType

_WORTH_CONVERTING = 25_000_000  # entries. With fewer, a GPU takes longer to convert than many cycles gain


def to_storage(A: DistributedCSR, dtype: DType, target: Blocks | None, is_often_used: bool = False) -> Blocks:
    """Return a matrix as blocks: in `target`, which has its pattern, or in new ones that may share its arrays.

    Collective.
    """
    if target:
        for block, part in zip((target.diag, target.offdiag), A.parted(), strict=False):
            block.fill(part)
        return target
    owned, ghost, rows = A.with_values(A.csr.values.astype(dtype, copy=False)).parted()
    boundary = A.ctx.backend.to_host(rows)
    return Blocks(_converted(owned, is_often_used), ghost, boundary, A.row_desc, A.columns.halo(), "auto")


def blank(A: Blocks, dtype: DType) -> Blocks:
    """Return a matrix of zeros that shares another's pattern and halo. Not collective."""
    boundary = A.backend.to_host(A.boundary_rows)
    return Blocks(A.diag.blank(dtype), A.offdiag.blank(dtype), boundary, A.row_desc, A.halo, A.format)


def vector_to_storage(vector: Array, dtype: DType, target: Array) -> Array:
    if target is None:
        return vector.astype(dtype)
    target[:] = vector
    return target


def _converted(csr: CSR, is_often_used: bool) -> Format:
    """A transfer is multiplied once a cycle, which does not repay a conversion. Nor does anything on the CPU."""
    if not csr.backend.asynchronous:
        return csr
    if csr.longest_row > lanes_for(csr.nnz, csr.shape[0]) * (256 + csr.nnz // 50_000):
        return formats.build(csr, "csr-adaptive")
    return formats.build(csr, "auto") if is_often_used and csr.nnz >= _WORTH_CONVERTING else csr

"""The product of distributed matrices, for any values on the same patterns. All is collective."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats import CSR
from psbd.formats.elementwise import assign
from psbd.formats.runs import index_type
from psbd.formats.spgemm import LooseRows, SparseProduct, estimated_entries
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.rows import fetch
from psbd.matrices.columns import Columns
from psbd.vectors.descriptor import Descriptor


class LooseProduct(NamedTuple):
    """A product that has yet to be packed, which takes memory. So free its factors first."""

    rows: LooseRows
    row_desc: Descriptor
    columns: Columns

    def packed(self) -> DistributedCSR:
        """Not collective."""
        return DistributedCSR(self.rows.packed(), self.row_desc, self.columns)


class SpGEMM:
    """The distributed `SparseProduct`. A rank fetches the rows of B for its ghost columns of A, and multiplies.

    A later call takes matrices with the patterns of the first. `width` is for B's global columns, and no run may lie on
    two ranks.
    """

    def __init__(self, sort: bool = True, width: int = 1) -> None:
        self._product = SparseProduct(sort, width)
        self._columns: Columns | None = None  # of B, with those of its fetched rows

    def __call__(self, A: DistributedCSR, B: DistributedCSR) -> DistributedCSR:
        return self.loose(A, B).packed()

    def loose(self, A: DistributedCSR, B: DistributedCSR | LooseProduct) -> LooseProduct:
        if A.ctx.size == 1:
            return LooseProduct(self._product(A.csr, B[0]), A.row_desc, B.columns)
        right, columns = self._with_fetched(A, B.packed() if isinstance(B, LooseProduct) else B)
        return LooseProduct(self._product(A.csr, right), A.row_desc, columns)

    def estimate(self, A: DistributedCSR, B: DistributedCSR) -> int:
        """Return about how many entries A B has on all ranks."""
        return A.ctx.comm.sum(round(estimated_entries(A.csr, self._with_fetched(A, B)[0] if A.ctx.size > 1 else B.csr)))

    def _with_fetched(self, A: DistributedCSR, B: DistributedCSR) -> tuple[CSR, Columns]:
        offsets, indices, values = fetch(B, A.columns.halo())
        columns = self._columns = self._columns or Columns.holding(B.columns.desc, indices, B.columns.ghosts)
        return _stacked(B, offsets, columns.to_local(indices), values, columns), columns


def _stacked(B: DistributedCSR, offsets: Array, below: Array, values: Array, columns: Columns) -> CSR:
    """Return B's own rows above some others. Among the new `columns`, further ghosts stand between B's."""
    own, backend, xp = B.csr, B.ctx.backend, B.ctx.backend.xp
    height, size = own.shape[0] + offsets.size - 1, own.nnz + below.size
    arrays = xp.empty(height + 1, index_type(size)), xp.empty(size, np.int32), xp.empty(size, own.dtype)
    C = CSR(backend, (height, columns.size), *arrays)
    ghosts = columns.to_local(backend.asarray(B.columns.ghosts))
    _renumber(backend, own.nnz, 1, own.columns, columns.desc.local_size, ghosts, C.columns)
    assign(C.row_offsets[: own.shape[0]], own.row_offsets[:-1])
    assign(C.row_offsets[own.shape[0] :], offsets.astype(np.int64) + own.nnz)
    assign(C.columns[own.nnz :], below)
    assign(C.values[: own.nnz], own.values)
    assign(C.values[own.nnz :], values)
    return C


@RowKernel
def _renumber(k: int, columns: Array, width: int, ghosts: Array, out: Array) -> None:
    out[k] = columns[k] if columns[k] < width else ghosts[columns[k] - width]

"""The product of distributed matrices, for any values on the same patterns. All is collective."""

from typing import NamedTuple

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats import CSR
from psbd.formats.loose import LooseRows
from psbd.formats.runs import lanes_for
from psbd.formats.spgemm import SparseProduct, estimated_entries
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.rows import GlobalRows, send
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

    def loose(self, A: DistributedCSR, B: DistributedCSR | LooseProduct, spare_rows: int = 0) -> LooseProduct:
        """Return A B, with room for `spare_rows` that a next product fetches. A loose B is used up."""
        right, columns = self._with_fetched(A, B)
        return LooseProduct(self._product(A.csr, right, spare_rows), A.row_desc, columns)

    def estimate(self, A: DistributedCSR, B: DistributedCSR) -> int:
        """Return about how many entries A B has on all ranks."""
        return A.ctx.comm.sum(round(estimated_entries(A.csr, self._with_fetched(A, B)[0])))

    def _with_fetched(self, A: DistributedCSR, B: DistributedCSR | LooseProduct) -> tuple[CSR | LooseRows, Columns]:
        """Return B's own rows above the fetched ones, and their columns. New ghosts stand between B's own."""
        if A.ctx.size == 1:
            return B[0], B.columns
        backend, plan = A.ctx.backend, A.columns.halo().plan
        own = B.rows if isinstance(B, LooseProduct) else LooseRows.of(B.csr)
        wanted = own.taken(plan.send_positions)
        outgoing = GlobalRows(wanted.row_offsets, B.columns.to_global(wanted.columns), wanted.values)
        offsets, indices, values = send(plan.transport, outgoing, plan.sent, plan.received)
        columns = self._columns = self._columns or Columns.holding(B.columns.desc, indices, B.columns.ghosts)
        fetched = CSR(backend, (plan.ghost_count, columns.size), offsets, columns.to_local(indices), values)
        both = own.above(fetched, may_share=isinstance(B, LooseProduct))
        if columns.size > B.columns.size:
            ghosts, lanes = columns.to_local(backend.asarray(B.columns.ghosts)), lanes_for(own.nnz, own.shape[0])
            _renumber(backend, own.shape[0], lanes, both.bounds, columns.desc.local_size, ghosts, both.columns)
        return both, columns


@RowKernel
def _renumber(i: int, bounds: Array, width: int, ghosts: Array, columns: Array) -> None:
    for k in share(bounds[2 * i], bounds[2 * i + 1]):
        if columns[k] >= width:
            columns[k] = ghosts[columns[k] - width]

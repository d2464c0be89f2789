"""The product of distributed matrices, for any values on the same patterns. All is collective."""

from psbd.formats import CSR
from psbd.formats.runs import narrowed
from psbd.formats.spgemm import estimated_entries, multiply, multiply_again
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.rows import fetch
from psbd.matrices.columns import Columns


class SpGEMM:
    """The distributed sparse product. A rank fetches the rows of B for its ghost columns of A, and multiplies.

    A later call takes matrices with the patterns of the first, and only computes values. Rows are sorted with `sort`.
    `width` is as in `multiply`, for B's global columns, and no run may lie on two ranks.
    """

    def __init__(self, sort: bool = True, width: int = 1) -> None:
        self._sort, self._width = sort, width
        self._columns: Columns | None = None
        self._estimated: tuple[CSR, Columns] | None = None
        self._pattern: CSR | None = None

    def estimate(self, A: DistributedCSR, B: DistributedCSR) -> int:
        """Return about how many entries the product has on all ranks. The next call must be for the same matrices."""
        self._estimated = self._stacked(A, B)
        return A.ctx.comm.sum(round(estimated_entries(A.csr, self._estimated[0])))

    def __call__(self, A: DistributedCSR, B: DistributedCSR) -> DistributedCSR:
        (right, columns), self._estimated = self._estimated or self._stacked(A, B), None
        if self._pattern is not None:
            return DistributedCSR(multiply_again(A.csr, right, self._pattern, self._width), A.row_desc, columns)
        result = DistributedCSR(multiply(A.csr, right, self._sort, self._width), A.row_desc, columns)
        self._pattern = result.pattern().csr
        return result

    def _stacked(self, A: DistributedCSR, B: DistributedCSR) -> tuple[CSR, Columns]:
        """Return B's own rows above the fetched ones, and their columns."""
        if A.ctx.size == 1:
            return B.csr, B.columns
        own, xp, fetched = B.csr, A.ctx.backend.xp, fetch(B, A.columns.halo())
        columns = self._columns = self._columns or Columns.holding(B.columns.desc, fetched.columns, B.columns.ghosts)
        pairs = (
            (own.row_offsets[:-1], narrowed(fetched.offsets + own.nnz, own.nnz + fetched.columns.size)),
            (own.columns, columns.to_local(fetched.columns)),
            (own.values, fetched.values),
        )
        stacked = CSR(own.backend, (A.columns.size, columns.size), *map(xp.concatenate, pairs))
        if columns.size > B.columns.size:  # new ghosts stand between the old ones
            moved = xp.flatnonzero(own.columns >= columns.desc.local_size)
            stacked.columns[moved] = columns.to_local(B.columns.to_global(own.columns[moved]))
        return stacked, columns

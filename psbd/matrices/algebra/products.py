"""The transpose of a distributed matrix, and the product of two. Entries stay on the devices. All is collective."""

import numpy as np

from psbd.backend import Array, Phase
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats import CSR
from psbd.formats.runs import narrowed, run_of_each
from psbd.formats.spgemm import estimated_entries, multiply, multiply_again
from psbd.matrices.algebra.distributed_csr import DistributedCSR, beside
from psbd.matrices.algebra.rows import GlobalRows, fetch, send
from psbd.matrices.assembly import Triplets, blocks_of, checked_format
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns


def transposed(A: Blocks, conjugate: bool, format: str) -> Blocks:
    format = checked_format(format, A.ctx)
    with A.backend.phase(Phase.ASSEMBLY), A.ctx.comm.guard():
        own = DistributedCSR.of(A)
        return _blocks(Transposition(own)(own.csr.values, conjugate), format)


def product(A: Blocks, B: Blocks, format: str) -> Blocks:
    format = checked_format(format, A.ctx)
    with A.backend.phase(Phase.ASSEMBLY), A.ctx.comm.guard():
        right = DistributedCSR.of(B)
        result = SpGEMM()(right if A is B else DistributedCSR.of(A), right)
        del right
        return _blocks(result, format)


class Transposition:
    """Each rank transposes its rows. The rows that were ghost columns then go to their owners."""

    def __init__(self, A: DistributedCSR) -> None:
        backend, xp, desc = A.ctx.backend, A.ctx.backend.xp, A.columns.desc
        self._link, self._leaving, places = A.ctx.link, None, A.csr.transposed_places()
        if A.ctx.size == 1:
            self._places = DistributedCSR(places, desc, Columns.holding(A.row_desc, None))
            return
        width, plan = desc.local_size, A.columns.halo().plan
        split, total = int(places.row_offsets[width]), places.nnz
        self._leaving, starts = places.values[split:].copy(), places.row_offsets[width:].astype(np.int64) - split
        self._sent = np.diff(backend.to_host(starts)[np.r_[0, plan.received.cumsum()]])
        self._received = A.ctx.comm.alltoall(self._sent)
        outgoing = GlobalRows(starts, A.row_desc.map.to_global(places.columns[split:]), A.csr.values[self._leaving])
        offsets, indices, _ = send(self._link, outgoing, plan.received, plan.sent)

        # Values will stand as this rank's, followed by those that arrive.
        columns, height = Columns.holding(A.row_desc, indices), A.row_desc.local_size
        rows, sources = plan.send_positions[run_of_each(backend, offsets)], total + xp.arange(indices.size)
        ghost = CSR.from_triplets(
            backend, (width, columns.ghosts.size), rows, columns.to_local(indices) - height, sources
        )
        arrays = places.columns[:split], narrowed(places.values[:split], total + indices.size)
        owned = CSR(backend, (width, height), places.row_offsets[: width + 1], *arrays)
        self._places = DistributedCSR(beside(owned, ghost, xp.arange(width)), desc, columns)

    def __call__(self, values: Array, conjugate: bool = True) -> DistributedCSR:
        """Return the transpose of the matrix with these values."""
        xp = self._link.backend.xp
        if self._leaving is not None:
            values = xp.concatenate((values, self._link.alltoallv(values[self._leaving], self._sent, self._received)))
        result = xp.empty(self._places.csr.nnz, values.dtype)
        _take(self._link.backend, result.size, 1, values, self._places.csr.values, int(conjugate), result)
        return self._places.with_values(result)


@RowKernel
def _take(k: int, values: Array, places: Array, is_adjoint: int, out: Array) -> None:
    out[k] = values[places[k]].conjugate() if is_adjoint else values[places[k]]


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


def _blocks(A: DistributedCSR, format: str) -> Blocks:
    owned, ghost, rows = A.parted()
    indices = A.ctx.backend.asarray(A.columns.ghosts)[ghost.columns]
    outside = Triplets(rows[run_of_each(A.ctx.backend, ghost.row_offsets)], indices, ghost.values)
    return blocks_of(owned, outside, A.row_desc, A.columns.desc, format)

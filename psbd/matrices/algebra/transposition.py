"""The transpose of a distributed matrix, for any values on one pattern. All is collective."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats import CSR
from psbd.formats.runs import narrowed, run_of_each
from psbd.matrices.algebra.distributed_csr import DistributedCSR, beside
from psbd.matrices.algebra.rows import GlobalRows, send
from psbd.matrices.columns import Columns


class Transposition:
    """Each rank transposes its rows. The rows that were ghost columns then go to their owners.

    `alike` are any columns on A's row descriptor. A single rank shares them, and so their halo, with the result.
    """

    def __init__(self, A: DistributedCSR, alike: Columns | None = None) -> None:
        backend, xp, desc = A.ctx.backend, A.ctx.backend.xp, A.columns.desc
        self._link, self._leaving, places = A.ctx.link, None, A.csr.transposed_places()
        if A.ctx.size == 1:
            self._places = DistributedCSR(places, desc, alike or Columns.holding(A.row_desc, None))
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

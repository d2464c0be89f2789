"""A rank's rows as a whole, and the rows of other ranks."""

from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.formats.runs import run_of_each
from psbd.formats.scan import offsets_of
from psbd.halo import Transport
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.assembly import Triplets
from psbd.matrices.blocks import Blocks
from psbd.utils import checks
from psbd.vectors.ghosts import Halo
from psbd.vectors.index_maps import Indices


class GlobalRows(NamedTuple):
    """Compressed rows on the device, with global columns in any order."""

    offsets: Array
    columns: Array
    values: Array


def entries(A: Blocks) -> Triplets:
    """Return a copy of this rank's entries with global indices, on the device. Not collective."""
    parts = []
    for block in (A.diag, A.offdiag):
        rows, columns, places = A.layout(block)
        parts.append(Triplets(A.row_desc.map.to_global(rows), A.columns.to_global(columns), block.values[places]))
    return Triplets.joined(A.backend, parts, A.dtype)


def fetch(A: DistributedCSR, halo: Halo) -> GlobalRows:
    """Return the rows that are a halo's ghosts, in the order of its plan. Collective."""
    plan, own = halo.plan, A.csr
    with A.ctx.comm.collective_errors():
        offsets, taken = own.places_of_rows(plan.send_positions)
        outgoing = GlobalRows(offsets, A.columns.to_global(own.columns[taken]), own.values[taken])
    return send(plan.transport, outgoing, plan.sent, plan.received)


def send(transport: Transport, rows: GlobalRows, sent: Indices, received: Indices) -> GlobalRows:
    """Send consecutive runs of rows to the ranks in turn, and return those received, in rank order. Collective."""
    backend = transport.backend
    offsets = offsets_of(backend, transport.alltoallv(rows.offsets[1:] - rows.offsets[:-1], sent, received))

    def entries_by_rank(offsets: Array, counts: Indices) -> Indices:
        return np.diff(backend.to_host(offsets[backend.asarray(np.r_[0, counts.cumsum()])]))

    counts = entries_by_rank(rows.offsets, sent), entries_by_rank(offsets, received)
    return GlobalRows(offsets, transport.alltoallv(rows.columns, *counts), transport.alltoallv(rows.values, *counts))


def wanted_rows(A: Blocks, indices: Any) -> Any:
    """Return any global rows as a SciPy CSR array. Collective."""
    with A.ctx.comm.collective_errors():
        indices = checks.index_list(indices, A.row_desc.size, "row index")
        own = DistributedCSR.of(A)
    halo = Halo(A.row_desc, indices)
    offsets, columns, values = fetch(own, halo)
    arrived = to_scipy(A, Triplets(run_of_each(A.backend, offsets), columns, values), indices.size)
    return arrived[A.backend.to_host(halo.places)]


def to_scipy(A: Blocks, triplets: Triplets, height: int) -> Any:
    """Return entries with A's global columns as a SciPy CSR array. Stored zeros are kept."""
    import scipy.sparse  # slow to import, and a solve does not need it

    rows, columns, values = map(A.backend.to_host, triplets)
    return scipy.sparse.csr_array((values, (rows, columns)), (height, A.col_desc.size))

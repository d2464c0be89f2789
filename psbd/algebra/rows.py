"""A rank's rows as a whole, and the rows of other ranks."""

from typing import Any, NamedTuple

import numpy as np

from psbd import checks
from psbd.assembly import Triplets
from psbd.backend import Array
from psbd.blocks import Blocks
from psbd.errors import InputError
from psbd.formats import CSR, Format
from psbd.formats.runs import offsets_of, run_of_each, runs_and_places
from psbd.ghosts import Halo
from psbd.halo import Transport
from psbd.index_maps import Indices


class GlobalRows(NamedTuple):
    """Compressed rows on the device, with global columns in any order."""

    offsets: Array
    columns: Array
    values: Array


def entries(A: Blocks) -> Triplets:
    """Return a copy of this rank's entries with global indices, on the device. Not collective."""
    parts = []
    for block in (A.owned, A.ghost):
        rows, columns, places = A.layout(block)
        parts.append(Triplets(A.row_desc.map.to_global(rows), A.global_columns(columns), block.values[places]))
    return Triplets.joined(A.backend, parts, A.dtype)


def merged(A: Blocks) -> CSR:
    """Return both blocks as one matrix, with the ghost columns last. It may share A's memory. Not collective."""
    backend, xp = A.backend, A.backend.xp
    owned, ghost = _as_csr(A.owned), _as_csr(A.ghost)
    if not ghost.nnz:
        return owned
    shape = A.shape[0], checked_width(A.shape[1] + ghost.shape[1])
    extra = xp.zeros(shape[0], np.int64)
    extra[A.boundary_rows] = ghost.row_lengths
    offsets = owned.row_offsets + offsets_of(backend, extra)
    is_ghost = xp.zeros(owned.nnz + ghost.nnz, bool)
    is_ghost[owned.row_offsets[A.boundary_rows + 1][ghost.layout()[0]] + xp.arange(ghost.nnz)] = True
    columns, values = xp.empty(is_ghost.size, np.int32), xp.empty(is_ghost.size, A.dtype)
    for block, mask, first in ((owned, ~is_ghost, 0), (ghost, is_ghost, A.shape[1])):
        columns[mask], values[mask] = block.columns + first, block.values
    return CSR(backend, shape, offsets, columns, values)


def checked_width(columns: int) -> int:
    if columns > checks.LOCAL_LIMIT:
        raise InputError(f"a rank would have {columns:,} columns with its ghosts, above {checks.LOCAL_LIMIT:,}")
    return columns


def fetch(A: Blocks, own: CSR, halo: Halo) -> GlobalRows:
    """Return the rows that are a halo's ghosts, in the order of its plan. `own` is `merged(A)`. Collective."""
    plan, backend = halo.plan, A.backend
    with A.ctx.comm.agreement():
        offsets = offsets_of(backend, own.row_lengths[plan.send_positions])
        row, slot = runs_and_places(backend, offsets)
        taken = own.row_offsets[plan.send_positions][row] + slot
        outgoing = GlobalRows(offsets, A.global_columns(own.columns[taken]), own.values[taken])
    return send(plan.transport, outgoing, plan.sent, plan.received)


def send(transport: Transport, rows: GlobalRows, sent: Indices, received: Indices) -> GlobalRows:
    """Send consecutive runs of rows to the ranks in turn, and return those received, in rank order. Collective."""
    backend = transport.backend
    offsets = offsets_of(backend, transport.swap(rows.offsets[1:] - rows.offsets[:-1], sent, received))

    def entries_by_rank(offsets: Array, counts: Indices) -> Indices:
        return np.diff(backend.to_host(offsets[backend.asarray(np.r_[0, counts.cumsum()])]))

    counts = entries_by_rank(rows.offsets, sent), entries_by_rank(offsets, received)
    return GlobalRows(offsets, transport.swap(rows.columns, *counts), transport.swap(rows.values, *counts))


def wanted_rows(A: Blocks, indices: Any) -> Any:
    """Return any global rows as a SciPy CSR array. Collective."""
    with A.ctx.comm.agreement():
        indices = checks.index_list(indices, A.row_desc.size, "row index")
        own = merged(A)
    halo = Halo(A.row_desc, indices)
    offsets, columns, values = fetch(A, own, halo)
    arrived = to_scipy(A, Triplets(run_of_each(A.backend, offsets), columns, values), indices.size)
    return arrived[A.backend.to_host(halo.places)]


def to_scipy(A: Blocks, triplets: Triplets, height: int) -> Any:
    """Return entries with A's global columns as a SciPy CSR array. Stored zeros are kept."""
    import scipy.sparse  # slow to import, and a solve does not need it

    rows, columns, values = map(A.backend.to_host, triplets)
    return scipy.sparse.csr_array((values, (rows, columns)), (height, A.col_desc.size))


def _as_csr(block: Format) -> CSR:
    return block if isinstance(block, CSR) else block.to_csr()

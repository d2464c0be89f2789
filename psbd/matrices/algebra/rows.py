"""A rank's rows as a whole, and the rows of other ranks."""

from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, cpu_backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.elementwise import put, take
from psbd.formats.runs import index_type, lanes_for, lower_bound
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
    rows, columns, values = A.held.triplets()
    parts = [Triplets(A.row_desc.map.to_global(rows), A.col_desc.map.to_global(columns), values)]
    if A.offdiag.nnz:
        rows, columns, values = outside(A)
        parts.append(Triplets(A.row_desc.map.to_global(rows), columns, values))
    return Triplets.joined(A.backend, parts, A.dtype)


def outside(A: Blocks) -> Triplets:
    """Return a copy of the ghost block's entries, with local rows and global columns. Not collective."""
    rows, columns, values = A.offdiag.triplets()
    return Triplets(take(A.boundary_rows, rows), take(A.backend.asarray(A.halo.indices), columns), values)


def local_rows(A: Blocks) -> Any:
    """Return this rank's rows with global columns, as a SciPy CSR array. Not collective."""
    if A.ctx.size == 1 and A.col_desc.map.is_consecutive:
        return A.held.to_scipy()
    offsets, columns, values = _on_host(A)
    return _scipy_rows(A, offsets, columns, values)


def gathered(A: Blocks) -> Any:
    """Return the whole matrix as a SciPy CSR array on rank 0, and None elsewhere. Collective."""
    comm, desc = A.ctx.comm, A.row_desc
    if comm.size == 1:
        whole = local_rows(A)
    else:
        with comm.collective_errors():
            offsets, columns, values = _on_host(A)
        lengths, columns, values = map(comm.gatherv, (np.diff(offsets).astype(np.int32, copy=False), columns, values))
        offsets = offsets_of(cpu_backend(), lengths, index_type(columns.size))
        whole = _scipy_rows(A, offsets, columns, values) if comm.rank == 0 else None
    if desc.map.is_consecutive:
        return whole
    order = comm.gatherv(desc.owned)
    return whole[np.argsort(order)] if comm.rank == 0 else None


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
    arrived = _scipy_rows(A, *map(A.backend.to_host, (offsets, columns, values))).sorted_indices()
    return arrived[A.backend.to_host(halo.places)]


def _on_host(A: Blocks) -> GlobalRows:
    """Return a copy of this rank's rows, sorted by global column."""
    backend, xp, columns_map = A.backend, A.backend.xp, A.col_desc.map
    owned, ghost = (block.as_csr() for block in (A.held, A.offdiag))
    lengths, size = xp.zeros(A.shape[0], np.int32), owned.nnz + ghost.nnz
    put(lengths, A.boundary_rows, ghost.row_lengths)
    ghosts = offsets_of(backend, lengths), take(backend.asarray(A.halo.indices), ghost.columns), ghost.values
    if columns_map.is_consecutive:
        first, columns = int(columns_map.offsets[A.ctx.rank]), owned.columns
    else:
        first, columns = 0, columns_map.to_global(owned.columns)
    offsets = xp.zeros(A.shape[0] + 1, index_type(size))
    rows = GlobalRows(offsets, xp.empty(size, index_type(A.col_desc.size)), xp.empty(size, A.dtype))
    lanes = lanes_for(size, A.shape[0])
    _interleave(backend, A.shape[0], lanes, first, owned.row_offsets, columns, owned.values, *ghosts, *rows)
    rows = GlobalRows(*map(backend.to_host, rows))
    if columns_map.is_consecutive:
        return rows
    ordered = _scipy_rows(A, *rows).sorted_indices()
    return GlobalRows(ordered.indptr, ordered.indices.astype(rows.columns.dtype, copy=False), ordered.data)


def _scipy_rows(A: Blocks, offsets: Array, columns: Array, values: Array) -> Any:
    import scipy.sparse  # slow to import, and a solve does not need it

    return scipy.sparse.csr_array((values, columns, offsets), (offsets.size - 1, A.col_desc.size))


@RowKernel
def _interleave(
    i: int,
    first: int,
    owned_offsets: Array,
    owned_columns: Array,
    owned_values: Array,
    ghost_offsets: Array,
    ghost_columns: Array,
    ghost_values: Array,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    """Put a row's owned entries, whose columns count from `first`, between its ghosts below that and those above."""
    begin, end = owned_offsets[i], owned_offsets[i + 1]
    above = lower_bound(ghost_columns, ghost_offsets[i], ghost_offsets[i + 1], first)
    offsets[i + 1] = end + ghost_offsets[i + 1]
    for k in share(begin, end):
        columns[k + above], values[k + above] = first + owned_columns[k], owned_values[k]
    for k in share(ghost_offsets[i], ghost_offsets[i + 1]):
        place = k + (begin if k < above else end)
        columns[place], values[place] = ghost_columns[k], ghost_values[k]

"""A rank's rows as a whole, and the rows of other ranks."""

from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, Backend, cpu_backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.comm import Runs, runs_of
from psbd.formats import CSR
from psbd.formats.elementwise import cast, concatenated, read, take
from psbd.formats.lanes import lanes_for
from psbd.formats.loose import LooseRows
from psbd.formats.runs import index_type, lengths_of
from psbd.formats.scan import offsets_of
from psbd.halo import Plan, Route
from psbd.matrices.algebra.distributed_csr import DistributedCSR, with_global_columns
from psbd.matrices.assembly import Triplets
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns
from psbd.utils import checks
from psbd.vectors.ghosts import Halo


class GlobalRows(NamedTuple):
    """Compressed rows on the device, with global columns in any order."""

    offsets: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, rows: CSR, columns: Columns) -> "GlobalRows":
        return cls(rows.row_offsets, columns.to_global(rows.columns), rows.values)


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
    return Triplets(take(A.boundary_rows, rows), take(A.halo.ghosts, columns), values)


def local_rows(A: Blocks) -> Any:
    """Return this rank's rows with global columns, as a SciPy CSR array. Not collective."""
    if A.ctx.size == 1 and A.col_desc.map.is_consecutive:
        return A.held.to_scipy()
    return _scipy_rows(A, *_on_host(A))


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
    with A.ctx.comm.guard():
        wanted = LooseRows.of(A.csr).taken(halo.plan.send_positions)
        return send(halo.plan.route, GlobalRows.of(wanted, A.columns))[0]


def send(route: Route, rows: GlobalRows) -> tuple[GlobalRows, Route]:
    """Send rows along a route. Return those received, and the route of their entries. Collective."""
    backend = route.transport.backend
    offsets = offsets_of(backend, route.carry(lengths_of(backend, rows.offsets))[0])
    sides = (rows.offsets, route.sends), (offsets, route.receives)
    ends = read(concatenated([_ends(backend, *side) for side in sides]))  # in one wait
    split = 1 + len(route.sends)
    sends, receives = _runs_between(ends[:split], route.sends), _runs_between(ends[split:], route.receives)
    of_entries = Route(route.transport, sends, receives)
    return GlobalRows(offsets, *of_entries.carry(rows.columns, rows.values)), of_entries


def _ends(backend: Backend, offsets: Array, runs: Runs) -> Array:
    """Return where the entries of the first of some runs of rows start, and where those of each end."""
    return take(cast(offsets, np.int64), backend.asarray(np.array([0, *(run.stop for _, run in runs)])))


def _runs_between(ends: list[int], of_rows: Runs) -> Runs:
    return runs_of({rank: ends[k + 1] - ends[k] for k, (rank, _) in enumerate(of_rows)})


class RowFetch:
    """Puts the rows that a plan brings below a rank's own. A later call has the same pattern, and sends only values."""

    def __init__(self) -> None:
        self._known: tuple[Route, CSR, Columns] | None = None  # of the fetched entries, and of all columns
        self._numbers: Array = None  # the new columns of the earlier ghosts, if further ones stand between them

    def __call__(self, plan: Plan, own: LooseRows, columns: Columns, may_share: bool) -> tuple[LooseRows, Columns]:
        """Return all rows, and their columns. With `may_share`, `own` is used up. Collective."""
        backend, wanted = own.backend, own.taken(plan.send_positions)
        if self._known:
            (values,) = self._known[0].carry(wanted.values)
        else:
            (offsets, indices, values), route = send(plan.route, GlobalRows.of(wanted, columns))
            wider, numbers = Columns.holding(columns.desc, indices, columns.ghosts)
            pattern = CSR(backend, (plan.ghost_count, wider.size), offsets, numbers, backend.xp.empty(0))
            self._known = route, pattern, wider
            self._numbers = wider.to_local(columns.ghosts) if 0 < columns.ghosts.size < wider.ghosts.size else None
        _, pattern, wider = self._known
        both = own.above(pattern.with_values(values), may_share)
        if self._numbers is not None:
            lanes, width = lanes_for(own.nnz, own.shape[0]), columns.desc.local_size
            _renumber(backend, own.shape[0], lanes, both.bounds, width, self._numbers, both.columns)
        return both, wider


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
    rows = GlobalRows(*map(A.backend.to_host, with_global_columns(A)))
    if A.col_desc.map.is_consecutive:
        return rows
    ordered = _scipy_rows(A, *rows).sorted_indices()
    return GlobalRows(ordered.indptr, ordered.indices.astype(rows.columns.dtype, copy=False), ordered.data)


def _scipy_rows(A: Blocks, offsets: Array, columns: Array, values: Array) -> Any:
    import scipy.sparse  # slow to import, and a solve does not need it

    return scipy.sparse.csr_array((values, columns, offsets), (offsets.size - 1, A.col_desc.size))


@RowKernel
def _renumber(i: int, bounds: Array, width: int, ghosts: Array, columns: Array) -> None:
    for k in share(bounds[2 * i], bounds[2 * i + 1]):
        if columns[k] >= width:
            columns[k] = ghosts[columns[k] - width]

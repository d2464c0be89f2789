"""The transpose of a distributed matrix, and the product of two. Entries stay on the devices. All is collective."""

import numpy as np

from psbd import formats
from psbd.algebra.rows import GlobalRows, checked_width, fetch, merged, send
from psbd.assembly import Triplets, blocks_of, checked_format
from psbd.backend import Phase
from psbd.blocks import Blocks
from psbd.formats import CSR
from psbd.formats.runs import run_of_each
from psbd.index_maps import Indices


def transposed(A: Blocks, conjugate: bool, format: str) -> Blocks:
    """Each rank transposes its two blocks. The rows that were ghost columns then go to their owners."""
    comm, plan, format = A.ctx.comm, A.halo.plan, checked_format(format, A.ctx)

    with A.backend.phase(Phase.ASSEMBLY):
        with comm.agreement():
            owned, ghost = A.owned.transposed(), A.ghost.transposed()
            for block in (owned, ghost) if conjugate else ():
                A.backend.xp.conjugate(block.values, out=block.values)
            columns = A.row_desc.map.to_global(A.boundary_rows[ghost.columns])
            outgoing = GlobalRows(ghost.row_offsets.astype(np.int64), columns, ghost.values)
        offsets, columns, values = send(plan.transport, outgoing, plan.received, plan.sent)
        outside = Triplets(plan.send_positions[run_of_each(A.backend, offsets)], columns, values)
        return blocks_of(owned, outside, A.col_desc, A.row_desc, format)


def product(A: Blocks, B: Blocks, format: str) -> Blocks:
    """Each rank fetches the rows of B that belong to its ghost columns of A, and multiplies on its own."""
    comm, format = A.ctx.comm, checked_format(format, A.ctx)
    with A.backend.phase(Phase.ASSEMBLY):
        with comm.agreement():
            right = merged(B)
        fetched = fetch(B, right, A.halo)
        with comm.agreement():
            left = right if A is B else merged(A)
            right, ghosts = _stacked(B, right, fetched)
            owned, outside = _parted(formats.multiply(left, right), B.shape[1], ghosts)
        del left, right, fetched
        return blocks_of(owned, outside, A.row_desc, B.col_desc, format)


def _stacked(B: Blocks, own: CSR, fetched: GlobalRows) -> tuple[CSR, Indices]:
    """Return B's own rows above the fetched ones, and the global indices of the columns behind the owned ones."""
    backend, xp, width = B.backend, B.backend.xp, B.shape[1]
    if fetched.offsets.size == 1:
        return own, B.halo.indices
    columns = B.col_desc.map.to_local(fetched.columns)
    is_foreign, known = columns < 0, B.halo.indices
    foreign = backend.to_host(fetched.columns[is_foreign])
    ghosts = np.concatenate((known, np.setdiff1d(foreign, known)))
    shape, order = (own.shape[0] + fetched.offsets.size - 1, checked_width(width + ghosts.size)), np.argsort(ghosts)
    columns[is_foreign] = backend.asarray(width + order[np.searchsorted(ghosts[order], foreign)])
    pairs = (own.row_offsets[:-1], fetched.offsets + own.nnz), (own.columns, columns), (own.values, fetched.values)
    return CSR(backend, shape, *map(xp.concatenate, pairs)), ghosts


def _parted(C: CSR, width: int, ghosts: Indices) -> tuple[CSR, Triplets]:
    """Return the first `width` columns, and the other entries with their global columns."""
    backend, xp = C.backend, C.backend.xp
    is_ghost = (C.columns if ghosts.size else C.columns[:0]) >= width
    taken = xp.flatnonzero(is_ghost)
    rows = xp.searchsorted(C.row_offsets.astype(np.int64), taken, side="right") - 1
    outside = Triplets(rows, backend.asarray(ghosts)[C.columns[taken] - width], C.values[taken])
    arrays = C.row_offsets, C.columns, C.values
    if taken.size:
        arrays = C.row_offsets - xp.searchsorted(taken, C.row_offsets), C.columns[~is_ghost], C.values[~is_ghost]
    return CSR(backend, (C.shape[0], width), *arrays), outside

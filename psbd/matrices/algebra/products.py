"""The transpose of a distributed matrix, and the product of two. Entries stay on the devices. All is collective."""

from psbd.backend import Phase
from psbd.formats import mirroring
from psbd.formats.elementwise import take
from psbd.formats.runs import run_of_each
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.rows import GlobalRows, send
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.assembly import GhostBlock, Triplets, checked_format
from psbd.matrices.blocks import Blocks


def transposed(A: Blocks, conjugate: bool, format: str) -> Blocks:
    """Each rank transposes its own block, and sends the columns of its ghost block to their owners."""
    format, comm = checked_format(format, A.ctx), A.ctx.comm
    with A.backend.phase(Phase.ASSEMBLY), comm.guard():
        may_keep_format = format == A.format and not A.defers_format
        diag, has_kept_format = mirroring.transposed(A.held, conjugate, may_keep_format)
        ghosts = GhostBlock.of(_transposed_ghosts(A, conjugate), A.col_desc, A.row_desc)
        if comm.sum(not has_kept_format):
            return ghosts.completed(diag.as_csr(), A.col_desc, format, may_defer=True, is_finite=True)
        return ghosts.beside(diag, A.col_desc, format)


def product(A: Blocks, B: Blocks, format: str) -> Blocks:
    format = checked_format(format, A.ctx)
    with A.backend.phase(Phase.ASSEMBLY), A.ctx.comm.guard():
        right = _operand(B)
        result = SpGEMM()(right if A is B else _operand(A), right)
        del right
        return as_blocks(result, format)


def as_blocks(A: DistributedCSR, format: str) -> Blocks:
    """Return sorted rows as a matrix for users, in a format that has been checked."""
    owned, ghost, rows = A.parted()
    outside = Triplets.empty(owned.backend, owned.dtype)
    if ghost.nnz:
        indices = take(A.columns.ghosts, ghost.columns)
        outside = Triplets(take(rows, run_of_each(owned.backend, ghost.row_offsets)), indices, ghost.values)
    ghosts = GhostBlock.of(outside, A.row_desc, A.columns.desc)
    return ghosts.completed(owned, A.row_desc, format, may_defer=True)


def _operand(A: Blocks) -> DistributedCSR:
    return DistributedCSR(A.held.as_csr(), A.row_desc, A.columns) if A.ctx.size == 1 else DistributedCSR.of(A)


def _transposed_ghosts(A: Blocks, conjugate: bool) -> Triplets:
    """Return the transpose's entries outside this rank's own block, with local rows and global columns."""
    if A.ctx.size == 1:
        return Triplets.empty(A.backend, A.dtype)
    plan, T = A.halo.plan, A.offdiag.transposed(conjugate)
    outgoing = GlobalRows(T.row_offsets, A.row_desc.map.to_global(take(A.boundary_rows, T.columns)), T.values)
    (offsets, columns, values), _ = send(plan.route.reversed(), outgoing)
    return Triplets(take(plan.send_positions, run_of_each(A.backend, offsets)), columns, values)

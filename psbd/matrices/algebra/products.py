"""The transpose of a distributed matrix, and the product of two. Entries stay on the devices. All is collective."""

from psbd.backend import Phase
from psbd.formats.runs import run_of_each
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import Transposition
from psbd.matrices.assembly import Triplets, blocks_of, checked_format
from psbd.matrices.blocks import Blocks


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


def _blocks(A: DistributedCSR, format: str) -> Blocks:
    owned, ghost, rows = A.parted()
    indices = A.ctx.backend.asarray(A.columns.ghosts)[ghost.columns]
    outside = Triplets(rows[run_of_each(A.ctx.backend, ghost.row_offsets)], indices, ghost.values)
    return blocks_of(owned, outside, A.row_desc, A.columns.desc, format)

"""Ways to divide a matrix's rows among the ranks. All are collective."""

from typing import Any

import numpy as np

from psbd.context import Context
from psbd.matrices.algebra.rows import entries
from psbd.matrices.algebra.sums import copied
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.blocks import Blocks
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices, Ranges
from psbd.vectors.vector import Vector

PARTITIONS = ("block", "nonzeros", "grid", "metis")
_FEWEST_FOR_METIS = 8  # rows a rank. With fewer it may be left with an empty part to cut, and prints a complaint


def checked_partition(partition: str, ctx: Context) -> str:
    """Return the name, which all ranks gave, of a partition that suits any matrix."""
    with ctx.comm.collective_errors():
        if checks.known_name(partition, PARTITIONS, "partition") == "grid":
            raise InputError("partition 'grid' is for the built-in problems: take 'metis', or a Descriptor.grid")
    return ctx.comm.same(partition, "partition")


def partitioned(triplets: Triplets, row_desc: Descriptor, col_desc: Descriptor, format: str, partition: str) -> Blocks:
    """Assemble entries on the descriptors given, for `block`, or else on those of the partition."""
    if partition == "block":
        return assemble(triplets, row_desc, col_desc, format)
    return redistributed(assemble(triplets, row_desc, col_desc, "csr"), partition, None, format)


def redistributed(A: Blocks, partition: str | Descriptor, col_desc: Descriptor | None, format: str) -> Blocks:
    """Return a copy with the rows divided by a partition, and the columns by `col_desc` or as suits that."""
    row_desc, of_columns = _descriptors(A, partition)
    col_desc = col_desc or of_columns
    if (row_desc, col_desc) == (A.row_desc, A.col_desc):
        return copied(A, format, A.dtype)
    with A.ctx.comm.collective_errors():
        own = entries(A)
    return assemble(own, row_desc, col_desc, format)


def _descriptors(A: Blocks, partition: str | Descriptor) -> tuple[Descriptor, Descriptor]:
    """Return a partition's descriptors for the rows and the columns."""
    ctx, row_desc, width = A.ctx, A.row_desc, A.col_desc.size
    is_square = width == row_desc.size
    if isinstance(partition, Descriptor):
        desc = partition
    elif checked_partition(partition, ctx) == "metis" and not is_square:
        raise InputError(f"partition 'metis' needs a square matrix, but this one is {row_desc.size} x {width}")
    elif partition == "block" or ctx.size == 1:
        desc = Descriptor.block(row_desc.size, ctx)
    else:
        with ctx.comm.collective_errors():
            own = entries(A)
        is_for_metis = partition == "metis" and width >= _FEWEST_FOR_METIS * ctx.size
        desc = _by_metis(own, width, ctx) if is_for_metis else _by_nonzeros(own, row_desc)
    return desc, desc if is_square else Descriptor.block(width, ctx)


def _by_nonzeros(own: Triplets, row_desc: Descriptor) -> Descriptor:
    """Cut consecutive blocks at the rows whose middles lie nearest to equal shares of the entries."""
    ctx = row_desc.ctx
    blocks = Descriptor.block(row_desc.size, ctx)
    with ctx.comm.collective_errors():
        rows = ctx.backend.to_host(row_desc.map.to_local(own.rows))
        counted = Vector(ctx.backend.asarray(np.bincount(rows, minlength=row_desc.local_size) + 0.0), row_desc)
    lengths = ctx.backend.to_host(counted.redistribute(blocks).local)
    totals = ctx.comm.allgather(lengths.sum())
    if not sum(totals):
        return blocks
    middles = sum(totals[: ctx.rank]) + lengths.cumsum() - lengths / 2
    owners = np.minimum(middles * ctx.size // sum(totals), ctx.size - 1).astype(np.int64)
    counts = np.empty(ctx.size, np.int64)
    ctx.comm.allreduce(np.bincount(owners, minlength=ctx.size), counts)
    return Descriptor(Ranges(counts.tolist(), ctx))


def _by_metis(own: Triplets, n: int, ctx: Context) -> Descriptor:
    """METIS is serial, so rank 0 gathers the pattern."""
    rows, columns = (ctx.comm.gatherv(ctx.backend.to_host(array)) for array in own[:2])
    with ctx.comm.collective_errors():
        owners = _metis_owners(rows, columns, n, ctx.size) if ctx.rank == 0 else np.empty(0, np.int64)
    return Descriptor.from_owned(ctx.comm.route(owners, [np.arange(owners.size)])[0], ctx)


def _metis_owners(rows: Indices, columns: Indices, n: int, parts: int) -> Any:
    """Cut the graph of A + A^T into parts of about equal work."""
    import scipy.sparse

    try:
        import pymetis
    except ImportError:
        raise InputError("partition 'metis' needs PyMetis: run `pip install pymetis`") from None

    is_edge = rows != columns
    graph = scipy.sparse.csr_array((np.ones(is_edge.sum(), bool), (rows[is_edge], columns[is_edge])), (n, n))
    graph = graph + graph.T
    work = np.bincount(rows, minlength=n) + 1
    while work.max() > 1 and work.max() * _FEWEST_FOR_METIS * parts > 2 * work.sum():
        work = np.minimum(work, work.max() // 2)  # a row that outweighs a part would leave an empty one too
    offsets, neighbours, work = (a.astype(pymetis.zero_copy_dtype()) for a in (graph.indptr, graph.indices, work))
    cut = pymetis.part_graph(parts, pymetis.CSRAdjacency(offsets, neighbours), vweights=work, recursive=False)
    return np.asarray(cut.vertex_part, np.int64)

"""Ways to divide a matrix's rows among the ranks. All are collective."""

import numpy as np
from numpy.typing import NDArray

from psbd.context import Context
from psbd.formats.runs import index_type
from psbd.matrices.algebra.norms import row_lengths
from psbd.matrices.algebra.rows import entries, local_rows
from psbd.matrices.algebra.sums import copied
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.blocks import Blocks
from psbd.matrices.delivery import Delivery
from psbd.matrices.partitioning import methods
from psbd.matrices.partitioning.graph import Graph
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.bisection import Axes, bisected
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices, Ranges
from psbd.vectors.vector import Vector

PARTITIONS = ("block", "nonzeros", "grid", "metis", "rcb")
_FEWEST_FOR_METIS = 8  # rows a rank. With fewer it may be left with an empty part to cut, and prints a complaint


def checked_partition(partition: str | Descriptor, ctx: Context, coordinates: object, is_global: bool) -> None:
    """Refuse a partition that does not suit any matrix, or its coordinates. If `is_global`, only rank 0 has those."""
    name = "a descriptor" if isinstance(partition, Descriptor) and not is_global else None
    with ctx.comm.collective_errors():
        name = name or checks.known_name(partition, PARTITIONS, "partition")
        if name == "grid":
            raise InputError("partition 'grid' is for the built-in problems: take 'metis', or a Descriptor.grid")
        if ctx.rank == 0 or not is_global:
            if name == "rcb" and coordinates is None:
                raise InputError("partition 'rcb' needs coordinates. Without them, take 'metis'")
            if name != "rcb" and coordinates is not None:
                raise InputError(f"coordinates are for partition 'rcb', not for {name}")
    ctx.comm.same(name, "partition")


def redistributed(
    A: Blocks, partition: str | Descriptor, col_desc: Descriptor | None, format: str, axes: Axes | None = None
) -> Blocks:
    """Return a copy with the rows divided by a checked partition, and the columns by `col_desc` or as suits that.

    `axes` are the coordinates of the rank's rows, for `rcb`.
    """
    row_desc = partition if isinstance(partition, Descriptor) else _descriptor(A, partition, axes)
    if col_desc is None:
        col_desc = row_desc if A.col_desc.size == row_desc.size else Descriptor.block(A.col_desc.size, A.ctx)
    if (row_desc, col_desc) == (A.row_desc, A.col_desc):
        return copied(A, format, A.dtype)
    with A.ctx.comm.guard():
        own = _moved_rows(A, row_desc) if partition in ("metis", "rcb") and A.ctx.size > 1 else entries(A)
    return assemble(own, row_desc, col_desc, format)


def _moved_rows(A: Blocks, row_desc: Descriptor) -> Triplets:
    """Return the entries of this rank's new rows. Where most rows move, whole ones travel faster than entries do."""
    comm, (owners, _) = A.ctx.comm, row_desc.map.locate(A.row_desc.owned)
    delivery, own = Delivery(comm, owners), local_rows(A)
    lengths = np.diff(own.indptr).astype(np.int64)
    sent = np.bincount(owners, lengths, comm.size).astype(np.int64)
    own, received = own[delivery.order], comm.alltoall(sent)
    columns = comm.alltoallv(own.indices.astype(index_type(A.col_desc.size), copy=False), sent, received)
    values = comm.alltoallv(own.data, sent, received)
    del own
    rows = np.repeat(delivery.forth(A.row_desc.owned), delivery.forth(lengths))
    return Triplets(*map(A.backend.asarray, (rows, columns.astype(np.int64), values)))


def _descriptor(A: Blocks, partition: str, axes: Axes | None) -> Descriptor:
    ctx, height, width = A.ctx, A.row_desc.size, A.col_desc.size
    if partition == "metis" and height != width:
        raise InputError(f"partition 'metis' needs a square matrix, but this one is {height} x {width}")
    if partition == "block" or ctx.size == 1:
        return Descriptor.block(height, ctx)
    with ctx.comm.guard():
        lengths = row_lengths(A)
        if partition == "nonzeros" or height < _FEWEST_FOR_METIS * ctx.size:
            return _by_nonzeros(lengths, A.row_desc)
        owners = _owners(A, _loads(lengths, ctx), axes)
    return A.row_desc.reassigned(owners)


def _by_nonzeros(own_lengths: Indices, row_desc: Descriptor) -> Descriptor:
    """Cut consecutive blocks at the rows whose middles lie nearest to equal shares of the entries."""
    ctx = row_desc.ctx
    blocks = Descriptor.block(row_desc.size, ctx)
    lengths = ctx.backend.to_host(Vector(ctx.backend.asarray(own_lengths + 0.0), row_desc).redistribute(blocks).local)
    totals = ctx.comm.allgather(lengths.sum())
    if not sum(totals):
        return blocks
    middles = sum(totals[: ctx.rank]) + lengths.cumsum() - lengths / 2
    owners = np.minimum(middles * ctx.size // sum(totals), ctx.size - 1).astype(np.int64)
    counts = ctx.comm.totals(np.bincount(owners, minlength=ctx.size))
    return Descriptor(Ranges(counts.tolist(), ctx))


def _loads(lengths: Indices, ctx: Context) -> Indices:
    """Return each row's work. A row that outweighs a part would leave an empty one, so it counts for less."""
    loads = lengths + 1
    most = int(ctx.comm.max(int(loads.max(initial=0))))
    while most > 1 and most * _FEWEST_FOR_METIS * ctx.size > 2 * ctx.comm.sum(loads.sum()):
        most //= 2
        loads = np.minimum(loads, most)
    return loads


def _owners(A: Blocks, loads: Indices, axes: Axes | None) -> NDArray[np.int32]:
    if axes is None:
        return methods.multilevel(_graph(A, loads))
    if A.row_desc.size != A.col_desc.size:
        return bisected(A.ctx.comm, axes, loads)
    return methods.geometric(_graph(A, loads), axes)


def _graph(A: Blocks, loads: Indices) -> Graph:
    """A row's vertex is its place when the ranks' rows are joined."""
    own, index_map = local_rows(A), A.row_desc.map
    offsets, columns = own.indptr, own.indices
    del own
    if not index_map.is_consecutive:
        distinct, columns = np.unique(columns, return_inverse=True)
        columns = index_map.to_joined(distinct.astype(np.int64)).take(columns)
    return Graph.of_pattern(A.ctx.comm, index_map.offsets, loads, offsets, columns)

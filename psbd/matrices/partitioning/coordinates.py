"""Turns users' points into `axes`: an array on the host, with a row for each axis and a column for each own row.

A point belongs to one row, or to a node of k rows. Node i then has the rows from k i on. All is collective.
"""

from typing import Any

import numpy as np

from psbd.matrices.delivery import Delivery
from psbd.utils.errors import InputError
from psbd.vectors.bisection import Axes, checked_axes
from psbd.vectors.descriptor import Descriptor


def of_own_points(points: Any, row_desc: Descriptor) -> Axes:
    """Each rank gives the points of its own rows, or of its own whole nodes."""
    comm, size = row_desc.ctx.comm, row_desc.local_size
    with comm.collective_errors():
        axes = checked_axes(points)
        if (count := axes.shape[1]) != size:
            k = size // count if count else 0
            if not k or k * count != size or (row_desc.owned // k != np.repeat(row_desc.owned[::k] // k, k)).any():
                raise InputError(
                    f"the coordinates have {count} rows on rank {comm.rank}: give one for each of its {size} rows of "
                    "the matrix, or for each node if it owns whole nodes"
                )
            axes = np.repeat(axes, k, axis=1)
    comm.same(len(axes), "the number of coordinates")
    return axes


def of_all_points(points: Any, row_desc: Descriptor) -> Axes:
    """Rank 0 gives all points."""
    ctx, axes = row_desc.ctx, np.empty((0, 0))
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            axes = checked_axes(points)
    dimensions, count = ctx.comm.broadcast(axes.shape)
    node_desc = descriptor_of_nodes(count, row_desc, "the coordinates")
    own = [ctx.comm.scatterv(axis, node_desc.counts) for axis in (np.empty((dimensions, 0)) if ctx.rank else axes)]
    return of_nodes(np.array(own), node_desc, row_desc)


def descriptor_of_nodes(count: int, row_desc: Descriptor, what: str) -> Descriptor:
    """Divide so many nodes into blocks, if they fit the rows."""
    if count != row_desc.size and (not 0 < count < row_desc.size or row_desc.size % count):
        raise InputError(
            f"{what} have {count} rows, but the matrix has {row_desc.size}: give a point for each row, or for each "
            "node of equally many rows"
        )
    return Descriptor.block(count, row_desc.ctx)


def of_nodes(axes: Axes, node_desc: Descriptor, row_desc: Descriptor, is_interleaved: bool = True) -> Axes:
    """Each rank gives the axes of its block of the nodes. Rows that are not interleaved are numbered by component."""
    if node_desc == row_desc:
        return axes
    comm, rows = row_desc.ctx.comm, row_desc.owned
    nodes = rows // (row_desc.size // node_desc.size) if is_interleaved else rows % node_desc.size
    delivery, result = Delivery.to_owners(comm, node_desc.map.offsets, nodes), np.empty((len(axes), nodes.size))
    asked = delivery.forth(nodes) - node_desc.map.offsets[comm.rank]
    for axis, out in zip(axes, result, strict=True):
        delivery.back(axis.take(asked), out)
    return result

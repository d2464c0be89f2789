"""Decides how multigrid treats several unknowns at a node, from the options and from the matrix. All is collective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add
from psbd.formats.elementwise import read
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks, NodeStructure
from psbd.matrices.matrix import Matrix
from psbd.matrices.nodes import BY_COMPONENT, INTERLEAVED, SCALAR, detected_nodes, regular_nodes
from psbd.precond.amg.systems.components import Components
from psbd.precond.amg.systems.coordinates import Coordinates, checked_points, rigid_motions
from psbd.precond.amg.systems.node_graph import Nodes, first_rows
from psbd.precond.amg.systems.rotations import is_slender, recovered_points
from psbd.precond.base import Inverse
from psbd.utils import log
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor

_MOST_COMPONENTS = 3  # that are coarsened apart. A shell's six are too closely coupled


class System(NamedTuple):
    """What is known of the finest level's unknowns. Where it has nodes, those are coarsened in place of components."""

    components: Components | None = None
    nodes: Nodes | None = None
    vectors: Array = None  # the near null space in contiguous columns, or None for a constant in each component

    @classmethod
    def of(
        cls,
        A: Blocks,
        block_size: int | None,
        coordinates: Coordinates | None,
        multigrid: Callable[[Matrix], Inverse] | None,
        rows: DistributedCSR,
    ) -> "System":
        """`rows` are the matrix's own. Given a `multigrid` for scalar problems, it looks for rotations if those pay."""
        desc, declared = A.row_desc, A.near_nullspace and A.near_nullspace.vectors
        points = None if coordinates is None else checked_points(A.ctx, coordinates.array)
        vectors = None if declared is None else declared.local
        structure, is_shown = _structure(A, rows, block_size, points)
        if (size := structure.block_size) == 1:
            return cls(vectors=vectors)
        log.tell(f"amg: {structure}")
        A.backend.expect("system", A.dtype, is_kind=True)
        components = Components(structure.components, size)
        if points is not None:
            points = points_of_rows(desc, points, structure)
            return cls(components, _nodes_at(desc, points, structure), rigid_motions(A.ctx, points, structure))
        if not structure.is_regular:
            return cls(components) if vectors is None else cls(vectors=vectors)
        if vectors is not None or not is_shown or size > _MOST_COMPONENTS:
            return cls(components, Nodes.regular(desc, structure), vectors)
        if multigrid and is_slender(rows, size):
            nodes = Nodes.regular(desc, structure)
            if (points := recovered_points(A, rows, nodes, multigrid)) is not None:
                return cls(components, nodes, rigid_motions(A.ctx, points, structure))
        return cls(components)

    @property
    def is_scalar(self) -> bool:
        return self.components is None and self.nodes is None and self.vectors is None

    def with_one_mode(self) -> "System":
        """Return it for a coarsening of single rows. Not collective."""
        has_one_vector = self.vectors is not None and self.vectors.shape[1] == 1
        return System(self.components, vectors=self.vectors if has_one_vector else None)


def _structure(A: Blocks, rows: DistributedCSR, block_size: int | None, points: Array) -> tuple[NodeStructure, bool]:
    """Return it, and whether the matrix shows it. Options go before what is declared, and that before what is shown."""
    desc, (declared, declared_size) = A.row_desc, A.near_nullspace or (None, 1)
    size = block_size or (declared_size if declared_size > 1 else None)
    if size == 1 or (size is None and points is None and declared is not None and len(declared) == 1):
        return SCALAR, False
    if declared is not None and points is None and size == declared_size:  # whose numbering the vectors may rely on
        return regular_nodes(desc, declared_size, INTERLEAVED), False
    found = detected_nodes(A, rows)
    if size is None:
        size = found.block_size if points is None else _unknowns_at_a_point(desc, points, found.block_size)
    if size == found.block_size:
        return found, True
    if desc.size % size:
        raise InputError(f"the matrix's {desc.size} rows are no multiple of block_size {size}")
    return regular_nodes(desc, size, INTERLEAVED), False


def _nodes_at(desc: Descriptor, points: Array, structure: NodeStructure) -> Nodes:
    """Components of equal lengths may still lack different nodes. The points tell, unless the ranks cut most nodes."""
    if structure.is_regular and structure.numbering == INTERLEAVED:
        return Nodes.regular(desc, structure)
    nodes = Nodes.at_points(desc, structure.block_size, points)
    are_cut = nodes.columns.desc.size * structure.block_size > 1.5 * desc.size
    return Nodes.regular(desc, structure) if are_cut and structure.is_regular else nodes


def _unknowns_at_a_point(desc: Descriptor, points: Array, detected: int) -> int:
    """Fewer points than rows tell it. So do points that come again in the next rows, if the matrix shows fewer."""
    backend, comm, dimensions = desc.ctx.backend, desc.ctx.comm, points.shape[1]
    count = comm.sum(points.shape[0])
    if count != desc.size:
        if not 0 < count < desc.size or desc.size % count:
            raise InputError(
                f"the coordinates have {count} rows, but the matrix has {desc.size}: give a point for each row, or for "
                "each node of equally many rows"
            )
        return desc.size // count
    repeats = backend.xp.zeros(1, np.int64)
    _count_repeats(backend, max(0, points.shape[0] - 1), 1, points.ravel(), dimensions, repeats)
    size = round(count / max(1, count - comm.sum(read(repeats)[0])))
    return size if detected < size <= 6 and not count % size else detected


def points_of_rows(desc: Descriptor, points: Array, structure: NodeStructure) -> Array:
    """Return a point for each row, given that or one for each of the rank's whole nodes."""
    ctx, (count, dimensions), height = desc.ctx, points.shape, desc.local_size
    with ctx.comm.collective_errors():
        if count == height:
            return points
        result, strays = ctx.backend.xp.empty((height, dimensions)), ctx.backend.xp.zeros(1, np.int64)
        if fits := structure.is_regular and count * structure.block_size == height:
            step = 1 if structure.numbering == BY_COMPONENT else structure.block_size
            leaders, arrays = first_rows(desc, structure), (points.ravel(), result.ravel(), strays)
            _repeat(ctx.backend, height, 1, step, count, leaders, dimensions, *arrays)
        if not fits or read(strays)[0]:
            raise InputError(
                f"the coordinates have {count} rows on rank {ctx.rank}: give one for each of its {height} unknowns, or "
                f"for each node if it owns whole nodes of {structure.block_size}"
            )
        return result


@RowKernel
def _count_repeats(i: int, points: Array, dimensions: int, count: Array) -> None:
    is_same = True
    for k in range(dimensions * i, dimensions * i + dimensions):
        is_same = is_same and points[k] == points[k + dimensions]
    if is_same:
        atomic_add(count, 0, 1)


@RowKernel
def _repeat(
    i: int, step: int, count: int, leaders: Array, dimensions: int, points: Array, out: Array, strays: Array
) -> None:
    node = i // step % count
    if leaders[i] != leaders[node * step]:
        strays[0] = 1
    for axis in range(dimensions):
        out[dimensions * i + axis] = points[dimensions * node + axis]

"""Which node each row is of, and the graph of the nodes, which aggregation groups. All is collective."""

from math import sqrt

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_compare_and_swap, atomic_min, share
from psbd.formats import CSR
from psbd.formats.elementwise import counting, filled, ones, take
from psbd.formats.lanes import lanes_for
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import TransposedSpGEMM, Transposition
from psbd.matrices.blocks import NodeStructure
from psbd.matrices.columns import Columns
from psbd.matrices.nodes import BY_COMPONENT
from psbd.precond.amg.independent_set import numbered
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges


class Nodes:
    """Row i is of the node `of_rows[i]` among `columns`. A node may lie on several ranks.

    Unless they are None, `slots` give each row a place of its own in its node, below `size`. With `are_dense`, the rank
    holds whole nodes of consecutive rows, and the matrix consists of dense blocks in sorted rows.
    """

    def __init__(self, size: int, of_rows: Array, columns: Columns, slots: Array, are_dense: bool = False) -> None:
        self.size, self.of_rows, self.columns, self.slots, self.are_dense = size, of_rows, columns, slots, are_dense

    @classmethod
    def coarse(cls, desc: Descriptor, size: int) -> "Nodes":
        """Return those of a level that has `size` rows for each aggregate. Not collective."""
        backend = desc.ctx.backend
        of_rows, slots = (backend.xp.empty(desc.local_size, np.int32) for _ in range(2))
        _divide(backend, desc.local_size, 1, size, of_rows, slots)
        of_nodes = Descriptor(Ranges([count // size for count in desc.counts], desc.ctx))
        return cls(size, of_rows, Columns.owned(of_nodes), slots, are_dense=True)

    @classmethod
    def regular(cls, desc: Descriptor, structure: NodeStructure) -> "Nodes":
        leaders = first_rows(desc, structure)
        return cls._led_by(desc, structure.block_size, leaders, structure.components)

    @classmethod
    def at_points(cls, desc: Descriptor, size: int, points: Array) -> "Nodes":
        """Return those that join a rank's rows with equal points."""
        backend, (height, dimensions) = desc.ctx.backend, points.shape
        table, places = filled(backend, 2 * height + 1, -1, np.int32), backend.xp.empty(height, np.int64)
        _enter_point(backend, height, 1, points.ravel().view(np.int64), dimensions, table.size, table, places)
        return cls._led_by(desc, size, desc.map.to_global(take(table, places)), None)

    @classmethod
    def _led_by(cls, desc: Descriptor, size: int, leaders: Array, slots: Array) -> "Nodes":
        """`leaders` has the global index of a row that stands for each row's node, and whose rank owns that."""
        ctx, (columns, places) = desc.ctx, Columns.holding(desc, leaders)
        is_leader = ctx.backend.xp.empty(desc.local_size, np.int32)
        _mark_leader(ctx.backend, is_leader.size, 1, places, is_leader)
        numbers, counts = numbered(ctx, is_leader)
        of_nodes, of_rows = Columns.holding(Descriptor(Ranges(counts, ctx)), take(columns.extended(numbers), places))
        return cls(size, of_rows, of_nodes, slots)

    def spread(self, of_nodes: Array) -> Array:
        """Give each row the entry of its node."""
        return take(of_nodes if self.are_dense else self.columns.extended(of_nodes), self.of_rows)

    def graph(self, A: DistributedCSR) -> DistributedCSR:
        """Return the Frobenius norms of the matrix's blocks."""
        if self.are_dense:
            return self._graph_of_blocks(A)
        backend = A.ctx.backend
        squares = A.with_values(backend.xp.empty(A.csr.nnz))
        _square(backend, A.csr.nnz, 1, A.csr.values, squares.csr.values)
        graph = self.summed(squares)
        _root(backend, graph.csr.nnz, 1, graph.csr.values)
        return graph

    def summed(self, A: DistributedCSR) -> DistributedCSR:
        """Return the sums of the matrix's blocks."""
        backend, height = A.ctx.backend, A.csr.shape[0]
        arrays = counting(backend, 0, height + 1, np.int32), self.of_rows, ones(backend, height)
        incidence = DistributedCSR(CSR(backend, (height, self.columns.size), *arrays), A.row_desc, self.columns)
        transposed, product = Transposition(incidence)(incidence.csr.values), TransposedSpGEMM()
        return product.summed(transposed, product.loose(transposed, SpGEMM(sort=False).loose(A, incidence)))

    def _graph_of_blocks(self, A: DistributedCSR) -> DistributedCSR:
        backend, xp, size, desc = A.ctx.backend, A.ctx.backend.xp, self.size, self.columns.desc
        columns, count = self.columns, A.csr.nnz // size**2
        if A.ctx.size > 1:
            ghosts = xp.empty(A.columns.ghosts.size // size, np.int64)
            _ghost_nodes(backend, ghosts.size, 1, A.columns.ghosts, size, ghosts)
            columns = Columns(desc, ghosts, ghosts)
        arrays = xp.zeros(desc.local_size + 1, A.csr.row_offsets.dtype), xp.empty(count, np.int32), xp.empty(count)
        lanes = lanes_for(3 * count, desc.local_size)
        _block_norms(backend, desc.local_size, lanes, A.csr.row_offsets, A.csr.columns, A.csr.values, size, *arrays)
        return DistributedCSR(CSR(backend, (desc.local_size, columns.size), *arrays), desc, columns)


def first_rows(desc: Descriptor, structure: NodeStructure) -> Array:
    """Return the global index of the first row of each row's node, in a regular numbering. Not collective."""
    backend, leaders = desc.ctx.backend, desc.ctx.backend.xp.empty(desc.local_size, np.int64)
    step = desc.size // structure.block_size if structure.numbering == BY_COMPONENT else 1
    _step_back(backend, leaders.size, 1, desc.map.owned_on_device(), structure.components, step, leaders)
    return leaders


@RowKernel
def _divide(i: int, size: int, nodes: Array, slots: Array) -> None:
    nodes[i], slots[i] = i // size, i % size


@RowKernel
def _step_back(i: int, owned: Array, components: Array, step: int, leaders: Array) -> None:
    leaders[i] = owned[i] - step * components[i]


@RowKernel
def _enter_point(i: int, bits: Array, dimensions: int, slots: int, table: Array, places: Array) -> None:
    """The hash table ends with the lowest row at each point."""
    key = 0
    for axis in range(dimensions):
        word = bits[dimensions * i + axis]
        key = ((key ^ word ^ word >> 21 ^ word >> 42) & 0x7FFFFFFF) * 0x2C1B3C6D >> 13
    place = key % slots
    while True:
        holder = atomic_compare_and_swap(table, place, -1, i)
        is_here = True
        for axis in range(dimensions if holder >= 0 else 0):
            is_here = is_here and bits[dimensions * holder + axis] == bits[dimensions * i + axis]
        if is_here:
            break
        place = (place + 1) % slots
    atomic_min(table, place, i)
    places[i] = place


@RowKernel
def _mark_leader(i: int, leaders: Array, is_leader: Array) -> None:
    is_leader[i] = int(leaders[i] == i)


@RowKernel
def _square(k: int, values: Array, out: Array) -> None:
    out[k] = (values[k] * values[k].conjugate()).real


@RowKernel
def _root(k: int, values: Array) -> None:
    values[k] = sqrt(values[k])


@RowKernel
def _ghost_nodes(k: int, ghosts: Array, size: int, out: Array) -> None:
    out[k] = ghosts[size * k] // size


@RowKernel
def _block_norms(
    node: int, offsets: Array, columns: Array, values: Array, size: int, starts: Array, nodes: Array, norms: Array
) -> None:
    begin, length = offsets[size * node], offsets[size * node + 1] - offsets[size * node]
    first = begin // (size * size)
    starts[node + 1] = first + length // size
    for block in share(length // size):
        total = 0.0
        for row in range(size):
            for k in range(begin + row * length + block * size, begin + row * length + block * size + size):
                total += (values[k] * values[k].conjugate()).real
        nodes[first + block], norms[first + block] = columns[begin + block * size] // size, sqrt(total)

"""The connected components of a square matrix's graph, and sums over each of them. All is collective.

They are found as by Shiloach and Vishkin (1982): each row points at a lower one of its component, every edge between
two trees hooks the higher onto the lower, and pointer jumping flattens the trees. A rank does that for its own block on
the device. The trees that ghost entries join, which are few, are then hooked on the host.
"""

from typing import Any

import numpy as np

from psbd import formats
from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.context import Context
from psbd.formats import CSR
from psbd.formats.elementwise import counting, take
from psbd.formats.scan import offsets_of
from psbd.matrices.blocks import Blocks
from psbd.matrices.delivery import Delivery
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.index_maps import Indices
from psbd.vectors.vector import Vector

_JUMPS = 64  # of a row in one launch. Launches multiply them, and a chain of any length keeps each thread short


class Components:
    """All rows, as one component."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    def sums(self, values: Array) -> Any:
        """Return for each row the sum of `values` over its component: an array, or one number for all."""
        return reductions.total(self.ctx, values)


class _Several(Components):
    """`pieces` numbers the components of this rank's own block, and `halo` has the lowest piece that each joins."""

    def __init__(self, pieces: Array, halo: Halo) -> None:
        super().__init__(halo.desc.ctx)
        backend, xp, rows = self.ctx.backend, self.ctx.backend.xp, pieces.size
        incidence = CSR(backend, (rows, halo.desc.local_size), xp.arange(rows + 1), pieces, xp.ones(rows))
        self._pieces, self._halo = pieces, halo
        self._members = formats.build(incidence.transposed(), "csr-adaptive" if backend.asynchronous else "csr")

    def sums(self, values: Array) -> Any:
        sums = self._members @ values
        if self.ctx.size > 1:
            sums = self._halo.exchange(self._halo.accumulate(sums, Vector.zeros(self._halo.desc, sums.dtype)))
        return sums[self._pieces]


def connected_components(A: Blocks) -> Components:
    """An entry joins its row and its column, unless it is zero."""
    ctx, backend = A.ctx, A.backend
    with ctx.comm.collective_errors():
        pieces, count = _pieces(A.diag if isinstance(A.diag, CSR) else A.diag.to_csr())
    desc = Descriptor.from_counts(count, ctx)
    lowest = desc.owned.copy()
    if ctx.size > 1:
        numbers = desc.map.to_global(pieces)
        rows, columns, values = A.offdiag.triplets()
        ends = numbers[A.boundary_rows[rows]], A.halo.begin_fetch(numbers).end()[columns]
        edges = np.stack([backend.to_host(end[values != 0]) for end in ends])
        _join(desc, lowest, _distinct(edges))
    if ctx.comm.sum(int(np.count_nonzero(lowest == desc.owned))) <= 1:
        return Components(ctx)
    return _Several(pieces, Halo(desc, lowest))


def _pieces(block: CSR) -> tuple[Array, int]:
    """Return the number of each row's component within a rank's own block, and how many there are."""
    backend, xp, size = block.backend, block.backend.xp, block.shape[0]
    parents, has_changed = counting(backend, 0, size, np.int32), True
    while has_changed:
        flag = xp.zeros(1, np.int32)
        block.each_row(_hook, block.values, flag, parents)
        for _ in range(3):
            _jump(backend, size, 1, parents)
        has_changed = bool(int(flag[0]))
    is_root = xp.empty(size, np.int32)
    _mark_root(backend, size, 1, parents, is_root)
    numbers = offsets_of(backend, is_root, np.int32)
    return take(numbers, parents), int(numbers[-1])


def _distinct(edges: Indices) -> Indices:
    """Return the columns of an array of two rows, each once."""
    edges = edges[:, np.lexsort(edges)]
    return edges[:, np.diff(edges, prepend=-1).any(axis=0)]


def _join(desc: Descriptor, parents: Indices, edges: Indices) -> None:
    """Make each piece point at the lowest piece of its component. `parents` are this rank's, in global numbers."""
    comm = desc.ctx.comm

    def parents_of(pieces: Indices) -> Indices:
        owners, positions = desc.map.locate(pieces)
        asking, answers = Delivery(comm, owners), np.empty_like(pieces)
        asking.back(parents[asking.forth(positions)], answers)
        return answers

    while True:
        lower, higher = np.sort(parents_of(edges.ravel()).reshape(2, -1), axis=0)
        is_open = lower != higher
        if not comm.sum(int(is_open.sum())):
            return
        owners, positions = desc.map.locate(higher[is_open])
        np.minimum.at(parents, *comm.route(owners, [positions, lower[is_open]]))
        for _ in range(2):
            parents[:] = parents_of(parents)


@RowKernel
def _hook(i: int, offsets: Array, columns: Array, values: Array, has_changed: Array, parents: Array) -> None:
    """Threads may overwrite each other's hooks. Each lowers a parent within its component, and rounds repeat."""
    for k in share(offsets[i], offsets[i + 1]):
        own, other = parents[i], parents[columns[k]]
        if own != other and abs(values[k]) > 0.0:
            lower, higher = min(own, other), max(own, other)
            if lower < parents[higher]:
                parents[higher] = lower
            if has_changed[0] == 0:
                has_changed[0] = 1


@RowKernel
def _jump(i: int, parents: Array) -> None:
    parent, jumps = parents[i], 0
    while jumps < _JUMPS and parents[parent] != parent:
        parent = parents[parent]
        jumps += 1
    parents[i] = parent


@RowKernel
def _mark_root(i: int, parents: Array, is_root: Array) -> None:
    is_root[i] = int(parents[i] == i)

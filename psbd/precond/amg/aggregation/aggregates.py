"""Groups strongly connected nodes, around a maximal independent set of distance two, MIS(2) (Bell,
Dalton and Olson, 2012).

Aggregates cross the ranks' boundaries, so they are as good on any partition. All is collective.
"""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max
from psbd.formats.lanes import lanes_for
from psbd.formats.long_rows import LONG
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.columns import Extended
from psbd.precond.amg.independent_set import numbered, take_turns
from psbd.precond.amg.strength import Strength
from psbd.vectors.random import hashed_random

_OUT, _ROOT = -1, 2**30  # between them lie the priorities of the undecided
_LABEL_BITS = 54


class Aggregates(NamedTuple):
    labels: Array  # each node's aggregate among those of all ranks, or -1 if it has no strong connection
    counts: list[int]  # of each rank's roots


def aggregate(A: DistributedCSR, strength: Strength) -> Aggregates:
    """Each root takes its neighbours, and then theirs."""
    backend, size = A.ctx.backend, A.csr.shape[0]
    labels, counts = numbered(A.ctx, _roots(A, strength))
    for _ in range(2):
        earlier, labels = A.columns.extended(labels), backend.xp.empty(size, labels.dtype)
        A.csr.each_row(_join, strength.of_entries, earlier, labels, per_lane=8)
    return Aggregates(labels, counts)


def _roots(A: DistributedCSR, strength: Strength) -> Array:
    """Return 1 for each node of the independent set, and 0 for the others.

    The turns read the graph of the strong entries some twenty times, so it is first listed on its own.
    """
    backend, xp, csr, size = A.ctx.backend, A.ctx.backend.xp, A.csr, A.csr.shape[0]
    graph = offsets_of(backend, strength.counts, csr.row_offsets.dtype), xp.empty(csr.nnz, np.int32)
    states, near, is_root = Extended(A.columns, np.int32), Extended(A.columns, np.int32), xp.empty(size, np.int32)
    arrays = csr.row_offsets, csr.columns, strength.of_entries, hashed_random(A.row_desc, 0)
    _start(backend, size, 1, *arrays, *graph, states.array, near.array, is_root, long_rows=csr.long_rows)
    del arrays
    launch, long_rows = (backend, size, lanes_for(csr.nnz // 5, size), *graph), csr.long_rows

    def compare(turn: int) -> None:
        _best_neighbour(*launch, states.array, near.array, long_rows=long_rows)

    def decide(turn: int, pending: Array) -> None:
        _decide(*launch, near.array, turn, pending, states.array, is_root, long_rows=long_rows)

    take_turns(A.ctx, states, near, compare, decide)
    return is_root


@RowKernel
def _start(
    i: int,
    offsets: Array,
    columns: Array,
    strong: Array,
    chance: Array,
    starts: Array,
    neighbours: Array,
    states: Array,
    near: Array,
    is_root: Array,
) -> None:
    """A long row lists itself in place of each weak neighbour, so that its threads need not take turns."""
    place, count = starts[i], starts[i + 1] - starts[i]
    if count > LONG:
        for k in share(offsets[i], offsets[i + 1]):
            neighbours[place + k - offsets[i]] = columns[k] if strong[k] else i
    elif count:
        for k in range(offsets[i], offsets[i + 1]):
            if strong[k]:
                neighbours[place] = columns[k]
                place += 1
    states[i] = (chance[i] + 1.0) * (0.5 * _ROOT) if count else 1.0 * _OUT
    near[i], is_root[i] = 0, 0


@RowKernel
def _best_neighbour(i: int, starts: Array, neighbours: Array, states: Array, near: Array) -> None:
    if near[i] <= _OUT or near[i] >= _ROOT:  # for good
        return
    best = states[i]
    for k in share(starts[i], starts[i + 1]):
        best = max(best, states[neighbours[k]])
    near[i] = team_max(best)


@RowKernel
def _decide(
    i: int, starts: Array, neighbours: Array, near: Array, turn: int, pending: Array, states: Array, is_root: Array
) -> None:
    own = states[i]
    if own <= _OUT or own >= _ROOT:
        return
    best = near[i]
    if best < _ROOT:
        for k in share(starts[i], starts[i + 1]):
            best = max(best, near[neighbours[k]])
    best = team_max(best)
    if best == _ROOT:
        states[i] = _OUT
    elif best == own:
        states[i], is_root[i] = _ROOT, 1
    elif pending[0] != turn:
        pending[0] = turn


@RowKernel
def _join(i: int, offsets: Array, columns: Array, strong: Array, earlier: Array, labels: Array) -> None:
    best = earlier[i]
    if best < 0:
        for k in share(offsets[i], offsets[i + 1]):
            best = max(best, strong[k] << _LABEL_BITS | earlier[columns[k]] if strong[k] else -1)
        best = team_max(best)
    labels[i] = best & (1 << _LABEL_BITS) - 1 if best >= 0 else -1

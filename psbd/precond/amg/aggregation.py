"""Groups strongly connected nodes, around a maximal independent set of distance two, MIS(2) (Bell,
Dalton and Olson, 2012).

Aggregates cross the ranks' boundaries, so they are as good on any partition. All is collective.
"""

import itertools
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max, team_sum
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.vectors.vector import hashed_random

_OUT, _ROOT = -1, 2**30  # between them lie the priorities of the undecided
_FIRST_LOOK = 8  # turns, before the host waits to see if all are decided. Few graphs take less
_LABEL_BITS = 54
DOMINANT = 0.1  # of the diagonal. A row whose other entries sum to less is left to the smoother


class Aggregates(NamedTuple):
    labels: Array  # each node's aggregate among those of all ranks, or -1 if it has no strong connection
    counts: list[int]  # how many each rank holds on the next level


def strengths(A: DistributedCSR, weights: Array, threshold: float, is_signed: bool) -> Array:
    """Return for each entry 0 if it is weak, and else up to 255, for the strongest of its row.

    Entry (i, j) counts times `weights[j]`, which include the ghosts'. With `is_signed`, only if it pulls i towards j.
    """
    result = A.ctx.backend.xp.empty(A.csr.nnz, np.uint8)
    A.csr.each_row(_strengths, A.csr.values, weights, float(threshold), int(is_signed), result)
    return result


def aggregate(A: DistributedCSR, strong: Array, least_share: int) -> Aggregates:
    """Each root takes its neighbours, and then theirs. Ranks merge until each holds `least_share` aggregates."""
    ctx, xp, csr = A.ctx, A.ctx.backend.xp, A.csr
    states, near, pending = (xp.zeros(size, np.int32) for size in (csr.shape[0], csr.shape[0], 1))
    csr.each_row(_start, strong, hashed_random(A.row_desc, 0), states)
    for turn in itertools.count(1):
        csr.each_row(_best_neighbour, strong, A.columns.extended(states), near)
        csr.each_row(_decide, strong, A.columns.extended(near), turn, pending, states)
        if turn >= _FIRST_LOOK and turn % 2 == 0 and not ctx.comm.sum(int(pending[0]) == turn):
            break

    roots = xp.flatnonzero(states == _ROOT)
    counts = ctx.comm.allgather(roots.size)
    labels, first = xp.full(states.size, -1, np.int64), sum(counts[: ctx.rank])
    labels[roots] = xp.arange(first, first + roots.size)
    for _ in range(2):
        earlier, labels = A.columns.extended(labels), xp.empty_like(labels)
        csr.each_row(_join, strong, earlier, labels)
    return Aggregates(labels, agglomerate(counts, least_share))


def agglomerate(counts: list[int], least_share: int) -> list[int]:
    """Give the first rank of each group the counts of all. Groups double, so they nest from level to level."""
    group = 1
    while group < len(counts) and sum(counts) < least_share * -(-len(counts) // group):
        group *= 2
    return [0 if rank % group else sum(counts[rank : rank + group]) for rank in range(len(counts))]


@RowKernel
def _strengths(
    i: int, offsets: Array, columns: Array, values: Array, weights: Array, threshold: float, is_signed: int, out: Array
) -> None:
    sign, most, spare = -1.0 if weights[i].real > 0.0 else 1.0, 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        term = values[k] * weights[columns[k]]
        most = max(most, 0.0 if columns[k] == i else sign * term.real if is_signed else abs(term))
        spare += -DOMINANT * abs(term) if columns[k] == i else abs(term)
    most, spare = team_max(most), team_sum(spare)
    unit = 1.0 / most if most > 1e-300 and spare > 0.0 else 0.0
    for k in share(offsets[i], offsets[i + 1]):
        term = values[k] * weights[columns[k]]
        size = (sign * term.real if is_signed else abs(term)) * unit
        out[k] = 1.5 + 254.0 * size if columns[k] != i and size > 0.0 and size >= 0.999999 * threshold else 0.0


@RowKernel
def _start(i: int, offsets: Array, columns: Array, strong: Array, chance: Array, states: Array) -> None:
    most = 0
    for k in share(offsets[i], offsets[i + 1]):
        most = max(most, strong[k])
    states[i] = (chance[i] + 1.0) * (0.5 * _ROOT) if team_max(most) else 1.0 * _OUT


@RowKernel
def _best_neighbour(i: int, offsets: Array, columns: Array, strong: Array, states: Array, near: Array) -> None:
    if near[i] <= _OUT or near[i] >= _ROOT:  # for good
        return
    best = states[i]
    for k in share(offsets[i], offsets[i + 1]):
        best = max(best, states[columns[k] if strong[k] else i])
    near[i] = team_max(best)


@RowKernel
def _decide(
    i: int, offsets: Array, columns: Array, strong: Array, near: Array, turn: int, pending: Array, states: Array
) -> None:
    own, best = states[i], near[i]
    if own <= _OUT or own >= _ROOT:
        return
    for k in share(offsets[i], offsets[i + 1]):
        best = max(best, near[columns[k] if strong[k] else i])
    best = team_max(best)
    if best == _ROOT:
        states[i] = _OUT
    elif best == own:
        states[i] = _ROOT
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

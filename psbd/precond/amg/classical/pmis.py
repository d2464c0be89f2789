"""The C/F splitting by a parallel modified independent set, PMIS (De Sterck, Yang and Heys, 2006). Collective."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, share, team_sum
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.columns import Extended
from psbd.precond.amg.independent_set import take_turns
from psbd.precond.amg.strength import Strength
from psbd.vectors.random import hashed_random

_FINE, _COARSE = -1, 2**30  # between them lie the priorities of the undecided
_MOST_DEPENDANTS, _CHANCES = 255, 2**21  # the two parts of a priority


def coarse_points(A: DistributedCSR, strength: Strength, mode: Array, dominance: float) -> Array:
    """Return 1 for each C point and 0 for each F point. `mode` includes the ghosts.

    A row becomes an F point once its strong C points hold more than the share `dominance` of its entries beside the
    diagonal. With 0 that is PMIS, where the rows on which most others depend come first. With more, the order is random
    and the block of the F points is the more diagonally dominant.
    """
    xp, csr, size = A.ctx.backend.xp, A.csr, A.csr.shape[0]
    states, beaten, strong = Extended(A.columns, np.int32), Extended(A.columns, np.int32), strength.of_entries
    dependants, needed, is_coarse = xp.zeros(size, np.int32), xp.empty(size), xp.empty(size, np.int32)
    if not dominance:
        csr.each_row(_count_dependants, strong, size, dependants)
    priorities = strength.counts, dependants, hashed_random(A.row_desc, 0)
    csr.each_row(_start, csr.values, mode, dominance, *priorities, needed, states.array, beaten.array, is_coarse)
    del priorities, dependants

    def compare(turn: int) -> None:
        csr.each_row(_compare, strong, size, states.array, turn, beaten.array, per_lane=8)

    def decide(turn: int, pending: Array) -> None:
        weights = strong, csr.values, mode, needed
        csr.each_row(_decide, *weights, beaten.array, turn, pending, states.array, is_coarse, per_lane=8)

    take_turns(A.ctx, states, beaten, compare, decide)
    return is_coarse


@RowKernel
def _count_dependants(i: int, offsets: Array, columns: Array, strong: Array, width: int, dependants: Array) -> None:
    """A ghost is taken to depend on the rows that depend on it."""
    for k in share(offsets[i], offsets[i + 1]):
        if strong[k]:
            atomic_add(dependants, columns[k] if columns[k] < width else i, 1)


@RowKernel
def _start(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    mode: Array,
    dominance: float,
    counts: Array,
    dependants: Array,
    chance: Array,
    needed: Array,
    states: Array,
    beaten: Array,
    is_coarse: Array,
) -> None:
    total = 0.0
    if dominance > 0.0:
        for k in share(offsets[i], offsets[i + 1]):
            total += abs(values[k] * mode[columns[k]]) if columns[k] != i else 0.0
    needed[i] = dominance * team_sum(total)
    priority = (min(dependants[i], _MOST_DEPENDANTS) + 0.5 * (chance[i] + 1.0)) * _CHANCES
    states[i] = int(priority) if counts[i] else _FINE
    beaten[i], is_coarse[i] = 0, 0


@RowKernel
def _compare(
    i: int, offsets: Array, columns: Array, strong: Array, width: int, states: Array, turn: int, beaten: Array
) -> None:
    """A row also beats the rows that it depends on, if they are this rank's. All that store to one place agree."""
    own = states[i]
    if own <= _FINE or own >= _COARSE:
        return
    for k in share(offsets[i], offsets[i + 1]):
        if strong[k]:
            other = states[columns[k]]
            if other > own and other != _COARSE:
                beaten[i] = turn
            elif other < own and other != _FINE and columns[k] < width:
                beaten[columns[k]] = turn


@RowKernel
def _decide(
    i: int,
    offsets: Array,
    columns: Array,
    strong: Array,
    values: Array,
    mode: Array,
    needed: Array,
    beaten: Array,
    turn: int,
    pending: Array,
    states: Array,
    is_coarse: Array,
) -> None:
    """A neighbour is a C point unless it is beaten or an F point, whether or not it has stored its new state yet."""
    own = states[i]
    if own <= _FINE or own >= _COARSE:
        return
    if beaten[i] != turn:
        states[i], is_coarse[i] = _COARSE, 1
        return
    held = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        j = columns[k]
        if strong[k] and beaten[j] != turn and states[j] != _FINE:
            held += abs(values[k] * mode[j])
    held = team_sum(held)
    if held > needed[i]:
        states[i] = _FINE
    elif pending[0] != turn:
        pending[0] = turn

"""Tries numberings on a sample of the rows, in one kernel and one all-reduce. All is collective."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, local_array, zero
from psbd.formats.elementwise import read
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import NodeStructure
from psbd.matrices.nodes.numberings import BY_COMPONENT, INTERLEAVED
from psbd.matrices.nodes.signs import (
    CANCELLED,
    IN_ALL,
    LONGEST,
    NEGLIGIBLE,
    GlobalColumns,
    global_index,
    is_node,
    is_paired,
    likeness_of,
    where_cancelled,
)

LARGEST = 6  # unknowns at a node
SAMPLE, _LEAST_SAMPLE = 384, 32  # rows of all ranks, and of each
_UNITS = 1000  # of a tally of ratios, to the diagonal
_COMMON = 0.3  # of the rows

# The kernel's trials are the block sizes from 2 on for each regular numbering, and then the signs of the others.
_SIZES = LARGEST - 1
_SIGNS = 2 * _SIZES
_TALLIES = 2 * LARGEST + 2  # of a trial. Those below are places among them, to which a number from 1 on may be added
_CLEAN, _CANCELS, _MIXED, _LEAKS, _PULL, _ENERGY = 0, 0, LARGEST, LARGEST, 2 * LARGEST, 2 * LARGEST + 1
_COUPLED, _BALANCED, _STARTS, _AT_AN_END, _PAIRED = 0, 1, 0, LARGEST + 1, LARGEST + 2


class Trial(NamedTuple):
    """How a division into components fares. Another component *leaks* in a row if its entries there do not cancel."""

    mixed: int  # the rows that have entries of both signs beside the diagonal. Only they are tried
    clean: int  # those that meet other components, of which none leaks
    cancels: NDArray[np.int64]  # how often the next component cancels, the one after it, and so on
    leaks: NDArray[np.int64]
    pull: float  # the leaks over the diagonal, in a mean row
    energy: float  # the same for the sum in the row's own component, up to 1

    @classmethod
    def of(cls, tallies: NDArray[np.int64]) -> "Trial":
        cancels, leaks = (tallies[first + 1 : first + LARGEST] for first in (_CANCELS, _LEAKS))
        pull, energy = tallies[[_PULL, _ENERGY]] / (_UNITS * max(1, tallies[_MIXED]))
        return cls(tallies[_MIXED], tallies[_CLEAN], cancels, leaks, pull, energy)


class Signs(NamedTuple):
    """What is common among the rows, of the things that irregular numberings show."""

    are_balanced: bool  # all their entries cancel
    cancel_at_an_end: bool  # some of the first or of the last do
    are_paired: bool  # they do in pairs
    run_length: int  # so many consecutive rows have like patterns

    @classmethod
    def of(cls, tallies: NDArray[np.int64]) -> "Signs":
        common = _COMMON * tallies[_COUPLED]
        covered, length = max((size * tallies[_STARTS + size], size) for size in range(2, LARGEST + 1))
        return cls(
            are_balanced=bool(tallies[_BALANCED] > common),
            cancel_at_an_end=bool(tallies[_AT_AN_END] > common),
            are_paired=bool(tallies[_PAIRED] > common),
            run_length=length if covered > common else 1,
        )


def sampled(A: DistributedCSR, indices: GlobalColumns) -> tuple[dict[tuple[str, int], Trial], Signs]:
    """Return the trial of each regular numbering and block size that may hold, in ascending sizes, and the signs."""
    count = min(indices.width, max(_LEAST_SAMPLE, SAMPLE * indices.width // max(1, A.row_desc.size)))
    *of_trials, signs = _tallied(A, indices, count, range(_SIGNS + 1))
    numberings = itertools.product((INTERLEAVED, BY_COMPONENT), range(2, LARGEST + 1))
    trials = {
        (numbering, size): Trial.of(tallies)
        for (numbering, size), tallies in zip(numberings, of_trials, strict=True)
        if A.row_desc.size % size == 0 and tallies[_MIXED] > _COMMON * signs[_COUPLED]
    }
    return trials, Signs.of(signs)


def tried_in_full(A: DistributedCSR, indices: GlobalColumns, nodes: NodeStructure) -> Trial:
    trial, components = nodes.block_size - 2, A.columns.extended(nodes.components)
    return Trial.of(_tallied(A, indices, indices.width, range(trial, trial + 1), components)[trial])


def _tallied(
    A: DistributedCSR, indices: GlobalColumns, count: int, trials: range, components: Array = None
) -> NDArray[np.int64]:
    """Return the tallies of each trial, on `count` of this rank's rows. `components` replace the regular ones."""
    backend, csr = A.ctx.backend, A.csr
    tallies = backend.xp.zeros(trials.stop * _TALLIES, np.int64)
    given = (0, backend.xp.empty(0, np.int32)) if components is None else (1, components)
    arguments = csr.row_offsets, csr.columns, csr.values, *indices, A.row_desc.size, trials.start, count, *given
    _try(backend, len(trials) * count, 1, *arguments, tallies)
    return A.ctx.comm.totals(np.array(read(tallies), np.int64)).reshape(-1, _TALLIES)


@RowKernel
def _try(
    t: int,
    offsets: Array,
    columns: Array,
    values: Array,
    first: int,
    is_listed: int,
    owned: Array,
    width: int,
    ghosts: Array,
    rows: int,
    first_trial: int,
    count: int,
    has_components: int,
    components: Array,
    tallies: Array,
) -> None:
    trial, pick = first_trial + t // count, t % count
    i = (pick * width + ((pick * pick & 0xFFFFF) * 2654435761 >> 7) % width) // count
    place, diagonal, total, whole = trial * _TALLIES, zero(values), zero(values), 0.0
    if offsets[i + 1] - offsets[i] > LONGEST:
        return
    for k in range(offsets[i], offsets[i + 1]):
        diagonal += values[k] if columns[k] == i else zero(values)
        total += values[k] if columns[k] != i else zero(values)
        whole += abs(values[k]) if columns[k] != i else 0.0
    if trial == _SIGNS and whole > 0.0:
        atomic_add(tallies, place + _COUPLED, 1)
    if not abs(total) < (1 - CANCELLED) * whole:  # entries of one sign cannot cancel
        return

    if trial == _SIGNS:
        likeness = local_array(LARGEST + 1, 0.0)
        for k in range(LARGEST + 1):
            likeness[k] = likeness_of(offsets, columns, width, i + k)
        for k in range(2, LARGEST + 1):
            atomic_add(tallies, place + _STARTS + k, int(is_node(likeness, 0, k)))
        where = where_cancelled(i, offsets, columns, values, first, is_listed, owned, width, ghosts)
        atomic_add(tallies, place + _BALANCED, int(where >= IN_ALL))
        atomic_add(tallies, place + _PAIRED, int(is_paired(i, offsets, values)))
        atomic_add(tallies, place + _AT_AN_END, int(where % IN_ALL > 0))
        return

    size = 2 + trial % _SIZES
    length = 1 if trial < _SIZES else max(1, rows // size)
    sums = local_array(LARGEST, zero(values))
    terms = local_array(LARGEST, 0.0)
    own = components[i] if has_components else global_index(i, first, is_listed, owned, width, ghosts) // length
    for k in range(offsets[i], offsets[i + 1]):
        j = columns[k]
        other = components[j] if has_components else global_index(j, first, is_listed, owned, width, ghosts) // length
        sums[(other - own) % size] += values[k]
        terms[(other - own) % size] += abs(values[k])
    met, leaks, pull = 0, 0, 0.0
    for k in range(1, size):
        if terms[k] > NEGLIGIBLE * whole:
            is_leak = abs(sums[k]) > CANCELLED * terms[k]
            atomic_add(tallies, place + k + (_LEAKS if is_leak else _CANCELS), 1)
            met, leaks = met + 1, leaks + int(is_leak)
            pull += (sums[k] / diagonal).real if abs(sums[k]) < abs(diagonal) else -1.0
    atomic_add(tallies, place + _PULL, int(_UNITS * pull))
    atomic_add(
        tallies, place + _ENERGY, int(_UNITS * abs(sums[0] / diagonal)) if abs(sums[0]) < abs(diagonal) else _UNITS
    )
    atomic_add(tallies, place + _MIXED, 1)
    atomic_add(tallies, place + _CLEAN, int(met > 0 and leaks == 0))

"""Irregular numberings. The rows whose component is clear are seeds, and the others follow them. All is collective.

Each way to find seeds returns None at no cost, unless the sample has its signs.
"""

from collections import Counter

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, atomic_max, local_array, share, team_sum, zero
from psbd.formats.elementwise import read, take
from psbd.formats.runs import scattered
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import NodeStructure
from psbd.matrices.nodes.numberings import BY_COMPONENT, INTERLEAVED
from psbd.matrices.nodes.sampling import LARGEST, SAMPLE, Signs
from psbd.matrices.nodes.signs import (
    BEFORE,
    BEHIND,
    IN_ALL,
    LONGEST_STENCIL,
    GlobalColumns,
    is_node,
    likeness_of,
    where_cancelled,
)

_LEAST_RANGE = 0.03  # of the rows
_SWEEPS, _INERTIA = 6, 0.4  # in which rows follow their neighbours, and the head start of a row's earlier component
_ANY, _NOT_FIRST, _NOT_LAST = -1, -2, -3  # in place of a component, for a row that is no seed
_VOTE, _PLACE = 2, 2**31 - 1  # for a range against one vote, and the bits of a row's place below a sum of votes


def in_nodes(A: DistributedCSR, indices: GlobalColumns, signs: Signs) -> NodeStructure | None:
    """Return the components of the rows in whole nodes, but not of the others, as on a plane of symmetry."""
    backend, csr, height, block_size = A.ctx.backend, A.csr, indices.width, signs.run_length
    if block_size == 1:
        return None
    components, likeness = backend.xp.empty(height, np.int32), backend.xp.empty(height + 1)
    _note_likeness(backend, likeness.size, 1, csr.row_offsets, csr.columns, height, likeness)
    _seed_in_nodes(backend, height, 1, likeness, height, block_size, components)
    return NodeStructure(block_size, INTERLEAVED, is_regular=False, components=components)


def in_ranges(A: DistributedCSR, indices: GlobalColumns, signs: Signs) -> NodeStructure | None:
    """The same for two or three ranges of a rank's rows, of any lengths, as on a staggered grid.

    Only the last entries of a row of the first component cancel, and only the first in one of the last. Some more may
    by chance, so each range ends where it has the most votes.
    """
    backend, xp, csr, height = A.ctx.backend, A.ctx.backend.xp, A.csr, indices.width
    if not signs.cancel_at_an_end:
        return None
    needed = IN_ALL if signs.are_balanced else 0
    components, for_first, for_last = (xp.empty(height, np.int32) for _ in range(3))
    _vote(backend, height, 1, csr.row_offsets, csr.columns, csr.values, *indices, needed, for_first, for_last)
    ends, middle = xp.zeros(2, np.int64), xp.zeros(3, np.int64)
    _find_ends(backend, height + 1, 1, offsets_of(backend, for_first), offsets_of(backend, for_last), height, ends)
    of_first, of_last = read(ends)
    first_end, last_start = height - (of_first & _PLACE), of_last & _PLACE
    _find_middle(backend, max(0, last_start - first_end), 1, first_end, height, for_first, for_last, middle)
    count, from_the_end, stop = read(middle)
    block_size = 3 if A.ctx.comm.sum(count) > _LEAST_RANGE * A.row_desc.size else 2
    bounds = first_end, height - from_the_end, stop if block_size == 3 else 0, last_start
    _seed_in_ranges(backend, height, 1, *bounds, block_size, components)
    return NodeStructure(block_size, BY_COMPONENT, is_regular=False, components=components)


def by_stencil(A: DistributedCSR, indices: GlobalColumns, signs: Signs) -> NodeStructure | None:
    """The same for a staggered grid that is numbered cell by cell. Its inner rows have a component's own signs."""
    backend, csr, height = A.ctx.backend, A.csr, indices.width
    if not signs.are_paired:
        return None
    stencils, components = backend.xp.empty(height, np.int64), backend.xp.empty(height, np.int32)
    _note_stencil(backend, height, 1, csr.row_offsets, csr.columns, csr.values, height, stencils)
    picks = backend.asarray((scattered(np.arange(min(height, SAMPLE))) * height).astype(np.int64))
    sample = [stencil for own in A.ctx.comm.allgather(read(take(stencils, picks))) for stencil in own if stencil]
    common = Counter(sample).most_common(3)
    chosen = sorted(stencil for stencil, count in common if 2 * count > common[0][1])
    if len(chosen) < 2:
        return None
    _seed_by_stencil(backend, height, 1, stencils, *[*chosen, -1][:3], components)
    return NodeStructure(len(chosen), INTERLEAVED, is_regular=False, components=components)


def completed(A: DistributedCSR, seeds: NodeStructure) -> NodeStructure:
    """Give all rows a component. A few may get a wrong one, which costs multigrid next to nothing."""
    components = seeds.components
    for sweep in range(1, 1 + _SWEEPS):
        earlier, components = A.columns.extended(components), A.ctx.backend.xp.empty(components.size, np.int32)
        fallback = 0 if sweep == _SWEEPS else _ANY
        arguments = seeds.block_size, seeds.components, earlier, fallback, components
        A.csr.each_row(_follow, A.csr.values, *arguments, per_lane=8)
    return seeds._replace(components=components)


@RowKernel
def _note_likeness(i: int, offsets: Array, columns: Array, height: int, likeness: Array) -> None:
    likeness[i] = likeness_of(offsets, columns, height, i)


@RowKernel
def _seed_in_nodes(i: int, likeness: Array, height: int, block_size: int, components: Array) -> None:
    """Of two like rows that are not in a whole node, the second has the later component."""
    component = _ANY
    if i > 0 and is_node(likeness, i - 1, 2):
        component = _NOT_FIRST
    elif i + 1 < height and is_node(likeness, i, 2):
        component = _NOT_LAST
    for first in range(max(0, i + 1 - block_size), min(i, height - block_size) + 1):
        component = i - first if is_node(likeness, first, block_size) else component
    components[i] = component


@RowKernel
def _vote(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    first: int,
    is_listed: int,
    owned: Array,
    width: int,
    ghosts: Array,
    needed: int,
    for_first: Array,
    for_last: Array,
) -> None:
    """Next to fixed values a component may not cancel, and then the whole row does not. `needed` leaves those out."""
    where = where_cancelled(i, offsets, columns, values, first, is_listed, owned, width, ghosts)
    ends = where % IN_ALL if where >= needed else 0
    for_first[i] = _VOTE if ends == BEHIND else -1 if ends else 0
    for_last[i] = _VOTE if ends == BEFORE else -1 if ends else 0


@RowKernel
def _find_ends(i: int, for_first: Array, for_last: Array, height: int, ends: Array) -> None:
    """The votes have been summed. The shortest of the ranges with the most wins."""
    of_first, of_last = for_first[i] * (_PLACE + 1) + height - i, (for_last[height] - for_last[i]) * (_PLACE + 1) + i
    if of_first > ends[0]:
        atomic_max(ends, 0, of_first)
    if of_last > ends[1]:
        atomic_max(ends, 1, of_last)


@RowKernel
def _find_middle(k: int, first_end: int, height: int, for_first: Array, for_last: Array, middle: Array) -> None:
    """Count the rows that voted against both ends, and note how far they reach."""
    i = first_end + k
    if for_first[i] < 0 and for_last[i] < 0:
        atomic_add(middle, 0, 1)
        atomic_max(middle, 1, height - i)
        atomic_max(middle, 2, i + 1)


@RowKernel
def _seed_in_ranges(
    i: int, first_end: int, middle_start: int, middle_end: int, last_start: int, block_size: int, components: Array
) -> None:
    in_between = 1 if i >= middle_start and i < middle_end else _ANY
    components[i] = 0 if i < first_end else block_size - 1 if i >= last_start else in_between


@RowKernel
def _note_stencil(i: int, offsets: Array, columns: Array, values: Array, width: int, stencils: Array) -> None:
    """Two bits for each entry tell its sign and the diagonal. A row that is long, alone or has ghosts gets 0."""
    stencil, is_whole = 0, offsets[i + 1] - offsets[i] < LONGEST_STENCIL
    for k in range(offsets[i], offsets[i + 1] if is_whole else 0):
        stencil = 4 * stencil + (3 if columns[k] == i else 2 if values[k].real > 0.0 else 1)
        is_whole = is_whole and columns[k] < width
    stencils[i] = stencil if is_whole and stencil > 3 else 0


@RowKernel
def _seed_by_stencil(i: int, stencils: Array, first: int, second: int, third: int, components: Array) -> None:
    components[i] = 0 if stencils[i] == first else 1 if stencils[i] == second else 2 if stencils[i] == third else _ANY


@RowKernel
def _follow(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    block_size: int,
    seeds: Array,
    earlier: Array,
    fallback: int,
    out: Array,
) -> None:
    """A row that is no seed takes the component that pulls hardest against its diagonal."""
    if seeds[i] >= 0:
        out[i] = seeds[i]
        return
    sums = local_array(LARGEST, zero(values))
    diagonal = zero(values)
    for k in share(offsets[i], offsets[i + 1]):
        component = earlier[columns[k]] if columns[k] != i else -1
        diagonal += values[k] if columns[k] == i else zero(values)
        for other in range(LARGEST):
            sums[other] += values[k] if other == component else zero(values)
    diagonal = team_sum(diagonal)
    unit = diagonal.conjugate() / max(abs(diagonal), 1e-300)
    best, most = earlier[i], 0.0
    barred = 0 if seeds[i] == _NOT_FIRST else block_size - 1 if seeds[i] == _NOT_LAST else -1
    for other in range(LARGEST):
        pull = -(team_sum(sums[other]) * unit).real + (_INERTIA * abs(diagonal) if other == earlier[i] else 0.0)
        if pull > most and other != barred:
            best, most = other, pull
    out[i] = best if best >= 0 else fallback

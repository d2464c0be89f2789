"""What a single row shows of its node. The functions are for row kernels."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.teams import zero
from psbd.formats.runs import lower_bound
from psbd.matrices.algebra.distributed_csr import DistributedCSR

LONGEST, LONGEST_STENCIL = 1024, 32  # entries of a row that is looked at, and of one on a staggered grid
CANCELLED, NEGLIGIBLE = 1e-5, 1e-9  # a sum over that of its terms' magnitudes, and that over the whole row's
BEFORE, BEHIND, IN_ALL = 1, 2, 4  # where a row's entries cancel, as seen from the diagonal


class GlobalColumns(NamedTuple):
    """What gives a kernel the global index of a column."""

    first: int
    is_listed: int
    owned: Array  # if they are listed, and else they count from `first`
    width: int
    ghosts: Array

    @classmethod
    def of(cls, A: DistributedCSR) -> "GlobalColumns":
        indices, none = A.row_desc.map, A.ctx.backend.xp.empty(0, np.int64)
        owned = none if indices.is_consecutive else indices.owned_on_device()
        return cls(int(indices.offsets[A.ctx.rank]), owned.size, owned, indices.local_size, A.columns.ghosts)


def global_index(column: int, first: int, is_listed: int, owned: Array, width: int, ghosts: Array) -> int:
    if column >= width:
        return ghosts[column - width]
    return owned[column] if is_listed else first + column


def likeness_of(offsets: Array, columns: Array, height: int, i: int) -> float:
    """Return the share of their columns that row i and the one before it have in common."""
    if i <= 0 or i >= height or offsets[i + 1] - offsets[i - 1] > 2 * LONGEST:
        return 0.0
    j, k, common = offsets[i - 1], offsets[i], 0
    while j < offsets[i] and k < offsets[i + 1]:
        before, own = columns[j], columns[k]
        common += int(before == own)
        j += int(before <= own)
        k += int(own <= before)
    return 2 * common / max(1, offsets[i + 1] - offsets[i - 1])


def is_node(likeness: Array, first: int, size: int) -> bool:
    """Whether `size` rows are clearly more like each other than like the rows around them."""
    least, most = 1.0, 0.0
    for k in range(first + 1, first + size):
        least, most = min(least, likeness[k]), max(most, likeness[k])
    return least > 0.5 and least - max(likeness[first], likeness[first + size]) > most - least


def where_cancelled(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    first: int,
    is_listed: int,
    owned: Array,
    width: int,
    ghosts: Array,
) -> int:
    """Return whether some of a row's first entries cancel, some of its last, and all. It merges the ghosts in."""
    begin, end, rest, whole = offsets[i], offsets[i + 1], zero(values), 0.0
    for k in range(begin, end):
        rest += values[k]
        whole += abs(values[k])
    where = IN_ALL if abs(rest) <= CANCELLED * whole else 0
    split = lower_bound(columns, begin, end, width)
    own, ghost, total, size, is_behind = begin, split, zero(values), 0.0, False
    while own < split or ghost < end:
        is_own = ghost == end
        if own < split and ghost < end:
            is_own = global_index(columns[own], first, is_listed, owned, width, ghosts) < ghosts[columns[ghost] - width]
        k = own if is_own else ghost
        own += int(is_own)
        ghost += int(not is_own)
        total += values[k]
        size += abs(values[k])
        is_behind = is_behind or columns[k] == i
        part, terms = rest - total if is_behind else total, whole - size if is_behind else size
        if terms > NEGLIGIBLE * whole and abs(part) <= CANCELLED * terms:
            where |= BEHIND if is_behind else BEFORE
    return where


def is_paired(i: int, offsets: Array, values: Array) -> bool:
    """Whether half the entries of a short row have their opposites in it."""
    begin, end, count = offsets[i], offsets[i + 1], 0
    for k in range(begin, end if end - begin <= LONGEST_STENCIL else begin):
        has_opposite = False
        for j in range(begin, end):
            has_opposite = has_opposite or abs(values[k] + values[j]) < CANCELLED * abs(values[k])
        count += int(has_opposite)
    return 2 * count >= end - begin - 1

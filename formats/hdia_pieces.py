"""Finds the pieces of diagonals on which each hack of 32 rows has entries."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, atomic_max, share, team_max, team_sum
from psbd.formats.csr import CSR
from psbd.formats.elementwise import read
from psbd.formats.runs import index_type, lower_bound, round_up
from psbd.formats.scan import offsets_of

HACK = 32  # rows in a hack, one for each bit of a mask

_NONE = 2**40  # in place of a diagonal
_SAMPLED_HACKS = 256  # at most
_SAMPLE, _ESTIMATE, _COUNT, _WRITE = range(4)  # the tasks of the kernel
_PIECES, _ENTRIES, _LONGEST_ROW, _IS_ROUGH = range(4)  # the places of its totals


class PieceCount(NamedTuple):
    pieces: int
    widths: Array  # the number in each hack, or None if `pieces` is an estimate
    longest_row: int

    @classmethod
    def of(cls, csr: CSR, may_estimate: bool = False) -> "PieceCount":
        """Count them, with one wait. Only a matrix or a hack that would be mostly padding is estimated."""
        xp, hacks = csr.backend.xp, round_up(csr.shape[0], HACK) // HACK
        widths, unused = xp.empty(hacks, np.int32), xp.empty(0, np.int32)
        sample, totals = xp.zeros(4, np.int64), xp.zeros(4, np.int64)
        if may_estimate and hacks >= _SAMPLED_HACKS // 2:
            _launch(csr, _SAMPLE, widths, unused, totals, sample)
        _launch(csr, _ESTIMATE if may_estimate else _COUNT, widths, unused, sample, totals)
        pieces, _, longest_row, is_rough = read(totals)
        if csr.nnz and not pieces:  # the sample was enough
            pieces, entries, _, _ = read(sample)
            return cls(pieces * csr.nnz // entries, None, longest_row)
        return cls(pieces, None if is_rough else widths, longest_row)

    def written(self, csr: CSR) -> tuple[Array, Array]:
        """Return the hacks' offsets, and each piece's diagonal and mask side by side."""
        xp = csr.backend.xp
        hack_offsets = offsets_of(csr.backend, self.widths, index_type(self.pieces))
        pieces, unused = xp.empty(2 * self.pieces, np.int32), xp.empty(0, np.int64)
        _launch(csr, _WRITE, hack_offsets, pieces, unused, unused)
        return hack_offsets, pieces


def _launch(csr: CSR, task: int, of_hacks: Array, pieces: Array, sample: Array, totals: Array) -> None:
    height = csr.shape[0]
    teams = min(_SAMPLED_HACKS, height // HACK // 8) if task == _SAMPLE else round_up(height, HACK) // HACK
    arrays = csr.row_offsets, csr.columns, csr.backend.xp.empty(height, csr.row_offsets.dtype)
    _find_pieces(csr.backend, teams, HACK, task, height, *arrays, of_hacks, pieces, sample, totals)


def _lies_within(offsets: Array, columns: Array, i: int, model: int) -> bool:
    """Whether the row `model` has an entry on each diagonal on which row i has one."""
    other, other_end = offsets[model], offsets[model + 1]
    for k in range(offsets[i], offsets[i + 1]):
        column = columns[k] - i + model
        while other < other_end and columns[other] < column:
            other += 1
        if other == other_end or columns[other] != column:
            return False
        other += 1
    return True


def _copy_model(offsets: Array, columns: Array, first: int, stop: int, model: int, pieces: Array, start: int) -> None:
    """Write the pieces of a hack whose rows all lie within one of them. Only shorter rows leave gaps in the masks."""
    begin, width, full = offsets[model], offsets[model + 1] - offsets[model], 0
    for i in share(first, stop):
        full |= 1 << i - first if offsets[i + 1] - offsets[i] == width else 0
    full = team_sum(full)
    if full == (1 << stop - first) - 1:
        for slot in share(0, width):
            pieces[2 * (start + slot)], pieces[2 * (start + slot) + 1] = columns[begin + slot] - model, full
        return
    for slot in range(width):
        diagonal, mask = columns[begin + slot] - model, 0
        for i in share(first, stop):
            if not full >> i - first & 1:
                k = lower_bound(columns, offsets[i], offsets[i + 1], i + diagonal)
                mask |= 1 << i - first if k < offsets[i + 1] and columns[k] == i + diagonal else 0
        pieces[2 * (start + slot)], pieces[2 * (start + slot) + 1] = diagonal, full | team_sum(mask)


def _merged(
    offsets: Array, columns: Array, first: int, stop: int, cursors: Array, most: int, pieces: Array, start: int
) -> int:
    """Take up to `most` of a hack's diagonals in ascending order, and write them unless `start` is negative.

    Return their number. Each row's cursor stands at its first entry that is not taken.
    """
    least, width = _NONE, 0
    for i in share(first, stop):
        cursors[i] = offsets[i]
        least = min(least, columns[offsets[i]] - i if offsets[i] < offsets[i + 1] else _NONE)
    diagonal = -team_max(-least)
    while diagonal < _NONE and width < most:
        mask, least = 0, _NONE
        for i in share(first, stop):
            k, end = cursors[i], offsets[i + 1]
            if k < end and columns[k] - i == diagonal:
                mask |= 1 << i - first
                k += 1
                cursors[i] = k
            least = min(least, columns[k] - i if k < end else _NONE)
        if start >= 0:
            pieces[2 * (start + width)], pieces[2 * (start + width) + 1] = diagonal, team_sum(mask)
        width += 1
        diagonal = -team_max(-least)
    return width


@RowKernel
def _find_pieces(
    h: int,
    task: int,
    height: int,
    offsets: Array,
    columns: Array,
    cursors: Array,
    of_hacks: Array,
    pieces: Array,
    sample: Array,
    totals: Array,
) -> None:
    """In a stencil, a hack's longest row has all its diagonals. Any other hack's rows are merged."""
    if task == _SAMPLE:  # by the golden ratio, so that no grid's period fools the count
        h = (h * 0x9E3779B9 & 0xFFFFFFFF) * (height // HACK) >> 32
    first, stop = HACK * h, min(HACK * h + HACK, height)
    entries, best, width, left = offsets[stop] - offsets[first], 0, 0, 0
    for i in share(first, stop):
        best = max(best, (offsets[i + 1] - offsets[i]) * HACK + i - first)
    best = team_max(best)
    longest, model = best // HACK, first + best % HACK
    if not (task == _ESTIMATE and HACK * sample[_PIECES] > 2 * sample[_ENTRIES]):
        is_even, misfits = (stop - first) * longest <= 2 * entries, 0
        for i in share(first, first if task == _WRITE else stop):
            misfits += 0 if is_even and not misfits and _lies_within(offsets, columns, i, model) else 1
        needs_merge = of_hacks[h + 1] - of_hacks[h] > longest if task == _WRITE else team_max(misfits) > 0
        if needs_merge:
            most = entries if task >= _COUNT else 16 + min(2 * entries // HACK, 256 if is_even else 16)
            width = _merged(offsets, columns, first, stop, cursors, most, pieces, of_hacks[h] if task == _WRITE else -1)
            for i in share(first, stop):  # each entry that is left counts as a piece
                left += offsets[i + 1] - cursors[i]
            left = team_sum(left)
        else:
            width = longest
            if task == _WRITE:
                _copy_model(offsets, columns, first, stop, model, pieces, of_hacks[h])
    if task == _WRITE:
        return
    for _one_thread in share(0, 1):
        of_hacks[h] = width
        if width:
            atomic_add(totals, _PIECES, width + left)
        if task == _SAMPLE:
            atomic_add(totals, _ENTRIES, entries)
        if longest > totals[_LONGEST_ROW]:
            atomic_max(totals, _LONGEST_ROW, longest)
        if left:
            totals[_IS_ROUGH] = 1

"""Finds the pieces of diagonals on which each hack of 32 rows has entries."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, atomic_max, share, team_max, team_sum
from psbd.formats.csr import CSR
from psbd.formats.elementwise import read
from psbd.formats.runs import index_type, round_up
from psbd.formats.scan import offsets_of

HACK = 32  # rows in a hack, one for each bit of a mask

_NONE = 2**40  # in place of a diagonal
_SAMPLED_HACKS = 256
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
        if may_estimate and hacks > 4 * _SAMPLED_HACKS:
            _merge(csr, _SAMPLE, widths, unused, totals, sample)
        _merge(csr, _ESTIMATE if may_estimate else _COUNT, widths, unused, sample, totals)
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
        _merge(csr, _WRITE, hack_offsets, pieces, unused, unused)
        return hack_offsets, pieces


def _merge(csr: CSR, task: int, of_hacks: Array, pieces: Array, sample: Array, totals: Array) -> None:
    height = csr.shape[0]
    teams = _SAMPLED_HACKS if task == _SAMPLE else round_up(height, HACK) // HACK
    arrays = csr.row_offsets, csr.columns, csr.backend.xp.empty(height, csr.row_offsets.dtype)
    _merge_rows(csr.backend, teams, HACK, task, height, *arrays, of_hacks, pieces, sample, totals)


@RowKernel
def _merge_rows(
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
    """Take the hack's diagonals in ascending order. Each row's cursor stands at its first entry that is not taken."""
    if task == _SAMPLE:  # by the golden ratio, so that no grid's period fools the count
        h = (h * 0x9E3779B9 & 0xFFFFFFFF) * (height // HACK) >> 32
    first, stop = HACK * h, min(HACK * h + HACK, height)
    entries, longest, least, width = offsets[stop] - offsets[first], 0, _NONE, 0
    is_ruled_out = task == _ESTIMATE and HACK * sample[_PIECES] > 2 * sample[_ENTRIES]
    for i in share(first, stop):
        longest = max(longest, offsets[i + 1] - offsets[i])
        if not is_ruled_out:
            cursors[i] = offsets[i]
            least = min(least, columns[offsets[i]] - i if offsets[i] < offsets[i + 1] else _NONE)
    longest, diagonal, most = team_max(longest), -team_max(-least), entries
    if task < _COUNT:
        most = 64 + min(4 * entries // HACK, 1024 if HACK * longest > 2 * entries else entries)
    while diagonal < _NONE and width < most:
        mask, least = 0, _NONE
        for i in share(first, stop):
            k, end = cursors[i], offsets[i + 1]
            if k < end and columns[k] - i == diagonal:
                mask |= 1 << i - first
                k += 1
                cursors[i] = k
            least = min(least, columns[k] - i if k < end else _NONE)
        if task == _WRITE:
            piece = of_hacks[h] + width
            pieces[2 * piece], pieces[2 * piece + 1] = diagonal, team_sum(mask)
        width += 1
        diagonal = -team_max(-least)
    if task == _WRITE:
        return
    left = 0
    if diagonal < _NONE:  # each entry that is left counts as a piece
        for i in share(first, stop):
            left += offsets[i + 1] - cursors[i]
        left = team_sum(left)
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

"""Transposes that need no sort of the entries: a symmetric pattern is shared, and diagonals map to diagonals."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, share, team_sum, zero
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.elementwise import entry_at, read
from psbd.formats.hdia import HDIA
from psbd.formats.hdia_pieces import HACK
from psbd.formats.lanes import STRETCH, in_stretches
from psbd.formats.runs import lower_bound, round_up, run_at
from psbd.formats.sums import have_one_pattern
from psbd.utils import checks

_MORE_PIECES = 1.05  # beyond this, HDIA may no longer suit the transpose
_EVEN_ROW = 128  # entries; with longer rows it pays to search the shorter of two


def transposed(A: Format, conjugate: bool, may_keep_format: bool) -> tuple[Format, bool]:
    """Return the transpose, and whether it has kept A's format. If that may not be, or might not suit, it is CSR."""
    may_be_symmetric = A.shape[0] == A.shape[1] and A.nnz > 0
    if isinstance(A, HDIA) and may_keep_format and A.nnz:
        if may_be_symmetric and (T := _by_diagonals(A, A, conjugate)):
            return T, True
        if (pattern := _transposed_pieces(A)) and (T := _by_diagonals(A, pattern, conjugate)):
            return T, True
        may_be_symmetric = False
    csr = A.as_csr()
    if may_be_symmetric and A.backend.asynchronous and (image := mirrored(csr, conjugate)):
        return (A.with_values_of(image), True) if may_keep_format else (image, False)
    result = csr.transposed(conjugate)
    # The CPU's counting sort is quicker than its search for each entry's image.
    if may_keep_format and may_be_symmetric and not A.backend.asynchronous and have_one_pattern(csr, result):
        return A.with_values_of(result), True
    return result, False


def mirrored(A: CSR, conjugate: bool) -> CSR | None:
    """Return the transpose on A's own pattern, or None soon after an entry is found to have no image."""
    backend, xp = A.backend, A.backend.xp
    out, is_lacking, done = xp.empty(A.nnz, A.dtype), xp.zeros(1, np.int64), xp.zeros(1, np.int64)
    numbers = A.shape[0], int(conjugate), int(A.longest_row > _EVEN_ROW)
    arrays = A.row_offsets, A.columns, A.values, out, is_lacking, done
    _mirror_entries(backend, *in_stretches(A.nnz), *numbers, *arrays)
    return A.with_values(out) if read(done)[0] == A.nnz else None


def _by_diagonals(A: HDIA, pattern: HDIA, conjugate: bool) -> HDIA | None:
    """Return the transpose on a given pattern, or None as soon as an entry of that has no image in A."""
    backend, xp = A.backend, A.backend.xp
    out, is_lacking = xp.empty(HACK * pattern.pieces.size // 2, A.dtype), xp.zeros(1, np.int64)
    arrays = pattern.hack_offsets, pattern.pieces, A.hack_offsets, A.pieces, A.values, out, is_lacking
    _mirror_diagonals(backend, pattern.hack_offsets.size - 1, 8, int(conjugate), *arrays)
    return None if read(is_lacking)[0] else pattern.with_values(out)


def _transposed_pieces(A: HDIA) -> HDIA | None:
    """Return the transpose's pattern. Each piece falls into two hacks, where the parts on one diagonal are joined."""
    backend, xp, (height, width), count = A.backend, A.backend.xp, A.shape, A.pieces.size // 2
    if height + width > checks.LOCAL_LIMIT:
        return None
    parts = xp.empty(2 * count, np.int32), xp.empty(2 * count, np.int32), xp.empty(2 * count)
    _cut_pieces(backend, A.hack_offsets.size - 1, 8, width, A.hack_offsets, A.pieces, *parts)
    joined = CSR.from_triplets(backend, (round_up(width, HACK) // HACK, height + width), *parts)
    if joined.nnz > _MORE_PIECES * count + 8:
        return None
    T = A.with_values(A.values[:0])
    T.shape, T.hack_offsets, T.pieces = (width, height), joined.row_offsets, xp.empty(2 * joined.nnz, np.int32)
    _pair(backend, joined.nnz, 1, width, joined.columns, joined.values, T.pieces)
    return T


@RowKernel
def _cut_pieces(
    h: int, width: int, hack_offsets: Array, pieces: Array, hacks: Array, diagonals: Array, masks: Array
) -> None:
    """Diagonals count from `-width`. A part without entries goes to the other part's hack."""
    for piece in share(hack_offsets[h], hack_offsets[h + 1]):
        column, mask = HACK * h + pieces[2 * piece], pieces[2 * piece + 1] & 0xFFFFFFFF
        moved = mask << column % HACK
        low, high = moved & 0xFFFFFFFF, moved >> HACK
        hacks[2 * piece], hacks[2 * piece + 1] = column // HACK + int(low == 0), column // HACK + int(high != 0)
        diagonals[2 * piece], diagonals[2 * piece + 1] = width - pieces[2 * piece], width - pieces[2 * piece]
        masks[2 * piece], masks[2 * piece + 1] = low, high


@RowKernel
def _pair(piece: int, width: int, diagonals: Array, masks: Array, pieces: Array) -> None:
    pieces[2 * piece], pieces[2 * piece + 1] = diagonals[piece] - width, int(masks[piece])


@RowKernel
def _mirror_entries(
    t: int,
    height: int,
    conjugate: int,
    by_length: int,
    offsets: Array,
    columns: Array,
    values: Array,
    out: Array,
    is_lacking: Array,
    done: Array,
) -> None:
    """Each entry looks for its image. With `by_length` only that of the longer row does, and swaps the two.

    That spares the searches in long rows, but its scattered stores cost more than the searches in short ones.
    """
    i, count, has_failed, first = 0, 0, is_lacking[0] != 0, t * STRETCH
    for k in share(first, first if has_failed else min(first + STRETCH, offsets[height])):
        if has_failed:
            continue
        i = run_at(offsets, height, i, k)
        j = columns[k]
        longer_by = offsets[i + 1] - offsets[i] - (offsets[j + 1] - offsets[j]) if by_length else 1
        looks = longer_by > 0 or (longer_by == 0 and j >= i)
        if looks or k == first:  # a few of the others check too, so that most patterns fail early
            image = lower_bound(columns, offsets[j], offsets[j + 1], i) if j != i else k
            if image == offsets[j + 1] or columns[image] != i:
                is_lacking[0], has_failed = 1, True
            elif looks:
                out[k], count = entry_at(values, image, conjugate), count + 1
                if by_length and j != i:
                    out[image], count = entry_at(values, k, conjugate), count + 1
    count = team_sum(count)
    for _one_thread in share(0, 1 if count else 0):
        atomic_add(done, 0, count)


def _image(hack_offsets: Array, pieces: Array, h: int, diagonal: int, mask: int, guess: int) -> int:
    """Return the piece of hack h that has entries on a diagonal in all rows of a mask, or -1 if there is none.

    `guess` is the number of pieces behind it in a stencil. An empty mask needs no piece.
    """
    if not mask:
        return 0
    begin, end = hack_offsets[h], hack_offsets[h + 1]
    piece = max(begin, end - 1 - guess)
    while piece > begin and pieces[2 * piece] > diagonal:
        piece -= 1
    while piece < end and pieces[2 * piece] < diagonal:
        piece += 1
    return piece if piece < end and pieces[2 * piece] == diagonal and pieces[2 * piece + 1] & mask == mask else -1


@RowKernel
def _mirror_diagonals(
    h: int,
    conjugate: int,
    own_offsets: Array,
    own_pieces: Array,
    hack_offsets: Array,
    pieces: Array,
    values: Array,
    out: Array,
    is_lacking: Array,
) -> None:
    """A piece of the transpose takes its values from the end of one piece and the start of another."""
    if is_lacking[0]:
        return
    first = own_offsets[h]
    for piece in range(first, own_offsets[h + 1]):
        diagonal, mask = own_pieces[2 * piece], own_pieces[2 * piece + 1] & 0xFFFFFFFF
        source, shift = h + diagonal // HACK, diagonal & HACK - 1
        low = _image(hack_offsets, pieces, source, -diagonal, mask << shift & 0xFFFFFFFF, piece - first)
        high = _image(hack_offsets, pieces, source + 1, -diagonal, mask >> HACK - shift, piece - first)
        if min(low, high) < 0:
            is_lacking[0] = 1
            break
        for lane in share(0, HACK):
            place = HACK * (low if lane + shift < HACK else high - 1) + lane + shift
            out[HACK * piece + lane] = entry_at(values, place, conjugate) if mask >> lane & 1 else zero(values)

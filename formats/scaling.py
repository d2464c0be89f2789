"""diag(left) A diag(right), in A's own format and in any precision."""

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.hdia import HDIA
from psbd.formats.hdia_pieces import HACK
from psbd.formats.hll import HLL
from psbd.formats.hll_layout import IN_RUNS, WIDE
from psbd.formats.runs import round_up


def scaled(A: CSR, left: Array, right: Array) -> CSR:
    """Return it in A's type, with A's pattern. An array of one entry stands for a constant."""
    out = A.backend.xp.empty(A.nnz, A.dtype)
    _scale_csr(A, left, right, out)
    return A.with_values(out)


def scale_into(target: Format, A: Format, left: Array, right: Array) -> None:
    """Give the scaled values to a `blank` of A. Each is computed in double precision, and rounded once."""
    backend, height, arrays = A.backend, A.shape[0], (A.values, left, right, target.values)
    if isinstance(A, HDIA):
        _scale_diagonals(backend, round_up(height, HACK), 1, height, A.hack_offsets, A.pieces, *arrays)
    elif isinstance(A, HLL):
        _scale_hacks(
            backend, height, 1, A.hack_size, A.run, A.window, A.hacks, A.shifts, A.sorted_lengths, A.steps, *arrays
        )
    elif A.is_in_csr_order:
        _scale_csr(A.as_csr(), left, right, target.values)
    else:
        csr = A.as_csr()
        result = csr.blank(target.dtype)
        _scale_csr(csr, left, right, result.values)
        target.fill(result)
        return
    target.note_new_values()


def _scale_csr(A: CSR, left: Array, right: Array, out: Array) -> None:
    if A.nnz:
        A.each_row(_scale_rows, A.values, left, right, out, int(left.size > 1), int(right.size > 1))


@RowKernel
def _scale_rows(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    left: Array,
    right: Array,
    out: Array,
    left_step: int,
    right_step: int,
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        out[k] = left[i * left_step] * values[k] * right[columns[k] * right_step]


@RowKernel
def _scale_diagonals(
    i: int, height: int, hack_offsets: Array, pieces: Array, values: Array, left: Array, right: Array, out: Array
) -> None:
    lane, factor = i & HACK - 1, left[min(i, height - 1)]
    for piece in range(hack_offsets[i // HACK], hack_offsets[i // HACK + 1]):
        is_entry, value = pieces[2 * piece + 1] >> lane & 1, factor * values[HACK * piece + lane]
        out[HACK * piece + lane] = value * right[i + pieces[2 * piece]] if is_entry else zero(values)


@RowKernel
def _scale_hacks(
    p: int,
    size: int,
    run: int,
    window: int,
    hacks: Array,
    shifts: Array,
    lengths: Array,
    steps: Array,
    values: Array,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    h, factor = p // size, left[p + (shifts[p] if window else 0)]
    lane, kind, column = p - h * size, hacks[4 * h + 3], hacks[4 * h + 2]
    words, entries = 1 + (kind & WIDE), run if kind & IN_RUNS else 1
    word, place = hacks[4 * h + 1] * size + lane * words, hacks[4 * h] * size + lane
    for _first in range(0, lengths[p], entries):
        column += steps[word] + (steps[word + 1] << 16 if words == 2 else 0) - 1
        word += words * size
        for _inside in range(entries):
            column += 1
            out[place] = factor * values[place] * right[column]
            place += size

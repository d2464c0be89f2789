"""The lossless compression of HLL's column indices.

A column is stored as the step from the one before it in its row, and a row's first from the lowest first column in
its hack. A hack's steps take 16 bits each if all of them fit, and else 32. If all rows of a hack consist of runs of
`run` consecutive columns, as with several unknowns at each node of a mesh, only the first of each run has a step.

Each hack has four numbers: where its values start and where its steps start, both in units of the hack size, its
lowest column, and its kind. Steps lie slot by slot, like the values, in an array of 16-bit words.
"""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.base import CSR
from psbd.formats.scan import offsets_of
from psbd.utils.errors import InputError

WIDE, IN_RUNS = 1, 2  # the bits of a kind; the kernels hold the same numbers
KINDS = range(4)
_LONGEST_RUN = 6
_NO_COLUMN = 2**31 - 1


def encode(csr: CSR, order: Array, widths: Array, hack_size: int) -> tuple[int, Array, Array]:
    """Return the length of a run, the hacks' numbers and the steps, given the row at each position."""
    backend, xp, height = csr.backend, csr.backend.xp, csr.shape[0]
    firsts, of_rows = xp.empty((2, height), np.int32)
    lowest, flaws = xp.empty((2, widths.size), np.int32)
    _survey_row(backend, height, 1, order, csr.row_offsets, csr.columns, firsts, of_rows)
    _survey_hack(backend, widths.size, 1, hack_size, height, firsts, of_rows, lowest, flaws)

    slots = int(widths.sum())
    run = _best_run(widths, flaws, slots)
    in_runs = _consist_of_runs(flaws, run) & (run > 1)
    step_offsets = offsets_of(backend, xp.where(in_runs, widths // run, widths) * (1 + (flaws & WIDE)))
    words = int(step_offsets[-1])
    if max(slots, words) >= 2**31:
        raise InputError(f"format 'hll' holds fewer than 2³⁰ slots of {hack_size} entries: take a larger hack size")
    columns = offsets_of(backend, widths)[:-1], step_offsets[:-1], lowest, (flaws & WIDE) + IN_RUNS * in_runs
    hacks = xp.stack([column.astype(np.int32) for column in columns], axis=1).ravel()
    steps = xp.zeros(words * hack_size, np.uint16)
    _write_steps(backend, height, 1, hack_size, run, hacks, order, csr.row_offsets, csr.columns, steps)
    return run, hacks, steps


def _consist_of_runs(flaws: Array, run: int) -> Array:
    return (flaws >> run) & 1 == 0


def _best_run(widths: Array, flaws: Array, slots: int) -> int:
    """Return the length of a run that saves the most steps, or 1 if none saves more than a tenth of them."""
    best, most_saved = 1, 0.1 * slots
    for run in range(2, _LONGEST_RUN + 1):
        saved = int((widths * _consist_of_runs(flaws, run)).sum()) * (1 - 1 / run)
        if saved > most_saved:
            best, most_saved = run, saved
    return best


@RowKernel
def _survey_row(p: int, order: Array, offsets: Array, columns: Array, firsts: Array, flaws: Array) -> None:
    """Beside WIDE, bit k of the flaws says that the row does not consist of runs of k."""
    begin, end, found = offsets[order[p]], offsets[order[p] + 1], 0
    for k in range(begin + 1, end):
        found |= WIDE if columns[k] - columns[k - 1] > 0xFFFF else 0
    for run in range(2, _LONGEST_RUN + 1):
        if (end - begin) % run:
            found |= 1 << run
        else:
            slot = 1
            for k in range(begin + 1, end):
                found |= 1 << run if slot and columns[k] != columns[k - 1] + 1 else 0
                slot = slot + 1 if slot + 1 < run else 0
    firsts[p], flaws[p] = columns[begin] if begin < end else _NO_COLUMN, found


@RowKernel
def _survey_hack(h: int, size: int, height: int, firsts: Array, of_rows: Array, lowest: Array, flaws: Array) -> None:
    low, high, found = _NO_COLUMN, 0, 0
    for p in range(h * size, min(h * size + size, height)):
        low, high = min(low, firsts[p]), max(high, firsts[p] if firsts[p] < _NO_COLUMN else 0)
        found |= of_rows[p]
    lowest[h], flaws[h] = low, found | (WIDE if high - low > 0xFFFF else 0)


@RowKernel
def _write_steps(
    p: int, size: int, run: int, hacks: Array, order: Array, offsets: Array, columns: Array, steps: Array
) -> None:
    hack, begin = 4 * (p // size), offsets[order[p]]
    words, entries = 1 + (hacks[hack + 3] & WIDE), run if hacks[hack + 3] & IN_RUNS else 1
    word, before = hacks[hack + 1] * size + p % size * words, hacks[hack + 2]
    for k in range(0, (offsets[order[p] + 1] - begin) // entries):
        step = columns[begin + k * entries] - before
        steps[word] = step & 0xFFFF
        if words == 2:
            steps[word + 1] = step >> 16
        before += step + entries - 1
        word += words * size


@RowKernel
def decode(
    p: int, size: int, run: int, hacks: Array, order: Array, steps: Array, offsets: Array, columns: Array
) -> None:
    """Write the columns of the row at position p into a CSR matrix."""
    hack, begin = 4 * (p // size), offsets[order[p]]
    words, entries = 1 + (hacks[hack + 3] & WIDE), run if hacks[hack + 3] & IN_RUNS else 1
    word, column = hacks[hack + 1] * size + p % size * words, hacks[hack + 2]
    for k in range(0, (offsets[order[p] + 1] - begin) // entries):
        column += steps[word] + (steps[word + 1] << 16 if words == 2 else 0)
        for inside in range(0, entries):
            columns[begin + k * entries + inside] = column + inside
        column += entries - 1
        word += words * size

"""The lossless compression of HLL's column indices.

A column is stored as the step from the one before it in its row, and a row's first from the lowest first column in
its hack. A hack's steps take 16 bits each if all of them fit, and else 32. If all rows of a hack consist of runs of
`run` consecutive columns, as with several unknowns at each node of a mesh, only the first of each run has a step.

Each hack has four numbers: where its values start and where its steps start, both in units of the hack size, its
lowest column, and its kind. Steps lie slot by slot, like the values, in an array of 16-bit words.
"""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.csr import CSR
from psbd.formats.hll_layout import IN_RUNS, WIDE, HackLayout, kind_of
from psbd.formats.lanes import lanes_across
from psbd.formats.scan import offsets_of
from psbd.fusion import Scratch, run_twin
from psbd.utils.errors import InputError

_SLOT_BITS = 30  # one prefix sum counts the slots in these bits, and the words above them
_DECODE = Twin("psbd.formats.kernels.hll_columns", "decode_hacks")


def encode(csr: CSR, layout: HackLayout, run: int) -> tuple[Array, Array, Array]:
    """Return the hacks' numbers, the length of the row at each position, and the steps."""
    backend, xp, height, size = csr.backend, csr.backend.xp, csr.shape[0], layout.hack_size
    if layout.entries // size >> _SLOT_BITS:
        raise InputError(f"format 'hll' holds fewer than 2³⁰ slots of {size} entries: take a larger hack size")
    words = sum(_words(slots, kind_of(flaws, run), run) for flaws, slots in layout.slots.items())
    sizes, hacks = xp.empty(layout.widths.size, np.int64), xp.empty(4 * layout.widths.size, np.int32)
    lengths = xp.empty(height, np.uint8 if layout.longest_row < 256 else np.int32)
    steps = xp.zeros(words * size, np.uint16)
    _measure_hack(backend, sizes.size, 1, run, layout.widths, layout.flaws, sizes)
    of_hacks = offsets_of(backend, sizes), layout.lowest, layout.flaws
    arrays = layout.shifts, csr.row_offsets, csr.columns, hacks, lengths, steps
    _write_steps(backend, height, lanes_across(csr.nnz, height), size, run, layout.window, *of_hacks, *arrays)
    return hacks, lengths, steps


def decode(numbers: tuple[int, int, int], arrays: tuple[Array, ...], csr: CSR) -> None:
    """Write a CSR matrix's columns and values, given the hack size, run and window, and the arrays of `_decode_row`."""
    backend, height = csr.backend, csr.shape[0]
    if backend.asynchronous:
        arguments = *numbers, height, *arrays, csr.row_offsets, Scratch(csr.columns)
        run_twin(backend, _DECODE, arguments, csr.values, Grid(height, block=128))
    else:
        _decode_row(backend, height, 1, *numbers, *arrays, csr.row_offsets, csr.columns, csr.values)


def _words(slots: int, kind: int, run: int) -> int:
    return (slots // run if kind & IN_RUNS else slots) * (1 + (kind & WIDE))


@RowKernel
def _measure_hack(h: int, run: int, widths: Array, flaws: Array, sizes: Array) -> None:
    sizes[h] = _words(widths[h], kind_of(flaws[h], run), run) << _SLOT_BITS | widths[h]


@RowKernel
def _write_steps(
    p: int,
    size: int,
    run: int,
    window: int,
    starts: Array,
    lowest: Array,
    flaws: Array,
    shifts: Array,
    offsets: Array,
    columns: Array,
    hacks: Array,
    lengths: Array,
    steps: Array,
) -> None:
    h, i = p // size, p + (shifts[p] if window else 0)
    lane, kind, first_word, begin = p - h * size, kind_of(flaws[h], run), starts[h] >> _SLOT_BITS, offsets[i]
    if lane == 0:
        hacks[4 * h], hacks[4 * h + 1] = starts[h] & (1 << _SLOT_BITS) - 1, first_word
        hacks[4 * h + 2], hacks[4 * h + 3] = lowest[h], kind
    length, words, entries = offsets[i + 1] - begin, 1 + (kind & WIDE), run if kind & IN_RUNS else 1
    lengths[p] = length
    for slot in share(0, length // run if kind & IN_RUNS else length):
        k, word = begin + slot * entries, first_word * size + (slot * size + lane) * words
        step = columns[k] - (columns[k - 1] if slot else lowest[h])
        steps[word] = step & 0xFFFF
        if words == 2:
            steps[word + 1] = step >> 16


@RowKernel
def _decode_row(
    p: int,
    size: int,
    run: int,
    window: int,
    hacks: Array,
    shifts: Array,
    steps: Array,
    stored: Array,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    h, i = p // size, p + (shifts[p] if window else 0)
    lane, kind = p - h * size, hacks[4 * h + 3]
    words, entries = 1 + (kind & WIDE), run if kind & IN_RUNS else 1
    word, place, column = hacks[4 * h + 1] * size + lane * words, hacks[4 * h] * size + lane, hacks[4 * h + 2]
    inside = 0  # of the run
    for k in range(offsets[i], offsets[i + 1]):
        column += 1 if inside else steps[word] + (steps[word + 1] << 16 if words == 2 else 0)
        word += 0 if inside else words * size
        columns[k], values[k] = column, stored[place]
        place, inside = place + size, inside + 1 if inside + 1 < entries else 0

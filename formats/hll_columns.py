"""The lossless compression of HLL's column indices.

A column is stored as the step from the one before it in its row, and a row's first from the lowest first column in
its hack. A hack's steps take 16 bits each if all of them fit, and else 32. If all rows of a hack consist of runs of
`run` consecutive columns, as with several unknowns at each node of a mesh, only the first of each run has a step.

Each hack has four numbers: where its values start and where its steps start, both in units of the hack size, its
lowest column, and its kind. Steps lie slot by slot, like the values, in an array of 16-bit words.
"""

import numpy as np

from psbd.backend import Array, Backend
from psbd.errors import InputError
from psbd.formats.csr import CSR
from psbd.formats.runs import offsets_of, spread

WIDE, IN_RUNS = 1, 2  # the bits of a kind; the kernels hold the same numbers
KINDS = range(4)
_RUNS = (2, 3, 4, 5, 6)


def encode(csr: CSR, positions: Array, slots: Array, widths: Array, hack_size: int) -> tuple[int, Array, Array]:
    """Return the length of a run, the hacks' numbers and the steps, given each entry's position and slot."""
    backend, xp = csr.backend, csr.backend.xp
    hack_of_entry, firsts = positions // hack_size, xp.flatnonzero(slots == 0)

    def hacks_with(entries: Array) -> Array:
        marked = xp.zeros(widths.size, bool)
        marked[hack_of_entry[entries]] = True
        return marked

    first_columns = spread(backend, csr.columns[firsts], positions[firsts], widths.size * hack_size, 2**31 - 1)
    lowest = first_columns.reshape(-1, hack_size).min(axis=1)
    steps = csr.columns - xp.roll(csr.columns, 1)
    steps[firsts] = csr.columns[firsts] - lowest[hack_of_entry[firsts]]

    run, in_runs, most_saved = 1, xp.zeros(widths.size, bool), 0.1 * int(widths.sum())
    jumps, lasts = xp.flatnonzero(steps != 1), xp.flatnonzero(xp.roll(slots, -1) == 0)
    for length in _RUNS:
        fits = ~(hacks_with(jumps[slots[jumps] % length > 0]) | hacks_with(lasts[(slots[lasts] + 1) % length > 0]))
        if (saved := int((widths * fits).sum()) * (1 - 1 / length)) > most_saved:
            run, in_runs, most_saved = length, fits, saved
    del jumps, lasts

    kinds = WIDE * hacks_with(steps >= 2**16) + IN_RUNS * in_runs
    runs, words = _sizes(backend, kinds, run)
    step_offsets = offsets_of(backend, widths // runs * words)
    if max(int(widths.sum()), int(step_offsets[-1])) >= 2**31:
        raise InputError(f"format 'hll' holds fewer than 2³⁰ slots of {hack_size} entries: take a larger hack size")
    columns = offsets_of(backend, widths)[:-1], step_offsets[:-1], lowest, kinds
    hacks = xp.stack([column.astype(np.int32) for column in columns], axis=1).ravel()

    has_step, places, is_wide = _places(backend, run, hacks, positions, slots, hack_size)
    steps = steps[has_step]
    stored = spread(backend, (steps & 0xFFFF).astype(np.uint16), places, int(step_offsets[-1]) * hack_size)
    stored[places[is_wide] + 1] = (steps[is_wide] >> 16).astype(np.uint16)
    return run, hacks, stored


def decode(
    backend: Backend, run: int, hacks: Array, stored: Array, positions: Array, slots: Array, hack_size: int
) -> Array:
    """Return the columns of all entries, which must be listed row by row."""
    has_step, places, is_wide = _places(backend, run, hacks, positions, slots, hack_size)
    own_steps = stored[places].astype(np.int32)
    own_steps[is_wide] += stored[places[is_wide] + 1].astype(np.int32) << 16
    walked = offsets_of(backend, spread(backend, own_steps, has_step, slots.size, padding=1))
    return hacks[2::4][positions // hack_size] + walked[1:] - walked[backend.xp.arange(slots.size) - slots]


def _sizes(backend: Backend, kinds: Array, run: int) -> tuple[Array, Array]:
    """Return how many entries share a step, and how many words it takes."""
    return backend.xp.where(kinds & IN_RUNS, run, 1).astype(np.int16), (1 + (kinds & WIDE)).astype(np.int16)


def _places(
    backend: Backend, run: int, hacks: Array, positions: Array, slots: Array, hack_size: int
) -> tuple[Array, Array, Array]:
    """Return the entries that have a step, where its first word lies, and which of those steps have a second."""
    runs, words = _sizes(backend, hacks[3::4], run)
    has_step = backend.xp.flatnonzero(slots % runs[positions // hack_size] == 0)
    hack, lanes = positions[has_step] // hack_size, positions[has_step] % hack_size
    inside = (slots[has_step] // runs[hack] * hack_size + lanes) * words[hack]
    return has_step, hacks[1::4].astype(np.int64)[hack] * hack_size + inside, backend.xp.flatnonzero(words[hack] == 2)

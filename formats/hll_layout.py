"""The order of HLL's rows and the kinds of its hacks, from one wait for the device."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, atomic_max, share, team_max
from psbd.formats.csr import CSR
from psbd.formats.elementwise import copied, read
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import round_up
from psbd.fusion import run_twin

WIDE, IN_RUNS = 1, 2  # the bits of a hack's kind; the kernels hold the same numbers

_WINDOWS = (0, 256, 1024)  # of rows that are sorted by length; each divides the CPU's chunk
_WORTH_SORTING = 0.96  # a wider window scatters the accesses to x and y, so it must save this much
_LONGEST_RUN = 6
_FLAWS = 2 << _LONGEST_RUN  # the number of their combinations
_LONGEST_ROW = len(_WINDOWS) * _FLAWS  # its place among the totals
_NO_COLUMN = 2**31 - 1
_SORT = Twin("psbd.formats.kernels.windows", "sort_windows", _WINDOWS[1:])


class HackLayout(NamedTuple):
    """How HLL would store a matrix. The arrays but `shifts` have an entry for each hack."""

    hack_size: int
    window: int  # 0 if the rows are not sorted
    shifts: Array  # position p holds row p + shifts[p]; empty without a window
    widths: Array
    lowest: Array  # first column
    flaws: Array  # WIDE, and bit k if some row does not consist of runs of k consecutive columns
    slots: dict[int, int]  # the sum of the widths of the hacks with each combination of flaws
    longest_row: int

    @classmethod
    def of(cls, csr: CSR, hack_size: int) -> "HackLayout":
        """Measure the hacks under each window, and take the best."""
        backend, xp, height = csr.backend, csr.backend.xp, csr.shape[0]
        hacks, windows = round_up(height, hack_size) // hack_size, len(_WINDOWS)
        of_rows, shifts = xp.empty(height, np.int64), _shifts(csr)
        of_hacks, totals = xp.empty(3 * windows * hacks, np.int32), xp.zeros(_LONGEST_ROW + 1, np.int64)
        _survey_row(backend, height, lanes_for(csr.nnz // 4, height), csr.row_offsets, csr.columns, of_rows)
        arrays = shifts, csr.row_offsets, of_rows, of_hacks, totals
        in_turn = min(16, 1 + hacks // 4096)
        teams = -(-hacks // in_turn)
        _survey_hacks(backend, windows * teams, 8, teams, in_turn, hacks, hack_size, height, *arrays)

        counts, best = read(totals), 0
        sizes = [sum(counts[k * _FLAWS : (k + 1) * _FLAWS]) for k in range(windows)]
        for k in range(1, windows):
            if sizes[k] < _WORTH_SORTING * sizes[best]:
                best = k
        shifts = copied(shifts[(best - 1) * height : best * height]) if best else xp.empty(0, np.int16)
        widths, lowest, flaws = (of_hacks[k * hacks : (k + 1) * hacks] for k in range(3 * best, 3 * best + 3))
        slots = {found: count for found, count in enumerate(counts[best * _FLAWS : (best + 1) * _FLAWS]) if count}
        return cls(hack_size, _WINDOWS[best], shifts, widths, lowest, flaws, slots, counts[_LONGEST_ROW])

    @property
    def entries(self) -> int:
        """The number of values, padding included."""
        return self.hack_size * sum(self.slots.values())

    def best_run(self) -> int:
        """Return the length of a run that saves the most steps, or 1 if none saves more than a tenth of them."""
        best, most_saved = 1, 0.1 * sum(self.slots.values())
        for run in range(2, _LONGEST_RUN + 1):
            saved = sum(count for flaws, count in self.slots.items() if kind_of(flaws, run) & IN_RUNS) * (1 - 1 / run)
            if saved > most_saved:
                best, most_saved = run, saved
        return best


def kind_of(flaws: int, run: int) -> int:
    """Return a hack's kind. Row kernels call it too."""
    return flaws & WIDE | (IN_RUNS if run > 1 and not flaws >> run & 1 else 0)


def _shifts(csr: CSR) -> Array:
    """Sort the rows of each window by falling length, stably. Return the shifts under one window after the other."""
    backend, height, widest = csr.backend, csr.shape[0], _WINDOWS[-1]
    shifts = backend.xp.empty(2 * height, np.int16)
    if backend.asynchronous:
        run_twin(backend, _SORT, (csr.row_offsets,), shifts, Grid(round_up(height, widest) // 2, widest // 2))
        return shifts
    lengths = np.pad(csr.row_lengths, (0, -height % widest))
    for part, window in zip(shifts.reshape(2, height), _WINDOWS[1:], strict=True):
        order = np.argsort(-lengths.reshape(-1, window), axis=1, kind="stable")
        part[:] = (order - np.arange(window)).ravel()[:height]
    return shifts


def _consists_of_runs(columns: Array, begin: int, end: int, run: int) -> bool:
    k = begin
    while k + run <= end and columns[k + run - 1] - columns[k] == run - 1:
        k += run
    return k == end


@RowKernel
def _survey_row(i: int, offsets: Array, columns: Array, of_rows: Array) -> None:
    """Note the row's first column above its flaws."""
    begin, end = offsets[i], offsets[i + 1]
    flaws = 0
    if end > begin and columns[end - 1] - columns[begin] > 0xFFFF:
        for k in share(begin + 1, end):
            flaws |= WIDE if columns[k] - columns[k - 1] > 0xFFFF else 0
        flaws = team_max(flaws)
    for run in range(2, _LONGEST_RUN + 1):
        flaws |= 0 if _consists_of_runs(columns, begin, end, run) else 1 << run
    of_rows[i] = (columns[begin] if begin < end else _NO_COLUMN) * _FLAWS + flaws


@RowKernel
def _survey_hacks(
    t: int,
    teams: int,
    in_turn: int,
    hacks: int,
    size: int,
    height: int,
    shifts: Array,
    offsets: Array,
    of_rows: Array,
    of_hacks: Array,
    totals: Array,
) -> None:
    """A team takes several hacks under one window, since neighbours mostly add to the same total."""
    window, first_hack, slots, last_flaws, longest = t // teams, t % teams * in_turn, 0, 0, 0
    for h in range(first_hack, min(first_hack + in_turn, hacks)):
        width, low, high, own, flaws = 0, _NO_COLUMN, 0, 0, 0
        for p in share(h * size, min(h * size + size, height)):
            i = p + (shifts[(window - 1) * height + p] if window else 0)
            width, first = max(width, offsets[i + 1] - offsets[i]), of_rows[i] // _FLAWS
            low, high = min(low, first), max(high, first if first < _NO_COLUMN else 0)
            own |= of_rows[i] & _FLAWS - 1
        width, low, high = team_max(width), -team_max(-low), team_max(high)
        for bit in range(_LONGEST_RUN + 1):
            flaws |= team_max(own & 1 << bit)
        flaws |= WIDE if high - low > 0xFFFF else 0
        place = 3 * window * hacks + h
        of_hacks[place], of_hacks[place + hacks], of_hacks[place + 2 * hacks] = width, low, flaws
        if slots and flaws != last_flaws:
            _add_once(totals, window * _FLAWS + last_flaws, slots)
            slots = 0
        slots, last_flaws, longest = slots + width, flaws, max(longest, width)
    _add_once(totals, window * _FLAWS + last_flaws, slots)
    for _one_thread in share(0, 1):
        if longest > totals[_LONGEST_ROW]:
            atomic_max(totals, _LONGEST_ROW, longest)


def _add_once(totals: Array, place: int, count: int) -> None:
    for _one_thread in share(0, 1):
        atomic_add(totals, place, count)

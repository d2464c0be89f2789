"""Hacked ELLPACK, the GPU format of PSBLAS, with compressed indices and rows sorted by length."""

from typing import Any, Self

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats import hll_columns
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.hll_layout import HackLayout, kind_of
from psbd.formats.lanes import lanes_across
from psbd.formats.raw import RawArrays
from psbd.formats.runs import index_type, round_up, runs_and_places, spread
from psbd.formats.scan import offsets_of
from psbd.fusion import Rows, Source, sharers_of
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

_LARGEST_HACK = 4096


class HLL(Format):
    """Hacked ELLPACK, for meshes and finite elements on a GPU.

    Rows in hacks of `hack_size`, each hack padded to its longest row and stored slot by slot.

    So a warp, with a thread for each row, reads consecutive memory. Padding is skipped by the row's length, and
    cannot bring a NaN of x into a result. Where it saves padding, the rows of each window are sorted by length:
    position p holds row `p + shifts[p]`. The columns are compressed into `hacks` and `steps`; see `hll_columns`.
    """

    name = "hll"

    def __init__(self, csr: CSR, dtype: DType | None, layout: HackLayout) -> None:
        super().__init__(csr)
        self.dtype = csr.dtype if dtype is None else dtype
        self._require(layout.entries, index_bytes=4)
        self.hack_size, self.window, self.shifts = layout.hack_size, layout.window, layout.shifts
        self.run = layout.best_run()
        self._kinds = sum({1 << kind_of(flaws, self.run) for flaws in layout.slots})
        self.hacks, self.sorted_lengths, self.steps = hll_columns.encode(csr, layout, self.run)
        self.values = self.backend.xp.empty(layout.entries, self.dtype)
        self._fill(csr)

    @classmethod
    def from_csr(cls, csr: CSR, dtype: DType | None = None, hack_size: int = 32) -> Self:
        return cls(csr, dtype, HackLayout.of(csr, cls.checked_hack_size(hack_size)))

    @staticmethod
    def checked_hack_size(size: object) -> int:
        if (number := checks.whole_number(size, "the hack size", least=32)) % 32 or number > _LARGEST_HACK:
            raise InputError(f"the hack size must be a multiple of 32 up to {_LARGEST_HACK}, not {size}")
        return number

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return HackLayout.of(csr, 32).entries

    def pattern(self) -> tuple[Any, ...]:
        return self.hack_size, self.run, self.hacks, self.shifts, self.sorted_lengths, self.steps

    def as_csr(self, dtype: DType | None = None) -> CSR:
        backend, xp, height = self.backend, self.backend.xp, self.shape[0]
        lengths = xp.empty(height, np.int32)
        _unsort_length(backend, height, 1, self.window, self.shifts, self.sorted_lengths, lengths)
        offsets = offsets_of(backend, lengths, index_type(self.nnz))
        csr = CSR(backend, self.shape, offsets, xp.empty(self.nnz, np.int32), xp.empty(self.nnz, self.dtype))
        arrays = self.hacks, self.shifts, self.steps, self.values
        hll_columns.decode((self.hack_size, self.run, self.window), arrays, csr)
        return csr.astype(dtype)

    def with_values_of(self, csr: CSR) -> Self:
        other = self.with_values(self.backend.xp.empty(self.values.size, csr.dtype))
        other._fill(csr)
        return other

    def _fill(self, csr: CSR) -> None:
        height, size = self.shape[0], self.hack_size
        numbers = size, height, self.values.size // size, self.window
        arrays = self.hacks, self.shifts, self.values, csr.row_offsets, csr.values
        _write(self.backend, round_up(height, size), lanes_across(self.nnz, self.shape[0]), *numbers, *arrays)

    def rows(self, x: Source, dtype: DType) -> Rows:
        twin = Twin("psbd.formats.kernels.hll", "hll_rows", (self.hack_size, self.run, self._kinds))
        arguments = self.hacks, self.sorted_lengths, self.window, self.shifts, self.steps, self.values
        return Rows(twin, arguments, x, self.shape[0], dtype, sharers=sharers_of(x, dtype))

    def write_arrays(self, base: int) -> dict[str, Any]:
        backend, csr, size = self.backend, self.to_csr(), self.hack_size
        hack_offsets = offsets_of(backend, _widths(backend, csr.row_lengths, size)) * size
        total = int(hack_offsets[-1])
        self._require(total, index_bytes=4)
        rows, slots = csr.rows_and_slots()
        places = _places(hack_offsets, size, rows, slots)
        on_diagonal = backend.xp.flatnonzero(rows == csr.columns)
        return {
            "hack_size": size,
            "hack_offsets": hack_offsets + base,
            "row_lengths": csr.row_lengths,
            "diagonal_positions": spread(backend, slots[on_diagonal], rows[on_diagonal], self.shape[0], -1) + base,
            "columns": spread(backend, csr.columns, places, total, padding=-1) + base,
            "values": spread(backend, csr.values, places, total),
        }

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        backend, size = raw.backend, cls.checked_hack_size(raw.number("hack_size"))
        values, hack_of_row = raw.array("values", None), backend.xp.arange(raw.shape[0]) // size
        hack_offsets = raw.offsets("hack_offsets", round_up(raw.shape[0], size) // size, values.size)
        widths = (hack_offsets[1:] - hack_offsets[:-1]) // size
        rows, slots = runs_and_places(backend, offsets_of(backend, raw.row_lengths(widths[hack_of_row])))
        places = _places(hack_offsets, size, rows, slots)
        return rows, raw.indices("columns", values.size)[places], values[places]


def _widths(backend: Backend, lengths: Array, hack_size: int) -> Array:
    """Return the longest of each hack's row lengths."""
    padded = backend.xp.zeros(round_up(lengths.size, hack_size), lengths.dtype)
    padded[: lengths.size] = lengths
    return padded.reshape(-1, hack_size).max(axis=1)


def _places(hack_offsets: Array, hack_size: int, rows: Array, slots: Array) -> Array:
    """Return where the entries with these rows and slots lie."""
    return hack_offsets[rows // hack_size] + rows % hack_size + slots * hack_size


@RowKernel
def _unsort_length(p: int, window: int, shifts: Array, sorted_lengths: Array, lengths: Array) -> None:
    lengths[p + (shifts[p] if window else 0)] = sorted_lengths[p]


@RowKernel
def _write(
    p: int,
    size: int,
    height: int,
    slots: int,
    window: int,
    hacks: Array,
    shifts: Array,
    stored: Array,
    offsets: Array,
    values: Array,
) -> None:
    """It also writes the padding, for which it runs to the end of the last hack."""
    h, begin, length = p // size, 0, 0
    if p < height:
        i = p + (shifts[p] if window else 0)
        begin, length = offsets[i], offsets[i + 1] - offsets[i]
    first, stop = hacks[4 * h], hacks[4 * h + 4] if h * size + size < height else slots
    for slot in share(0, stop - first):
        stored[(first + slot - h) * size + p] = values[begin + slot] if slot < length else zero(values)

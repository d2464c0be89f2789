"""Hacked ELLPACK, the GPU format of PSBLAS, with compressed indices and rows sorted by length."""

from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats import hll_columns
from psbd.formats.base import CSR, Format
from psbd.formats.raw import RawArrays
from psbd.formats.runs import lanes_for, round_up, runs_and_places, spread
from psbd.formats.scan import offsets_of
from psbd.fusion import Rows, Source
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

_LARGEST_HACK = 4096
_WINDOWS = (256, 1024)  # of rows that may be sorted; each divides the CPU's chunk
_WORTH_SORTING = 0.96  # a wider window scatters the accesses to x and y, so it must save this much


class HLL(Format):
    """Hacked ELLPACK, for meshes and finite elements on a GPU. Not collective.

    Make one with `from_matrix(S, "hll")`. `Format` has its methods.

    Notes
    -----
    Rows in hacks of `hack_size`, each hack padded to its longest row and stored slot by slot.

    So a warp, with a thread for each row, reads consecutive memory. Padding is skipped by the row's length, and
    cannot bring a NaN of x into a result. Where it saves padding, the rows of each window are sorted by length:
    position p holds row `p + shifts[p]`. The columns are compressed into `hacks` and `steps`; see `hll_columns`.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> S = np.eye(64)
    >>> S[0] = 1  # one full row
    >>> A = formats.from_matrix(S, "hll")
    >>> A.nnz, A.parameters.allocated
    (127, 2080)
    """

    name = "hll"

    def __init__(self, csr: CSR, hack_size: int = 32) -> None:
        super().__init__(csr)
        backend, xp = self.backend, self.backend.xp
        self.hack_size = self.checked_hack_size(hack_size)
        self.window, order, widths = _arrangement(csr, hack_size)
        hack_offsets = offsets_of(backend, widths) * hack_size
        size = int(hack_offsets[-1])
        self._require(size, index_bytes=4)

        self.shifts = (order - xp.arange(order.size)).astype(np.int16) if self.window else xp.zeros(0, np.int16)
        self.sorted_lengths = csr.row_lengths[order].astype(np.uint8 if csr.longest_row < 256 else np.int32)
        self.run, self.hacks, self.steps = hll_columns.encode(csr, order, widths, hack_size)
        self._kinds = sum(1 << kind for kind in hll_columns.KINDS if (self.hacks[3::4] == kind).any())
        self.values = xp.zeros(size, self.dtype)
        self._fill(csr)

    @staticmethod
    def checked_hack_size(size: object) -> int:
        if (number := checks.whole_number(size, "the hack size", least=32)) % 32 or number > _LARGEST_HACK:
            raise InputError(f"the hack size must be a multiple of 32 up to {_LARGEST_HACK}, not {size}")
        return number

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return 32 * int(_arrangement(csr, 32)[2].sum())

    def layout(self) -> tuple[Array, Array, Array]:
        backend, size, order, csr = self.backend, self.hack_size, self._order(), self._pattern(np.dtype(bool))
        position_of_row = spread(backend, backend.xp.arange(order.size), order, order.size)
        rows, slots = csr.rows_and_slots()
        return rows, csr.columns, _places(self.hacks[0::4].astype(np.int64) * size, size, position_of_row, rows, slots)

    def to_csr(self, dtype: DType | None = None) -> CSR:
        csr = self._pattern(dtype or self.dtype)
        self._move(_read, csr)
        return csr

    def _fill(self, csr: CSR) -> None:
        self._move(_write, csr)

    def _move(self, kernel: RowKernel, csr: CSR) -> None:
        arrays = self.hacks, self._order(), self.values, csr.row_offsets, csr.values
        lanes = min(4, lanes_for(self.nnz, self.shape[0]))  # so that a warp touches whole sectors on both sides
        kernel(self.backend, self.shape[0], lanes, self.hack_size, *arrays)

    def _order(self) -> Array:
        """Return the row at each position."""
        return self.backend.xp.arange(self.shape[0]) + (self.shifts if self.window else 0)

    def _pattern(self, dtype: DType) -> CSR:
        """Return the matrix in CSR, with values that are not set."""
        backend, xp, order = self.backend, self.backend.xp, self._order()
        offsets = offsets_of(backend, spread(backend, self.sorted_lengths, order, order.size))
        csr = CSR(backend, self.shape, offsets, xp.empty(self.nnz, np.int32), xp.empty(self.nnz, dtype))
        arrays = self.hacks, order, self.steps, csr.row_offsets, csr.columns
        hll_columns.decode(backend, order.size, 1, self.hack_size, self.run, *arrays)
        return csr

    def rows(self, x: Source, dtype: DType) -> Rows:
        twin = Twin("psbd.formats.kernels.hll", "hll_rows", (self.hack_size, self.run, self._kinds))
        arguments = self.hacks, self.sorted_lengths, self.window, self.shifts, self.steps, self.values
        return Rows(twin, arguments, x, self.shape[0], dtype)

    def write_arrays(self, base: int) -> dict[str, Any]:
        backend, csr, size = self.backend, self.to_csr(), self.hack_size
        hack_offsets = offsets_of(backend, _widths(backend, csr.row_lengths, size)) * size
        total = int(hack_offsets[-1])
        self._require(total, index_bytes=4)
        rows, slots = csr.rows_and_slots()
        places = _places(hack_offsets, size, backend.xp.arange(self.shape[0]), rows, slots)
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
        values, positions = raw.array("values", None), backend.xp.arange(raw.shape[0])
        hack_offsets = raw.offsets("hack_offsets", round_up(raw.shape[0], size) // size, values.size)
        widths = (hack_offsets[1:] - hack_offsets[:-1]) // size
        rows, slots = runs_and_places(backend, offsets_of(backend, raw.row_lengths(widths[positions // size])))
        places = _places(hack_offsets, size, positions, rows, slots)
        return rows, raw.indices("columns", values.size)[places], values[places]


def _widths(backend: Backend, lengths: Array, hack_size: int) -> Array:
    """Return the longest of each hack's row lengths."""
    padded = backend.xp.zeros(round_up(lengths.size, hack_size), lengths.dtype)
    padded[: lengths.size] = lengths
    return padded.reshape(-1, hack_size).max(axis=1)


def _arrangement(csr: CSR, hack_size: int) -> tuple[int, Array, Array]:
    """Choose the window to sort in, or 0. Return it, the row at each position, and the hacks' widths."""
    backend, lengths = csr.backend, csr.row_lengths
    rows = backend.xp.arange(lengths.size)
    best = 0, rows, _widths(backend, lengths, hack_size)
    for window in _WINDOWS:
        enough = _WORTH_SORTING * hack_size * int(best[2].sum())
        if csr.nnz < enough:
            order = backend.xp.argsort((rows // window << 32) - lengths, kind="stable")
            widths = _widths(backend, lengths[order], hack_size)
            if hack_size * int(widths.sum()) < enough:
                best = window, order, widths
    return best


def _places(hack_offsets: Array, hack_size: int, position_of_row: Array, rows: Array, slots: Array) -> Array:
    """Return where the entries with these rows and slots lie."""
    return (hack_offsets[position_of_row // hack_size] + position_of_row % hack_size)[rows] + slots * hack_size


@RowKernel
def _read(p: int, size: int, hacks: Array, order: Array, stored: Array, offsets: Array, values: Array) -> None:
    first, begin = hacks[4 * (p // size)] * size + p % size, offsets[order[p]]
    for k in share(begin, offsets[order[p] + 1]):
        values[k] = stored[first + (k - begin) * size]


@RowKernel
def _write(p: int, size: int, hacks: Array, order: Array, stored: Array, offsets: Array, values: Array) -> None:
    first, begin = hacks[4 * (p // size)] * size + p % size, offsets[order[p]]
    for k in share(begin, offsets[order[p] + 1]):
        stored[first + (k - begin) * size] = values[k]

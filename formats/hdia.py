"""Hacked diagonals."""

from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max, team_sum
from psbd.formats.base import CSR, Format
from psbd.formats.raw import RawArrays
from psbd.formats.runs import narrowed, round_up, run_of_each
from psbd.formats.scan import offsets_of
from psbd.fusion import Rows, Source
from psbd.utils.dtypes import DType

HACK = 32  # rows in a hack, one for each bit of a mask
_NONE = 2**40  # in place of a diagonal


class HDIA(Format):
    """Hacked diagonals, for stencils on structured grids. Not collective.

    Make one with `from_matrix(S, "hdia")`. `Format` has its methods.

    Notes
    -----
    Rows in hacks of 32. Each hack stores the pieces of diagonals on which it has entries, and no column at all.

    Hack h has the pieces `hack_offsets[h]` to `hack_offsets[h + 1]`. In piece d, row i has its value at
    `32 * d + i % 32` and the column `i + offsets[d]`, if bit `i % 32` of `masks[d]` is set.
    `pieces` holds each offset and its mask side by side.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> A = formats.from_matrix(np.eye(32) + np.eye(32, k=1), "hdia")
    >>> A.nnz, A.parameters.allocated
    (63, 64)
    >>> A.offsets.tolist()
    [0, 1]
    """

    name = "hdia"
    wants_contiguous_vectors = True

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        xp, starts = self.backend.xp, offsets_of(self.backend, _widths(csr))
        count = int(starts[-1])
        self._require(HACK * count, index_bytes=1)
        self.hack_offsets, self.pieces = narrowed(starts, count), xp.empty(2 * count, np.int32)
        _widths(csr, self.hack_offsets, self.pieces)
        self.values = xp.zeros(HACK * count, self.dtype)
        self._fill(csr)

    @property
    def offsets(self) -> Array:
        return self.pieces[0::2].copy()

    @property
    def masks(self) -> Array:
        return self.pieces[1::2].copy().view(np.uint32)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return HACK * int(_widths(csr).sum())

    def layout(self) -> tuple[Array, Array, Array]:
        return _layout(self.backend, self.hack_offsets, self.offsets, self.masks)

    def to_csr(self, dtype: DType | None = None) -> CSR:
        backend, xp, height = self.backend, self.backend.xp, self.shape[0]
        lengths = xp.empty(height, np.int32)
        _count_entries(backend, height, 1, self.hack_offsets, self.pieces, lengths)
        arrays = offsets_of(backend, lengths), xp.empty(self.nnz, np.int32), xp.empty(self.nnz, dtype or self.dtype)
        csr = CSR(backend, self.shape, *arrays)
        csr.each_row(_read, csr.values, self.hack_offsets, self.pieces, self.values)
        return csr

    def _fill(self, csr: CSR) -> None:
        _write(self.backend, self.shape[0], 1, self.hack_offsets, self.pieces, self.values, csr.row_offsets, csr.values)

    def rows(self, x: Source, dtype: DType) -> Rows:
        stays_cached = 3 * self.values.nbytes < self.backend.cache_size  # beside a solver's vectors
        twin = Twin("psbd.formats.kernels.hdia", "hdia_rows", (int(stays_cached),))
        return Rows(twin, (self.hack_offsets, self.pieces, self.values), x, self.shape[0], dtype)

    def write_arrays(self, base: int) -> dict[str, Any]:
        return {
            "hack_offsets": self.hack_offsets + base,
            "offsets": self.offsets,
            "masks": self.masks,
            "values": self.values.reshape(-1, HACK).copy(),
        }

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("values", None, HACK)
        count = values.shape[0]
        hack_offsets = raw.offsets("hack_offsets", round_up(raw.shape[0], HACK) // HACK, count)
        masks = raw.integers("masks", count).astype(np.uint32)
        rows, columns, places = _layout(raw.backend, hack_offsets, raw.integers("offsets", count), masks)
        return rows, columns, values.ravel()[places]


def _widths(csr: CSR, hack_offsets: Array = None, pieces: Array = None) -> Array:
    """Return how many pieces each hack has. Given where they start, also write them."""
    xp, height, is_wanted = csr.backend.xp, csr.shape[0], pieces is not None
    widths, cursors = xp.empty(round_up(height, HACK) // HACK, np.int64), csr.row_offsets[:-1].copy()
    results = (hack_offsets, pieces) if is_wanted else (xp.empty(0, np.int32), xp.empty(0, np.int32))
    arrays = csr.row_offsets, csr.columns, cursors, widths
    _merge_rows(csr.backend, widths.size, HACK, height, *arrays, int(is_wanted), *results)
    return widths


def _layout(backend: Backend, hack_offsets: Array, offsets: Array, masks: Array) -> tuple[Array, Array, Array]:
    """Visit each row's pieces in turn, which gives the entries in CSR's order."""
    xp = backend.xp
    widths = xp.repeat(hack_offsets[1:] - hack_offsets[:-1], HACK)
    starts = narrowed(offsets_of(backend, widths), HACK * masks.size)
    rows = narrowed(run_of_each(backend, starts), widths.size)
    pieces = xp.arange(rows.size, dtype=starts.dtype) - (starts[:-1] - xp.repeat(hack_offsets[:-1], HACK))[rows]
    kept = xp.flatnonzero(masks.view(np.int32)[pieces] >> (rows & HACK - 1) & 1)
    rows, pieces = rows[kept], pieces[kept]
    return rows, rows + offsets[pieces], HACK * pieces + (rows & HACK - 1)


@RowKernel
def _merge_rows(
    h: int,
    height: int,
    offsets: Array,
    columns: Array,
    cursors: Array,
    widths: Array,
    is_wanted: int,
    hack_offsets: Array,
    pieces: Array,
) -> None:
    """Take the hack's diagonals in ascending order. Each row's cursor stands at its first entry that is not taken."""
    first, width, diagonal = HACK * h, 0, -_NONE
    while diagonal < _NONE:
        mask, least = 0, _NONE
        for i in share(first, min(first + HACK, height)):
            k = cursors[i]
            if k < offsets[i + 1] and columns[k] - i == diagonal:
                mask |= 1 << i - first
                k += 1
                cursors[i] = k
            least = min(least, columns[k] - i if k < offsets[i + 1] else _NONE)
        mask = team_sum(mask)
        if mask and is_wanted:
            pieces[2 * (hack_offsets[h] + width)], pieces[2 * (hack_offsets[h] + width) + 1] = diagonal, mask
        width += 1 if mask else 0
        diagonal = -team_max(-least)
    widths[h] = width


@RowKernel
def _count_entries(i: int, hack_offsets: Array, pieces: Array, lengths: Array) -> None:
    length = 0
    for piece in range(hack_offsets[i // HACK], hack_offsets[i // HACK + 1]):
        length += pieces[2 * piece + 1] >> (i & HACK - 1) & 1
    lengths[i] = length


@RowKernel
def _read(
    i: int, offsets: Array, columns: Array, values: Array, hack_offsets: Array, pieces: Array, stored: Array
) -> None:
    first, last, k, lane = hack_offsets[i // HACK], hack_offsets[i // HACK + 1], offsets[i], i & HACK - 1
    if offsets[i + 1] - k == last - first:  # a full row, whose entries a team can write side by side
        for piece in share(first, last):
            columns[k + piece - first], values[k + piece - first] = i + pieces[2 * piece], stored[HACK * piece + lane]
        return
    for piece in range(first, last):
        if pieces[2 * piece + 1] >> lane & 1:
            columns[k], values[k] = i + pieces[2 * piece], stored[HACK * piece + lane]
            k += 1


@RowKernel
def _write(i: int, hack_offsets: Array, pieces: Array, stored: Array, offsets: Array, values: Array) -> None:
    k, lane = offsets[i], i & HACK - 1
    for piece in range(hack_offsets[i // HACK], hack_offsets[i // HACK + 1]):
        if pieces[2 * piece + 1] >> lane & 1:
            stored[HACK * piece + lane] = values[k]
            k += 1

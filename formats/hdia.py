"""Hacked diagonals."""

from typing import Any, Self

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.hdia_pieces import HACK, PieceCount
from psbd.formats.lanes import lanes_across, lanes_to_write
from psbd.formats.raw import RawArrays
from psbd.formats.runs import index_type, round_up, run_of_each, set_bits
from psbd.formats.scan import offsets_of
from psbd.fusion import Rows, Source, sharers_of
from psbd.utils.dtypes import DType


class HDIA(Format):
    """Hacked diagonals, for stencils on structured grids.

    Rows in hacks of 32. Each hack stores the pieces of diagonals on which it has entries, and no column at all.

    Hack h has the pieces `hack_offsets[h]` to `hack_offsets[h + 1]`. In piece d, row i has its value at
    `32 * d + i % 32` and the column `i + offsets[d]`, if bit `i % 32` of `masks[d]` is set.
    `pieces` holds each offset and its mask side by side.
    """

    name = "hdia"
    wants_contiguous_vectors = True

    def __init__(self, csr: CSR, dtype: DType | None = None, count: PieceCount | None = None) -> None:
        super().__init__(csr)
        self.dtype = csr.dtype if dtype is None else dtype
        if count is None or count.widths is None:
            count = PieceCount.of(csr)
        self._require(HACK * count.pieces, index_bytes=1)
        self.hack_offsets, self.pieces = count.written(csr)
        self.values = self.backend.xp.empty(HACK * count.pieces, self.dtype)
        self._fill(csr)

    @classmethod
    def from_csr(cls, csr: CSR, dtype: DType | None = None) -> Self:
        return cls(csr, dtype)

    @property
    def offsets(self) -> Array:
        return self.pieces[0::2].copy()

    @property
    def masks(self) -> Array:
        return self.pieces[1::2].copy().view(np.uint32)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return HACK * PieceCount.of(csr).pieces

    def pattern(self) -> tuple[Any, ...]:
        return self.hack_offsets, self.pieces

    def as_csr(self, dtype: DType | None = None) -> CSR:
        backend, xp, height = self.backend, self.backend.xp, self.shape[0]
        lengths = xp.empty(height, np.int32)
        _count_entries(backend, height, 1, self.hack_offsets, self.pieces, lengths)
        offsets = offsets_of(backend, lengths, index_type(self.nnz))
        csr = CSR(backend, self.shape, offsets, xp.empty(self.nnz, np.int32), xp.empty(self.nnz, dtype or self.dtype))
        arrays = self.hack_offsets, self.pieces, self.values, csr.row_offsets, csr.columns, csr.values
        _read(backend, height, lanes_to_write(self.nnz, height), *arrays)
        return csr

    def _fill(self, csr: CSR) -> None:
        height, arrays = self.shape[0], (self.hack_offsets, self.pieces, self.values, csr.row_offsets, csr.values)
        _write(self.backend, round_up(height, HACK), lanes_across(self.nnz, self.shape[0]), height, *arrays)

    def rows(self, x: Source, dtype: DType) -> Rows:
        stays_cached = 3 * self.values.nbytes < self.backend.cache_size  # beside a solver's vectors
        twin = Twin("psbd.formats.kernels.hdia", "hdia_rows", (int(stays_cached),))
        return Rows(
            twin, (self.hack_offsets, self.pieces, self.values), x, self.shape[0], dtype, sharers=sharers_of(x, dtype)
        )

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
        places = set_bits(raw.backend, masks)
        pieces = places // HACK
        rows = HACK * run_of_each(raw.backend, hack_offsets)[pieces] + places % HACK
        return rows, rows + raw.integers("offsets", count)[pieces], values.ravel()[places]


@RowKernel
def _count_entries(i: int, hack_offsets: Array, pieces: Array, lengths: Array) -> None:
    length = 0
    for piece in range(hack_offsets[i // HACK], hack_offsets[i // HACK + 1]):
        length += pieces[2 * piece + 1] >> (i & HACK - 1) & 1
    lengths[i] = length


@RowKernel
def _read(
    i: int, hack_offsets: Array, pieces: Array, stored: Array, offsets: Array, columns: Array, values: Array
) -> None:
    piece, begin, lane = hack_offsets[i // HACK] - 1, offsets[i], i & HACK - 1
    is_full, reached = offsets[i + 1] - begin == hack_offsets[i // HACK + 1] - piece - 1, begin - 1
    for k in share(begin, offsets[i + 1]):
        if is_full:
            piece, reached = piece + k - reached, k
        while reached < k:  # `piece` holds the entry `reached`
            piece += 1
            reached += pieces[2 * piece + 1] >> lane & 1
        columns[k], values[k] = i + pieces[2 * piece], stored[HACK * piece + lane]


@RowKernel
def _write(
    i: int, height: int, hack_offsets: Array, pieces: Array, stored: Array, offsets: Array, values: Array
) -> None:
    """It also writes the padding, for which it runs to the end of the last hack."""
    first, stop, lane, k = hack_offsets[i // HACK], hack_offsets[i // HACK + 1], i & HACK - 1, offsets[min(i, height)]
    is_full, reached = offsets[min(i + 1, height)] - k == stop - first, first
    for piece in share(first, stop):
        if is_full:
            k, reached = k + piece - reached, piece
        while reached < piece:  # k is the row's first entry from the piece `reached` on
            k += pieces[2 * reached + 1] >> lane & 1
            reached += 1
        stored[HACK * piece + lane] = values[k] if is_full or pieces[2 * piece + 1] >> lane & 1 else zero(values)

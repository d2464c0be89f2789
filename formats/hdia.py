"""Hacked diagonals."""

from typing import Any

import numpy as np

from psbd.backend import Array, Backend, DType
from psbd.backend.kernel import Twin
from psbd.backend.rowwise import RowKernel
from psbd.backend.teams import share
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.formats.runs import bits_at, distinct, narrowed, offsets_of, round_up, run_of_each, spread
from psbd.fusion import Rows, Source

HACK = 32  # rows in a hack, one for each bit of a mask


class HDIA(Format):
    """Rows in hacks of 32. Each hack stores the pieces of diagonals on which it has entries, and no column at all.

    Hack h has the pieces `hack_offsets[h]` to `hack_offsets[h + 1]`. In piece d, row i has its value at
    `32 * d + i % 32` and the column `i + offsets[d]`, if bit `i % 32` of `masks[d]` is set.
    `pieces` holds each offset and its mask side by side.
    """

    name = "hdia"
    wants_contiguous_vectors = True

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        backend, xp = self.backend, self.backend.xp
        rows = run_of_each(backend, csr.row_offsets)
        keys = piece_keys(rows, csr.columns)
        keys_of_pieces = distinct(backend, keys)
        size = HACK * keys_of_pieces.size
        self._require(size, index_bytes=1)
        places = xp.searchsorted(keys_of_pieces, keys)
        places *= HACK
        rows &= HACK - 1
        places += rows
        del rows, keys
        hacks = xp.arange(round_up(self.shape[0], HACK) // HACK + 1)
        self.hack_offsets = narrowed(xp.searchsorted(keys_of_pieces, hacks << 32), keys_of_pieces.size)
        offsets = ((keys_of_pieces & 0xFFFFFFFF) - 2**31).astype(np.int32)
        self.pieces = xp.stack((offsets, bits_at(backend, places, size).view(np.int32)), axis=1).ravel()
        self.values = spread(backend, csr.values, places, size)

    @property
    def offsets(self) -> Array:
        return self.pieces[0::2].copy()

    @property
    def masks(self) -> Array:
        return self.pieces[1::2].copy().view(np.uint32)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return HACK * distinct(csr.backend, piece_keys(run_of_each(csr.backend, csr.row_offsets), csr.columns)).size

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


def piece_keys(rows: Array, columns: Array) -> Array:
    """Return numbers that are equal for the entries of one piece, and that sort by hack and then by diagonal."""
    keys = rows // HACK  # in place, since each new array of this size costs more than the arithmetic
    keys <<= 32
    keys += 2**31
    keys -= rows
    keys += columns
    return keys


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

"""Hacked ELLPACK, the GPU format of PSBLAS, with compressed indices and rows sorted by length."""

from typing import Any

import numpy as np

from psbd import checks
from psbd.backend import Array, Backend, DType
from psbd.backend.kernel import Twin
from psbd.errors import InputError
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.formats.runs import narrowed, offsets_of, round_up, run_of_each, runs_and_places, spread
from psbd.fusion import Rows, Source

_KERNEL = Twin("psbd.formats.kernels.hll", "hll_rows")
_LARGEST_HACK = 4096
_WINDOWS = (256, 1024)  # of rows that may be sorted; each divides the CPU's chunk
_WORTH_SORTING = 0.95  # a wider window scatters the accesses to x and y, so it must save this much
_BASE_LIMIT = 2**29  # a slot's header has 30 bits for its base


class HLL(Format):
    """Rows in hacks of `hack_size`, each hack padded to its longest row and stored slot by slot.

    So a warp, with a thread for each row, reads consecutive memory. Padding is skipped by the row's length, and
    cannot bring a NaN of x into a result.

    Where it saves padding, the rows of each window are sorted by length: position p holds row `p + shifts[p]`.

    A column is stored as its distance from the one before it in the row, the first one from the row's number. Each
    slot has a header `4 * base + planes`, and its distances are that base plus 0, 1 or 2 planes of 16 bits an entry.
    So slots of a stencil, or inside dense blocks, take no index at all, and those of a banded matrix take 2 bytes.
    """

    name = "hll"

    def __init__(self, csr: CSR, hack_size: int = 32) -> None:
        super().__init__(csr)
        backend, xp = self.backend, self.backend.xp
        self.hack_size = self.checked_hack_size(hack_size)
        self.window, order, widths = _arrangement(csr, hack_size)
        slot_offsets = offsets_of(backend, widths)
        size = int(slot_offsets[-1]) * hack_size
        self._require(size, index_bytes=8)  # what the conversion holds at once

        positions = xp.arange(self.shape[0])
        self.shifts = (order - positions).astype(np.int16) if self.window else xp.zeros(0, np.int16)
        lengths = csr.row_lengths[order].astype(np.uint8 if csr.longest_row < 256 else np.int32)
        self.sorted_lengths = spread(backend, lengths, positions, widths.size * hack_size)
        rows, slots = csr.rows_and_slots()
        position_of_row = spread(backend, positions, order, order.size)
        places = _places(slot_offsets * hack_size, hack_size, position_of_row, rows, slots)
        self.values = spread(backend, csr.values, places, size)

        distances = csr.columns - xp.where(slots == 0, rows.astype(np.int32), xp.roll(csr.columns, 1))
        del rows, slots
        self.headers, self.planes = _encode(backend, distances, places, size, hack_size)
        plane_offsets = offsets_of(backend, self.headers & 3)[slot_offsets]
        self.slot_offsets, self.plane_offsets = (narrowed(a, size // 16) for a in (slot_offsets, plane_offsets))

    @staticmethod
    def checked_hack_size(size: object) -> int:
        if (number := checks.whole_number(size, "the hack size", least=32)) % 32 or number > _LARGEST_HACK:
            raise InputError(f"the hack size must be a multiple of 32 up to {_LARGEST_HACK}, not {size}")
        return number

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return 32 * int(_arrangement(csr, 32)[2].sum())

    def layout(self) -> tuple[Array, Array, Array]:
        xp, size = self.backend.xp, self.hack_size
        order = xp.arange(self.shape[0]) + (self.shifts if self.window else 0)
        starts = offsets_of(self.backend, self.sorted_lengths[: order.size])
        positions, slots = runs_and_places(self.backend, starts)
        lanes, slots = positions % size, self.slot_offsets[positions // size] + slots
        headers, planes = self.headers[slots], offsets_of(self.backend, self.headers & 3)[slots]
        distances = (headers >> 2).astype(np.int64)
        for plane in range(2):
            has = xp.flatnonzero(headers & 3 > plane)
            distances[has] += self.planes[(planes[has] + plane) * size + lanes[has]].astype(np.int64) << 16 * plane
        walked, rows = offsets_of(self.backend, distances), order[positions]
        columns = (rows + walked[1:] - walked[starts[positions]]) & 0x7FFFFFFF  # the kernels add modulo 2³², too
        return rows, columns, slots * size + lanes

    def rows(self, x: Source, dtype: DType) -> Rows:
        offsets = self.hack_size, self.slot_offsets, self.plane_offsets
        arguments = *offsets, self.sorted_lengths, self.window, self.shifts, self.headers, self.planes, self.values
        return Rows(_KERNEL, arguments, x, self.shape[0], dtype)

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


def _encode(backend: Backend, distances: Array, places: Array, size: int, hack_size: int) -> tuple[Array, Array]:
    """Return each slot's header, and the planes of all slots."""
    xp, limits = backend.xp, np.iinfo(np.int32)
    highest = spread(backend, distances, places, size, limits.min).reshape(-1, hack_size).max(axis=1)
    table = spread(backend, distances, places, size, limits.max).reshape(-1, hack_size)
    bases = table.min(axis=1)
    ranges = highest.astype(np.int64) - bases
    is_wide = (ranges >= 2**16) | (abs(bases) >= _BASE_LIMIT)
    counts = xp.where(is_wide, 2, ranges > 0).astype(np.int32)
    bases[is_wide] = 0
    offsets = offsets_of(backend, counts)
    slots = run_of_each(backend, offsets)
    bits = (16 * (xp.arange(slots.size) - offsets[slots])).astype(np.int32)
    planes = (table[slots] - bases[slots, None]) >> bits[:, None] & 0xFFFF
    return 4 * bases + counts, planes.astype(np.uint16).ravel()

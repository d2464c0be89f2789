"""The pattern of ILUT (Saad, 1994), found on the device."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to, share
from psbd.factorization import patterns
from psbd.formats import CSR
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import round_up
from psbd.formats.scan import offsets_of
from psbd.fusion import Scratch, run_twin

_KERNEL = Twin("psbd.factorization.threshold_kernels", "threshold_pattern")
_GROUP = 1024  # places of a working row; the kernel holds the same number
_BLOCK_WARPS, _MOST_WARPS = 4, 4096
_SHARED_BYTES = 2**15  # for the bitmaps of one thread block
_BYTES_PER_SLOT, _LEAST_BYTES = 48, 2**25  # for the working rows. The numeric factorisation takes about as much


def by_threshold(A: CSR, drop: float, fill: float, symmetric: bool) -> CSR:
    """Return the pattern of the factors. A's entries should be scaled to 1, in double precision, and its band narrow.

    Entries below `drop` are left out. Each triangle's row keeps its largest, for `fill` times A's entries in all.
    """
    backend, xp, n = A.backend, A.backend.xp, A.shape[0]
    lower_lengths, lengths, band = xp.empty(n, np.int32), xp.empty(n, np.int32), xp.zeros(2)
    allowance = float(min(fill, n)), A.nnz / max(1, n), n, int(symmetric)
    _count_slots(backend, n, 1, A.row_offsets, A.columns, *allowance, lower_lengths, lengths, band)
    starts = offsets_of(backend, lower_lengths), offsets_of(backend, lengths)
    lower_slots, upper_slots = (int(offsets[-1]) for offsets in starts)
    room = lower_slots + upper_slots + n
    below, above = map(int, backend.peek(band))
    space = _WorkingRows.of(A, below, above, room)
    needed = 4 * room + upper_slots * A.dtype.itemsize + space.places * (A.dtype.itemsize + 9)
    backend.require_memory(needed, f"ILUT with room for {room:,} entries")

    kept = xp.empty(lower_slots, np.int32), xp.zeros(upper_slots, np.int32)
    written = *kept, xp.zeros(upper_slots, A.dtype), xp.zeros(n, A.dtype), lower_lengths
    arguments = A.row_offsets, A.columns, A.values, float(drop), *starts, *space.arguments(A), *map(Scratch, written)
    run_twin(backend, _KERNEL, arguments, lengths, space.grid)
    del written, arguments

    pattern = patterns.with_lengths(A, lengths, room)
    lanes = lanes_for(pattern.nnz, n)
    _join_rows(backend, n, lanes, pattern.row_offsets, pattern.columns, lower_lengths, *starts, *kept)
    return patterns.union(pattern, pattern.transposed_places()) if symmetric else pattern


class _WorkingRows(NamedTuple):
    """A GPU's warps each eliminate in a dense copy of a row's part of the band. A wide band gets fewer warps."""

    left: int  # places before the diagonal
    width: int
    warps: int

    @classmethod
    def of(cls, A: CSR, below: int, above: int, room: int) -> "_WorkingRows":
        if not A.backend.asynchronous:
            return cls(0, 0, 0)
        left = round_up(below, _GROUP)
        width = left + round_up(above + 1, _GROUP)
        affordable = max(_LEAST_BYTES, _BYTES_PER_SLOT * room) // (width * (A.dtype.itemsize + 8))
        return cls(left, width, round_up(max(1, min(A.shape[0], _MOST_WARPS, affordable)), _BLOCK_WARPS))

    @property
    def places(self) -> int:
        return self.warps * self.width

    @property
    def bitmap_size(self) -> int:
        return self.width // 32 + self.width // _GROUP

    @property
    def grid(self) -> Grid:
        shared_bytes = round_up(4 * _BLOCK_WARPS * self.bitmap_size, 4096)
        return Grid(32 * self.warps, 32 * _BLOCK_WARPS, shared_bytes if shared_bytes <= _SHARED_BYTES else 0)

    def arguments(self, A: CSR) -> tuple[int | Scratch, ...]:
        xp, stored = A.backend.xp, 0 if self.grid.shared_bytes else self.warps * self.bitmap_size
        arrays = xp.zeros(self.places, A.dtype), xp.empty(2 * self.places, np.int32), xp.empty(stored, np.uint32)
        return self.left, self.width, *map(Scratch, arrays), stored, Scratch(xp.zeros(1, np.uint32))


@RowKernel
def _count_slots(
    i: int,
    offsets: Array,
    columns: Array,
    fill: float,
    mean_length: float,
    n: int,
    symmetric: int,
    lower: Array,
    upper: Array,
    band: Array,
) -> None:
    """Find how many entries each triangle's row may keep, and the matrix's lower and upper bandwidths."""
    begin, end = offsets[i], offsets[i + 1]
    wanted = fill * (end - begin + mean_length) / 4
    allowed = int(wanted) + int(int(wanted) < wanted)
    lower[i] = 0 if symmetric else min(allowed, i)
    upper[i] = min(allowed, n - 1 - i)
    if begin < end:
        raise_to(band, 0, i - columns[begin])
        raise_to(band, 1, columns[end - 1] - i)


@RowKernel
def _join_rows(
    i: int,
    offsets: Array,
    columns: Array,
    lower_lengths: Array,
    lower_starts: Array,
    upper_starts: Array,
    lower_columns: Array,
    upper_columns: Array,
) -> None:
    diagonal = offsets[i] + lower_lengths[i]
    for k in share(offsets[i], diagonal):
        columns[k] = lower_columns[lower_starts[i] + k - offsets[i]]
    columns[diagonal] = i
    for k in share(diagonal + 1, offsets[i + 1]):
        columns[k] = upper_columns[upper_starts[i] + k - diagonal - 1]

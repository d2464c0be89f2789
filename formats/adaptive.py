"""CSR for matrices whose rows differ widely in length."""

from typing import Any

import numpy as np

from psbd.backend import Array, DType
from psbd.backend.kernel import Grid, Twin
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.formats.runs import narrowed, offsets_of, round_up, run_of_each, runs_and_places
from psbd.fusion import Buffer, Rows, Scratch, Several, Source

_KERNEL = Twin("psbd.formats.kernels.adaptive", "adaptive_rows")
_BLOCK = 1024  # threads, which share one table of popular entries of x
_TILE = 128  # the most entries of a block of short rows; the CUDA kernel holds the same number
_SHORT = 32  # the most entries of a short row
_PIECE = 1024  # the most entries of a long row that one warp takes
_TABLE_BYTES = 96 * 1024  # more would leave the L1 cache too little room for the loads in flight
_POPULAR = 256  # uses of a column that repay loading it on every multiprocessor


class AdaptiveCSR(Format):
    """CSR, cut into tasks of about equal work, one for each warp.

    Task t starts at row `task_rows[t]` and at entry `task_offsets[t]`. It is a block of short rows, or one long row,
    or a piece of a very long one. The pieces' sums are added in their order, so results repeat bit for bit.

    In a power-law matrix a few columns hold many of the entries, and the time goes into gathering x. So a GPU keeps
    x at the `popular` columns in shared memory. An entry in column `popular[k]` has the code ~k in `codes`, and any
    other its column.
    """

    name = "csr-adaptive"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        self.row_offsets, self.values = csr.row_offsets, csr.values
        self.task_rows, self.task_offsets = _tasks(csr)
        self.popular, self.codes = _popular_columns(csr)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.nnz

    def layout(self) -> tuple[Array, Array, Array]:
        columns, coded = self.codes.copy(), self.backend.xp.flatnonzero(self.codes < 0)
        columns[coded] = self.popular[~self.codes[coded]]
        return run_of_each(self.backend, self.row_offsets), columns, self.backend.xp.arange(self.nnz)

    def rows(self, x: Source, dtype: DType) -> Rows:
        xp, tasks = self.backend.xp, self.task_rows.size - 1
        staging = held = table = 0
        if isinstance(x, Buffer):
            staging = _BLOCK // 32 * _TILE * dtype.itemsize
            room = min(_TABLE_BYTES, self.backend.shared_memory - staging - 1024)
            held = min(self.popular.size, max(0, room) // x.dtype.itemsize)
            table = held * x.dtype.itemsize
        vectors = x.vectors if isinstance(x, Several) else 1
        scratch = Scratch(xp.empty(tasks * vectors, dtype)), Scratch(xp.zeros(tasks, np.uint32))
        matrix = self.row_offsets, self.codes, self.values, self.popular, held
        arguments = *matrix, tasks, self.task_rows, self.task_offsets, _PIECE, *scratch
        grid = Grid(32 * tasks, _BLOCK, round_up(staging + table, 16), persistent=True)
        # A split row is finished by whichever warp ends last.
        return Rows(_KERNEL, arguments, x, self.shape[0], dtype, grid, in_fixed_order=False)

    def write_arrays(self, base: int) -> dict[str, Any]:
        return self.to_csr().write_arrays(base)

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        return CSR.read_arrays(raw)

    def _store(self, values: Array) -> None:
        self.values[:] = values


def _tasks(csr: CSR) -> tuple[Array, Array]:
    """Return the first row and the first entry of each task, and then the ends."""
    backend, xp, height = csr.backend, csr.backend.xp, csr.shape[0]
    lengths = csr.row_lengths
    is_long = lengths > _SHORT
    blocks = (csr.row_offsets[:-1] + xp.arange(height)) // (_TILE - _SHORT)  # an empty row is work, too
    starts_task = xp.ones(height, bool)
    starts_task[1:] = (blocks[1:] != blocks[:-1]) | is_long[1:] | is_long[:-1]
    first_rows = xp.flatnonzero(starts_task)
    piece_counts = xp.maximum(1, (lengths[first_rows].astype(np.int64) + _PIECE - 1) // _PIECE)
    owners, pieces = runs_and_places(backend, offsets_of(backend, piece_counts))
    rows = xp.concatenate((first_rows[owners], xp.asarray([height])))
    offsets = csr.row_offsets[rows] + _PIECE * xp.concatenate((pieces, xp.zeros(1, np.int64)))
    return rows.astype(np.int32), narrowed(offsets, csr.nnz)


def _popular_columns(csr: CSR) -> tuple[Array, Array]:
    """Return the columns that are worth a place in shared memory, the most used first, and the entries' codes."""
    xp = csr.backend.xp
    if not csr.nnz >= _POPULAR or csr.shape[1] > 16 * csr.nnz:  # the second keeps the count below small
        return xp.zeros(0, np.int32), csr.columns
    uses = xp.bincount(csr.columns, minlength=csr.shape[1])
    popular = xp.flatnonzero(uses >= _POPULAR)
    popular = popular[xp.argsort(-uses[popular], kind="stable")[: _TABLE_BYTES // csr.dtype.itemsize]]
    codes = xp.arange(csr.shape[1], dtype=np.int32)
    codes[popular] = ~xp.arange(popular.size, dtype=np.int32)
    return popular.astype(np.int32), codes[csr.columns]

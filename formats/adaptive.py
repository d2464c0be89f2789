"""CSR for matrices whose rows differ widely in length."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.adaptive_tasks import PIECE, TILE, popular_columns, tasks_of
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.fusion import Buffer, Rows, Scratch, Several, Source
from psbd.utils.dtypes import DType

_BLOCK_FOR_COLUMNS = 256  # whose threads may have the registers for a sum in each
_BLOCK = 1024  # threads, which share one table of popular entries of x
_SHARED_BYTES = 160 * 1024  # for tiles and table; more would leave the L1 cache too little for the loads in flight


class AdaptiveCSR(Format):
    """CSR with balanced work, for graphs and other very uneven rows on a GPU.

    Each warp takes a task, and all tasks are about equal work.

    A task is a block of short rows, or one long row, or a piece of a very long one. It has four numbers in `tasks`:
    its first row, its number of rows, its first entry and its number of entries. For a piece the second is instead
    -k, and the row's pieces leave their sums at k, k + 1, ... These are added in order, so results repeat bit for bit.

    In a power-law matrix a few columns hold many of the entries, and the time goes into gathering x. So a GPU keeps
    x at the `popular` columns in shared memory. An entry in column `popular[k]` has the code ~k in `codes`, and any
    other its column.
    """

    name = "csr-adaptive"
    is_in_csr_order = True

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        self.row_offsets, self.values = csr.row_offsets, csr.values
        self.tasks, self._pieces = tasks_of(csr)
        self.popular, self.codes = popular_columns(csr, _SHARED_BYTES // csr.dtype.itemsize - _BLOCK // 32 * TILE)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.nnz

    def as_csr(self, dtype: DType | None = None) -> CSR:
        columns = self.codes
        if self.popular.size:
            columns = self.backend.xp.empty(self.nnz, np.int32)
            _decode(self.backend, self.nnz, 1, self.codes, self.popular, columns)
        return CSR(self.backend, self.shape, self.row_offsets, columns, self.values).astype(dtype)

    def pattern(self) -> tuple[Any, ...]:
        return self.row_offsets, self.popular, self.codes

    def rows(self, x: Source, dtype: DType) -> Rows:
        xp, tasks = self.backend.xp, self.tasks.size // 4
        block, shared_bytes, held = _BLOCK, 0, 0
        columns = x.cell.columns if isinstance(x, Buffer) else 1
        if columns > 1:
            block = _BLOCK_FOR_COLUMNS
        elif isinstance(x, Buffer):
            room, per_warp = self.backend.shared_memory - 1024, TILE * dtype.itemsize
            while block > 32 and block // 32 * per_warp > room:
                block //= 2
            staging = block // 32 * per_warp
            held = min(self.popular.size, max(0, min(_SHARED_BYTES, room) - staging) // x.dtype.itemsize)
            shared_bytes = staging + held * x.dtype.itemsize
        vectors = x.vectors if isinstance(x, Several) else columns
        scratch = Scratch(xp.empty(self._pieces * vectors, dtype)), Scratch(xp.zeros(self._pieces, np.uint32))
        arguments = self.row_offsets, self.codes, self.values, self.popular, held, tasks, self.tasks, *scratch
        all_held = held == self.popular.size
        twin = Twin("psbd.formats.kernels.adaptive", "adaptive_rows", (TILE, PIECE, int(all_held)))
        grid = Grid(32 * tasks, block, shared_bytes, persistent=True)
        # A split row is finished by whichever warp ends last.
        return Rows(twin, arguments, x, self.shape[0], dtype, grid, in_fixed_order=False)

    def write_arrays(self, base: int) -> dict[str, Any]:
        return self.to_csr().write_arrays(base)

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        return CSR.read_arrays(raw)


@RowKernel
def _decode(k: int, codes: Array, popular: Array, columns: Array) -> None:
    columns[k] = popular[~codes[k]] if codes[k] < 0 else codes[k]

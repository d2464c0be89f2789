"""CSR for matrices whose rows differ widely in length."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.formats.base import CSR, Format
from psbd.formats.raw import RawArrays
from psbd.formats.runs import narrowed, run_of_each, runs_and_places, scattered
from psbd.formats.scan import offsets_of
from psbd.fusion import Buffer, Rows, Scratch, Several, Source
from psbd.utils.dtypes import DType

_BLOCK = 1024  # threads, which share one table of popular entries of x
_TILE = 256  # the most entries of a block of short rows, whose products a warp sums in shared memory
_SHORT = 64  # the most entries of a short row
_PIECE = 2048  # the most entries of a long row that one warp takes
_GROUP = 4096  # tasks of one size that stay together
_SHARED_BYTES = 160 * 1024  # for tiles and table; more would leave the L1 cache too little for the loads in flight
_POPULAR = 256  # uses of a column that repay loading it on every multiprocessor


class AdaptiveCSR(Format):
    """CSR with balanced work, for graphs and other very uneven rows on a GPU. Not collective.

    Make one with `from_matrix(S, "csr-adaptive")`. `Format` has its methods.

    Notes
    -----
    CSR, cut into tasks of about equal work, one for each warp.

    A task is a block of short rows, or one long row, or a piece of a very long one. It has four numbers in `tasks`:
    its first row, its number of rows, its first entry and its number of entries. For a piece the second is instead
    -k, and the row's pieces leave their sums at k, k + 1, ... These are added in order, so results repeat bit for bit.

    In a power-law matrix a few columns hold many of the entries, and the time goes into gathering x. So a GPU keeps
    x at the `popular` columns in shared memory. An entry in column `popular[k]` has the code ~k in `codes`, and any
    other its column.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> S = np.eye(64)
    >>> S[0] = 1  # one full row
    >>> A = formats.from_matrix(S, "csr-adaptive")
    >>> A.nnz, A.parameters.allocated
    (127, 127)
    """

    name = "csr-adaptive"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        self.row_offsets, self.values = csr.row_offsets, csr.values
        self.tasks, self._pieces = _tasks(csr)
        self.popular, self.codes = _popular_columns(csr)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.nnz

    def layout(self) -> tuple[Array, Array, Array]:
        columns, coded = self.codes.copy(), self.backend.xp.flatnonzero(self.codes < 0)
        columns[coded] = self.popular[~self.codes[coded]]
        return run_of_each(self.backend, self.row_offsets), columns, self.backend.xp.arange(self.nnz)

    def rows(self, x: Source, dtype: DType) -> Rows:
        xp, tasks = self.backend.xp, self.tasks.size // 4
        block, shared_bytes, held = _BLOCK, 0, 0
        if isinstance(x, Buffer):
            room, per_warp = self.backend.shared_memory - 1024, _TILE * dtype.itemsize
            while block > 32 and block // 32 * per_warp > room:
                block //= 2
            staging = block // 32 * per_warp
            held = min(self.popular.size, max(0, min(_SHARED_BYTES, room) - staging) // x.dtype.itemsize)
            shared_bytes = staging + held * x.dtype.itemsize
        vectors = x.vectors if isinstance(x, Several) else 1
        scratch = Scratch(xp.empty(self._pieces * vectors, dtype)), Scratch(xp.zeros(self._pieces, np.uint32))
        arguments = self.row_offsets, self.codes, self.values, self.popular, held, tasks, self.tasks, *scratch
        all_held = held == self.popular.size
        twin = Twin("psbd.formats.kernels.adaptive", "adaptive_rows", (_TILE, _PIECE, int(all_held)))
        grid = Grid(32 * tasks, block, shared_bytes, persistent=True)
        # A split row is finished by whichever warp ends last.
        return Rows(twin, arguments, x, self.shape[0], dtype, grid, in_fixed_order=False)

    def write_arrays(self, base: int) -> dict[str, Any]:
        return self.to_csr().write_arrays(base)

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        return CSR.read_arrays(raw)

    def _store(self, values: Array) -> None:
        self.values[:] = values

    def _fill(self, csr: CSR) -> None:
        self.values[:] = csr.values


def _tasks(csr: CSR) -> tuple[Array, int]:
    """Return the tasks, and how many of them are pieces."""
    backend, xp, height = csr.backend, csr.backend.xp, csr.shape[0]
    is_long = csr.row_lengths > _SHORT
    blocks = (csr.row_offsets[:-1] + xp.arange(height)) // (_TILE - _SHORT)  # an empty row is work, too
    starts_block = xp.ones(height + 1, bool)
    starts_block[1:-1] = (blocks[1:] != blocks[:-1]) | is_long[1:] | is_long[:-1]
    bounds = xp.flatnonzero(starts_block)
    entries = csr.row_offsets[bounds].astype(np.int64)
    piece_counts = xp.maximum(1, (entries[1:] - entries[:-1] + _PIECE - 1) // _PIECE)
    first_sums = offsets_of(backend, xp.where(piece_counts > 1, piece_counts, 0))
    rows = xp.where(piece_counts > 1, -first_sums[:-1], bounds[1:] - bounds[:-1])

    block, piece = runs_and_places(backend, offsets_of(backend, piece_counts))
    begins = entries[block] + _PIECE * piece
    counts = xp.minimum(entries[block + 1] - begins, _PIECE)
    tasks = xp.stack((bounds[block], rows[block], begins, counts), axis=1)
    # Tasks are dealt out to the multiprocessors in turn, which comes out even if neighbours are of one size. Groups
    # of them are then mixed, so that long rows, which need bandwidth, run beside short ones, which wait on latency.
    order = xp.argsort(-xp.maximum(1, (counts + _TILE - 1) // _TILE), kind="stable")
    order = order[xp.argsort(scattered(xp.arange(order.size) // _GROUP), kind="stable")]
    return narrowed(tasks[order], csr.nnz).ravel(), int(first_sums[-1])


def _popular_columns(csr: CSR) -> tuple[Array, Array]:
    """Return the columns that are worth a place in shared memory, the most used first, and the entries' codes."""
    xp = csr.backend.xp
    if csr.nnz < _POPULAR or csr.shape[1] > 16 * csr.nnz:  # the second keeps the count below small
        return xp.zeros(0, np.int32), csr.columns
    uses = xp.bincount(csr.columns, minlength=csr.shape[1])
    popular = xp.flatnonzero(uses >= _POPULAR)
    most = _SHARED_BYTES // csr.dtype.itemsize - _BLOCK // 32 * _TILE
    popular = popular[xp.argsort(-uses[popular], kind="stable")[:most]]
    codes = xp.arange(csr.shape[1], dtype=np.int32)
    codes[popular] = ~xp.arange(popular.size, dtype=np.int32)
    return popular.astype(np.int32), codes[csr.columns]

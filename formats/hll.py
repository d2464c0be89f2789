"""Hacked ELLPACK, the GPU format of PSBLAS."""

from typing import Self

import numpy as np

from psbd.backend import Array, DType
from psbd.backend.kernel import Twin
from psbd.formats.base import Format
from psbd.formats.csr import CSR, run_of_each
from psbd.fusion import Buffer, Rows

HACK = 32  # rows in a hack; the kernels hold the same number
_KERNEL = Twin("psbd.formats.kernels.hll", "hll_rows")


class HLL(Format):
    """Rows in hacks of 32, each hack padded to its longest row and stored slot by slot.

    Entry `slot` of row i lies at `hack_offsets[i // 32] + 32 * slot + i % 32` in `columns` and `values`, so a warp
    reads consecutive memory. Padding has column -1 and is skipped: it cannot bring a NaN of x into a result.
    """

    name = "hll"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr.backend, csr.shape, csr.dtype, csr.nnz)
        xp = self.backend.xp
        self.hack_offsets = xp.concatenate((xp.zeros(1, np.int64), xp.cumsum(_hack_sizes(csr))))
        size = int(self.hack_offsets[-1])
        self.backend.require_memory(size * (4 + self.dtype.itemsize), f"format 'hll', padded to {size:,} entries,")
        rows = xp.arange(self.shape[0])
        # Entry k of the CSR arrays goes to shifts[its row] + 32 k.
        shifts = self.hack_offsets[rows // HACK] + rows % HACK - HACK * csr.row_offsets[:-1].astype(np.int64)
        positions = shifts[csr.triplets()[0]]
        positions += xp.arange(0, HACK * self.nnz, HACK)
        self.columns = xp.full(size, -1, np.int32)
        self.values = xp.zeros(size, self.dtype)
        self.columns[positions] = csr.columns
        self.values[positions] = csr.values

    @classmethod
    def from_csr(cls, csr: CSR) -> Self:
        return cls(csr)

    @staticmethod
    def padded_size(csr: CSR) -> int:
        """Return how many entries the matrix would have as HLL."""
        return int(_hack_sizes(csr).sum())

    def triplets(self) -> tuple[Array, Array, Array]:
        positions = self.backend.xp.flatnonzero(self.columns >= 0)
        hacks = run_of_each(self.backend, self.hack_offsets, self.columns.size)[positions]
        return HACK * hacks + positions % HACK, self.columns[positions], self.values[positions]

    def rows(self, x: Buffer | None, dtype: DType) -> Rows:
        return Rows(_KERNEL, (self.hack_offsets, self.columns, self.values), x, self.shape[0], dtype)


def _hack_sizes(csr: CSR) -> Array:
    xp, height = csr.backend.xp, csr.shape[0]
    row_lengths = xp.zeros((-(-height // HACK), HACK), np.int64)
    row_lengths.ravel()[:height] = csr.row_offsets[1:] - csr.row_offsets[:-1]
    return HACK * row_lengths.max(axis=1)

"""Compressed sparse rows, which is also the form that every other format is built from."""

from typing import Self

import numpy as np

from psbd.backend import Array, Backend, DType
from psbd.backend.kernel import Twin
from psbd.checks import LOCAL_LIMIT
from psbd.formats.base import Format
from psbd.fusion import Buffer, Rows

_KERNEL = Twin("psbd.formats.kernels.csr", "csr_rows")


class CSR(Format):
    """Row i holds entries `row_offsets[i]` to `row_offsets[i + 1]` of `columns` and `values`."""

    name = "csr"

    def __init__(
        self, backend: Backend, shape: tuple[int, int], row_offsets: Array, columns: Array, values: Array
    ) -> None:
        super().__init__(backend, shape, values.dtype, values.size)
        self.row_offsets = row_offsets.astype(np.int32 if self.nnz <= LOCAL_LIMIT else np.int64, copy=False)
        self.columns = columns.astype(np.int32, copy=False)
        self.values = values

    @classmethod
    def from_triplets(
        cls, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, values: Array
    ) -> Self:
        """Sort valid entries by row and column, and add duplicates. The matrix may keep the arrays."""
        xp = backend.xp
        keys = rows.astype(np.int64) * shape[1] + columns
        if not (keys[1:] > keys[:-1]).all():
            order = xp.argsort(keys, kind="stable")
            keys, values = keys[order], values[order]
            del order
            starts = xp.flatnonzero(xp.concatenate((xp.ones(1, bool), keys[1:] != keys[:-1])))
            if starts.size < keys.size:
                keys, values = keys[starts], cls._sum_runs(backend, starts, values)
            rows, columns = keys // shape[1], keys % shape[1]
        del keys
        return cls(backend, shape, xp.searchsorted(rows, xp.arange(shape[0] + 1, dtype=rows.dtype)), columns, values)

    @classmethod
    def _sum_runs(cls, backend: Backend, starts: Array, values: Array) -> Array:
        """Sum each run of values as a row of a matrix. CuPy's own ways use atomics, or differences of prefix sums."""
        xp = backend.xp
        offsets = xp.concatenate((starts, xp.asarray([values.size])))
        return cls(backend, (starts.size, 1), offsets, xp.zeros(values.size, np.int32), values) @ xp.ones(
            1, values.dtype
        )

    @classmethod
    def from_csr(cls, csr: Self) -> Self:
        return csr

    def triplets(self) -> tuple[Array, Array, Array]:
        return run_of_each(self.backend, self.row_offsets, self.nnz), self.columns, self.values

    def rows(self, x: Buffer | None, dtype: DType) -> Rows:
        # On a GPU a power of two of threads shares each row, about one thread for three entries.
        lanes = min(32, 1 << (self.nnz // (3 * max(1, self.shape[0]))).bit_length() >> 1 or 1)
        return Rows(_KERNEL, (self.row_offsets, self.columns, self.values, lanes), x, self.shape[0], dtype, lanes)


def run_of_each(backend: Backend, offsets: Array, size: int) -> Array:
    """For each position below `size`, return the k with `offsets[k] <= position < offsets[k + 1]`."""
    return backend.xp.searchsorted(offsets, backend.xp.arange(size, dtype=offsets.dtype), side="right") - 1

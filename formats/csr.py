"""Compressed sparse rows, which is also the form that every other format is built from."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from psbd.backend import Array, Backend, DType
from psbd.backend.kernel import Grid, Twin
from psbd.errors import InputError
from psbd.formats.base import Format
from psbd.formats.raw import RawArrays
from psbd.formats.runs import narrowed, run_of_each, runs_and_places, starts_of_runs
from psbd.fusion import Rows, Source

_KERNEL = Twin("psbd.formats.kernels.csr", "csr_rows")
_ENTRIES_PER_LANE = 3


class CSR(Format):
    """Row i holds entries `row_offsets[i]` to `row_offsets[i + 1]` of `columns` and `values`, sorted by column."""

    name = "csr"

    def __init__(
        self, backend: Backend, shape: tuple[int, int], row_offsets: Array, columns: Array, values: Array
    ) -> None:
        self.backend, self.shape, self.dtype, self.nnz = backend, shape, values.dtype, values.size
        super().__init__(self)
        self.row_offsets = narrowed(row_offsets, self.nnz)
        self.columns = columns.astype(np.int32, copy=False)
        self.values = values

    @classmethod
    def from_triplets(cls, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, values: Array) -> CSR:
        """Sort valid entries by row and column, and add duplicates. The matrix may keep the arrays."""
        return Sorting(backend, shape, rows, columns).matrix(values)

    @classmethod
    def from_csr(cls, csr: Any, *options: int) -> Self:
        return csr

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.nnz

    @property
    def row_lengths(self) -> Array:
        return self.row_offsets[1:] - self.row_offsets[:-1]

    @property
    def longest_row(self) -> int:
        return int(self.row_lengths.max()) if self.nnz else 0

    def rows_and_slots(self) -> tuple[Array, Array]:
        """Return each entry's row, and its place in that row."""
        return runs_and_places(self.backend, self.row_offsets)

    def layout(self) -> tuple[Array, Array, Array]:
        return run_of_each(self.backend, self.row_offsets), self.columns, self.backend.xp.arange(self.nnz)

    def rows(self, x: Source, dtype: DType) -> Rows:
        # On a GPU a power of two of threads shares each row.
        wanted = self.nnz // (_ENTRIES_PER_LANE * max(1, self.shape[0]))
        lanes = min(32, 2 ** max(0, wanted.bit_length() - 1))
        arguments = self.row_offsets, self.columns, self.values, lanes
        return Rows(_KERNEL, arguments, x, self.shape[0], dtype, Grid(lanes * self.shape[0]))

    def write_arrays(self, base: int) -> dict[str, Any]:
        offsets = narrowed(self.row_offsets, self.nnz + base) + base
        return {"row_offsets": offsets, "columns": self.columns + base, "values": self.values.copy()}

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("values", None)
        rows = run_of_each(raw.backend, raw.offsets("row_offsets", raw.shape[0], values.size))
        return rows, raw.indices("columns", values.size), values

    def _store(self, values: Array) -> None:
        self.values[:] = values


class Sorting:
    """The pattern of valid entries in CSR's order, and the way there for their values."""

    def __init__(self, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array) -> None:
        xp, count = backend.xp, rows.size
        keys = rows.astype(np.int64) * shape[1] + columns
        order = starts = None
        if not (keys[1:] > keys[:-1]).all():
            order = narrowed(xp.argsort(keys, kind="stable"), count)
            keys = keys[order]
            if (keys[1:] == keys[:-1]).any():
                starts = narrowed(xp.concatenate((starts_of_runs(backend, keys), xp.asarray([count]))), count)
                keys = keys[starts[:-1]]
            columns = keys % shape[1]
        self._backend, self._shape = backend, shape
        self._row_offsets = xp.searchsorted(keys, xp.arange(shape[0] + 1) * shape[1])
        self._columns = columns.astype(np.int32, copy=False)
        self.sort_values = _ValueSorter(backend, count, order, starts)

    def matrix(self, values: Array) -> CSR:
        """Return the matrix for values in the entries' order."""
        return self.of_sorted(self.sort_values(values))

    def of_sorted(self, values: Array) -> CSR:
        """Return the matrix for values in CSR's order."""
        return CSR(self._backend, self._shape, self._row_offsets, self._columns, values)


class _ValueSorter:
    """Brings values into CSR's order, and sums the duplicates in the order in which they were given."""

    def __init__(self, backend: Backend, count: int, order: Array, starts: Array) -> None:
        self._backend, self._count, self._order, self._starts = backend, count, order, starts

    def __call__(self, values: Array) -> Array:
        if values.size != self._count:
            raise InputError(f"the matrix was made of {self._count} entries, but {values.size} values were given")
        if self._order is not None:
            values = values[self._order]
        if self._starts is None:
            return values
        # Each run is summed as a row of a matrix. CuPy's own ways use atomics, or differences of prefix sums.
        xp = self._backend.xp
        runs = CSR(self._backend, (self._starts.size - 1, 1), self._starts, xp.zeros(self._count, np.int32), values)
        return runs @ xp.ones(1, values.dtype)

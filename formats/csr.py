"""Compressed sparse rows, which is also the form that every other format is built from."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.base import Format
from psbd.formats.grouping import Grouping
from psbd.formats.raw import RawArrays
from psbd.formats.runs import lanes_for, narrowed, offsets_of, run_of_each, runs_and_places
from psbd.fusion import Rows, Scratch, Source, run_twin
from psbd.utils.dtypes import DType

_KERNEL = Twin("psbd.formats.kernels.csr", "csr_rows")


class CSR(Format):
    """Row i holds entries `row_offsets[i]` to `row_offsets[i + 1]` of `columns` and `values`, sorted by column."""

    name = "csr"

    def __init__(
        self, backend: Backend, shape: tuple[int, int], row_offsets: Array, columns: Array, values: Array
    ) -> None:
        self.backend, self.shape, self.dtype, self.nnz = backend, shape, values.dtype, columns.size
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

    @cached_property
    def longest_row(self) -> int:
        return int(self.row_lengths.max()) if self.nnz else 0

    def rows_and_slots(self) -> tuple[Array, Array]:
        """Return each entry's row, and its place in that row."""
        return runs_and_places(self.backend, self.row_offsets)

    def layout(self) -> tuple[Array, Array, Array]:
        return run_of_each(self.backend, self.row_offsets), self.columns, self.backend.xp.arange(self.nnz)

    def rows(self, x: Source, dtype: DType) -> Rows:
        lanes = lanes_for(self.nnz, self.shape[0])
        arguments = self.row_offsets, self.columns, self.values, lanes
        return Rows(_KERNEL, arguments, x, self.shape[0], dtype, Grid(lanes * self.shape[0]))

    def with_values(self, values: Array) -> CSR:
        """Return a matrix that shares this one's pattern."""
        other = CSR(self.backend, self.shape, self.row_offsets, self.columns, values)
        if "longest_row" in vars(self):
            other.longest_row = self.longest_row
        return other

    def part(self, places: Array) -> CSR:
        """Return the matrix of the entries at these ascending places."""
        offsets = self.backend.xp.searchsorted(places, self.row_offsets.astype(places.dtype, copy=False))
        return CSR(self.backend, self.shape, offsets, self.columns[places], self.values[places])

    def places_of_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the offsets of a matrix of these rows, and the places of its entries."""
        starts = self.row_offsets[rows]
        offsets = offsets_of(self.backend, self.row_offsets[rows + 1] - starts)
        which, slots = runs_and_places(self.backend, offsets)
        return offsets, starts[which] + slots

    def to_csr(self, dtype: DType | None = None) -> CSR:
        return self.with_values(self.values.astype(dtype or self.dtype))

    def transposed(self) -> CSR:
        places = self.transposed_places()
        return places.with_values(self.values[places.values])

    def transposed_places(self) -> CSR:
        """Return the transpose, with each entry's place in `values` as its value."""
        backend, xp, (height, width) = self.backend, self.backend.xp, self.shape
        kind, rows = self.row_offsets.dtype, xp.empty(self.nnz, np.int32)
        if xp is not np:  # the rows are in order already, so a stable sort is enough
            places = xp.argsort(self.columns, kind="stable").astype(kind)
            offsets = xp.searchsorted(self.columns[places], xp.arange(width + 1, dtype=np.int32))
            self.each_row(_number_rows, rows)
            rows = rows[places]
        else:
            offsets, places = xp.zeros(width + 1, kind), xp.empty(self.nnz, kind)
            arguments = self.row_offsets, self.columns, Scratch(offsets), Scratch(rows)
            run_twin(backend, Twin("psbd.formats.kernels.host", "transpose"), arguments, places)
        return CSR(backend, (width, height), offsets, rows, places)

    def each_row(self, kernel: RowKernel, *arguments: Any) -> None:
        """Run a row kernel that takes the row offsets, the columns and then `arguments`."""
        lanes = lanes_for(self.nnz, self.shape[0])
        kernel(self.backend, self.shape[0], lanes, self.row_offsets, self.columns, *arguments)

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

    def _fill(self, csr: CSR) -> None:
        self.values[:] = csr.values


@RowKernel
def _number_rows(i: int, offsets: Array, columns: Array, rows: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        rows[k] = i


class Sorting:
    """The pattern of valid entries in CSR's order, and the way there for their values."""

    def __init__(
        self, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, keep_last: bool = False
    ) -> None:
        xp = backend.xp
        keys, self.sort_values = Grouping.of(backend, rows.astype(np.int64) * shape[1] + columns, keep_last)
        if self.sort_values.reorders:
            columns = keys % shape[1]
        self._backend, self._shape = backend, shape
        self._row_offsets = xp.searchsorted(keys, xp.arange(shape[0] + 1) * shape[1])
        self._columns = columns.astype(np.int32, copy=False)

    def matrix(self, values: Array) -> CSR:
        """Return the matrix for values in the entries' order."""
        return self.of_sorted(self.sort_values(values))

    def of_sorted(self, values: Array) -> CSR:
        """Return the matrix for values in CSR's order."""
        return CSR(self._backend, self._shape, self._row_offsets, self._columns, values)

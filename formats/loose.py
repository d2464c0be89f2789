"""Rows that stand in any order, as a sparse product leaves them. Another product can read them so."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.csr import CSR
from psbd.formats.elementwise import assign
from psbd.formats.lanes import lanes_for
from psbd.formats.long_rows import LONG, longer_than, usual_length
from psbd.formats.runs import index_type, run_of_each
from psbd.formats.scan import offsets_of


class LooseRows(NamedTuple):
    """A sparse matrix whose row i stands from `bounds[2 * i]` to `bounds[2 * i + 1]`."""

    backend: Backend
    shape: tuple[int, int]
    bounds: Array
    columns: Array
    values: Array
    nnz: int
    used: int  # of `columns` and `values`. Behind that they are free
    longest_row: int  # at most
    is_packed: bool = False  # whether the rows stand in turn from the start, as in CSR
    unsorted: Array = None  # rows that `packed` has to sort

    @classmethod
    def of(cls, A: CSR) -> "LooseRows":
        """Return rows that share a matrix's entries. They have no free room."""
        bounds = A.backend.xp.empty(2 * A.shape[0], A.row_offsets.dtype)
        _note_bounds(A.backend, A.shape[0], 1, A.row_offsets, 0, bounds)
        return cls(A.backend, A.shape, bounds, A.columns, A.values, A.nnz, A.nnz, A.longest_row)

    @property
    def is_uneven(self) -> bool:
        """Whether some rows are far longer than the rest."""
        return self.longest_row > usual_length(self.nnz, self.shape[0])

    def packed(self) -> CSR:
        """Return it in CSR, which may share the arrays."""
        backend, xp = self.backend, self.backend.xp
        if self.is_packed:
            C = CSR(backend, self.shape, self._offsets(None), self.columns[: self.nnz], self.values[: self.nnz])
        else:
            C = self.taken(None)
        if self.unsorted is not None:
            starts, places = C.places_of_rows(self.unsorted)
            sources = places[xp.argsort(run_of_each(backend, starts) * self.shape[1] + C.columns[places])]
            C.columns[places], C.values[places] = C.columns[sources], C.values[sources]
        C.longest_row = self.longest_row
        return C

    def taken(self, rows: Array) -> CSR:
        """Return a copy of some rows, or for None of all."""
        xp, offsets = self.backend.xp, self._offsets(rows)
        height, size = offsets.size - 1, self.nnz if rows is None else int(offsets[-1])
        arrays = offsets, xp.empty(size, np.int32), xp.empty(size, self.values.dtype)
        lanes, own = max(4, lanes_for(2 * size, height)), (self.bounds, self.columns, self.values)
        long_rows = None
        if self.backend.asynchronous and self.is_uneven:
            long_rows = longer_than(self.backend, offsets, size, LONG)
        _copy_row(self.backend, height, lanes, *self._listed(rows), *own, *arrays, long_rows=long_rows)
        return CSR(self.backend, (height, self.shape[1]), *arrays)

    def above(self, below: CSR, may_share: bool) -> "LooseRows":
        """Return these rows and then a matrix's, with its width. With `may_share`, those may go into the free room."""
        xp, used, height = self.backend.xp, self.used + below.nnz, self.shape[0] + below.shape[0]
        columns, values = self.columns, self.values
        if not may_share or used > columns.size:
            columns, values = xp.empty(used, np.int32), xp.empty(used, values.dtype)
            assign(columns[: self.used], self.columns[: self.used])
            assign(values[: self.used], self.values[: self.used])
        assign(columns[self.used : used], below.columns)
        assign(values[self.used : used], below.values)
        bounds = xp.empty(2 * height, index_type(used))
        assign(bounds[: self.bounds.size], self.bounds)
        _note_bounds(self.backend, below.shape[0], 1, below.row_offsets, self.used, bounds[self.bounds.size :])
        counts = self.nnz + below.nnz, used, max(self.longest_row, below.longest_row)
        return LooseRows(self.backend, (height, below.shape[1]), bounds, columns, values, *counts)

    def _offsets(self, rows: Array) -> Array:
        lengths = self.backend.xp.empty(self.shape[0] if rows is None else rows.size, np.int32)
        _note_length(self.backend, lengths.size, 1, *self._listed(rows), self.bounds, lengths)
        return offsets_of(self.backend, lengths, index_type(self.nnz) if rows is None else np.int64)

    def _listed(self, rows: Array) -> tuple[int, Array]:
        return (0, self.columns) if rows is None else (1, rows)  # a stand-in of the same type


@RowKernel
def _note_bounds(i: int, offsets: Array, first: int, bounds: Array) -> None:
    bounds[2 * i], bounds[2 * i + 1] = first + offsets[i], first + offsets[i + 1]


@RowKernel
def _note_length(k: int, is_listed: int, rows: Array, bounds: Array, lengths: Array) -> None:
    i = rows[k] if is_listed else k
    lengths[k] = bounds[2 * i + 1] - bounds[2 * i]


@RowKernel
def _copy_row(
    k: int,
    is_listed: int,
    rows: Array,
    bounds: Array,
    columns: Array,
    values: Array,
    offsets: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    start, begin = bounds[2 * (rows[k] if is_listed else k)], offsets[k]
    for j in share(offsets[k + 1] - begin):
        out_columns[begin + j], out_values[begin + j] = columns[start + j], values[start + j]

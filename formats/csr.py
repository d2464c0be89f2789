"""Compressed sparse rows, through which all formats are converted."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import LongRows, RowKernel
from psbd.backend.codegen.teams import atomic_max, share, team_max
from psbd.formats.base import Format
from psbd.formats.elementwise import cast, contiguous, counting, read, take
from psbd.formats.grouping import Grouping
from psbd.formats.lanes import STRETCH, in_stretches, lanes_for
from psbd.formats.long_rows import LONG, longer_than, usual_length
from psbd.formats.raw import RawArrays
from psbd.formats.runs import index_type, narrowed, run_of_each, runs_and_places
from psbd.formats.scan import offsets_of
from psbd.formats.transposition import transposed_pattern
from psbd.fusion import Rows, Source, sharers_of
from psbd.utils.dtypes import DType

_CSR_KERNEL = Twin("psbd.formats.kernels.csr", "csr_rows")
_MANY_THREADS = 2**16
_WORTH_COUNTING = 2**17  # entries; fewer are sorted sooner by NumPy than a kernel is loaded


class CSR(Format):
    """Compressed sparse rows, for unstructured matrices on the CPU.

    Row i holds entries `row_offsets[i]` to `row_offsets[i + 1]` of `columns` and `values`, sorted by column.
    """

    name = "csr"
    is_in_csr_order = True

    def __init__(
        self, backend: Backend, shape: tuple[int, int], row_offsets: Array, columns: Array, values: Array
    ) -> None:
        self.backend, self.shape, self.dtype, self.nnz = backend, shape, values.dtype, columns.size
        super().__init__(self)
        self.row_offsets = narrowed(row_offsets, self.nnz)
        self.columns = cast(columns, np.int32)
        self.values = values
        self.lanes = lanes_for(self.nnz, shape[0])  # GPU threads that share a row in a product

    @classmethod
    def from_triplets(cls, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, values: Array) -> CSR:
        """Sort valid entries by row and column, and add duplicates. The matrix may keep the arrays."""
        return Sorting(backend, shape, rows, columns).matrix(values)

    @classmethod
    def from_csr(cls, csr: Any, dtype: DType | None = None) -> Self:
        return csr.astype(dtype)

    @classmethod
    def from_layout(cls, matrix: Format, dtype: DType | None) -> CSR:
        """Convert a format that has a `layout` of its own."""
        rows, columns, places = matrix.layout()
        return cls.from_triplets(matrix.backend, matrix.shape, rows, columns, matrix.values[places]).astype(dtype)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.nnz

    @property
    def row_lengths(self) -> Array:
        return self.row_offsets[1:] - self.row_offsets[:-1]

    @cached_property
    def longest_row(self) -> int:
        if not (self.nnz and self.backend.asynchronous):
            return int(self.row_lengths.max()) if self.nnz else 0
        longest = self.backend.xp.zeros(1, np.int64)
        _note_longest(self.backend, *in_stretches(self.shape[0]), self.shape[0], self.row_offsets, longest)
        return read(longest)[0]

    @property
    def usual_length(self) -> int:
        """The length above which a row counts as long."""
        return usual_length(self.nnz, self.shape[0])

    @cached_property
    def is_uneven(self) -> bool:
        """Whether some rows are far longer than the rest."""
        return min(self.nnz, self.shape[1]) > LONG and self.longest_row > self.usual_length

    @cached_property
    def long_rows(self) -> LongRows | None:
        """Those rows, on a GPU."""
        if not (self.backend.asynchronous and self.is_uneven):
            return None
        return longer_than(self.backend, self.row_offsets, self.nnz, self.usual_length)

    def rows_and_slots(self) -> tuple[Array, Array]:
        """Return each entry's row, and its place in that row."""
        return runs_and_places(self.backend, self.row_offsets)

    def layout(self) -> tuple[Array, Array, Array]:
        return run_of_each(self.backend, self.row_offsets), self.columns, counting(self.backend, 0, self.nnz)

    def pattern(self) -> tuple[Any, ...]:
        return self.row_offsets, self.columns

    def rows(self, x: Source, dtype: DType) -> Rows:
        return self._rows_by_lanes(_CSR_KERNEL, self.columns, x, dtype)

    def _rows_by_lanes(self, twin: Twin, columns: Array, x: Source, dtype: DType) -> Rows:
        """The threads that share the columns of x stand in for lanes, as long as the rows still fill the GPU."""
        height, sharers, lanes = self.shape[0], sharers_of(x, dtype), self.lanes
        while lanes * sharers > 32 or (lanes * sharers > max(sharers, self.lanes) and height * lanes > _MANY_THREADS):
            lanes //= 2
        arguments = self.row_offsets, columns, self.values, lanes
        return Rows(twin, arguments, x, height, dtype, Grid(lanes * height), sharers=sharers)

    def astype(self, dtype: DType | None) -> CSR:
        """Return this matrix itself, or one that shares its pattern and has values of another type."""
        return self if dtype is None or dtype == self.dtype else self.with_values(cast(self.values, dtype))

    def places_of_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the offsets of a matrix of these rows, and the places of its entries."""
        starts = self.row_offsets[rows]
        offsets = offsets_of(self.backend, self.row_offsets[rows + 1] - starts)
        which, slots = runs_and_places(self.backend, offsets)
        return offsets, starts[which] + slots

    def as_csr(self, dtype: DType | None = None) -> CSR:
        return self.astype(dtype)

    def transposed_places(self) -> CSR:
        """Return the transpose, with each entry's place in `values` as its value."""
        pattern = transposed_pattern(self.backend, self.row_offsets, self.columns, self.shape[1])
        result = CSR(self.backend, (self.shape[1], self.shape[0]), pattern.offsets, pattern.columns, pattern.places)
        result.longest_row = pattern.longest_row
        return result

    def each_row(self, kernel: RowKernel, *arguments: Any, per_lane: int = 3) -> None:
        """Run a row kernel that takes the row offsets, the columns and then `arguments`.

        A GPU thread gets at least `per_lane` entries. Few suit a kernel that writes each entry, and more one whose work
        is mostly by the row. A long row gets a block of threads.
        """
        lanes = lanes_for(3 * self.nnz // per_lane, self.shape[0])
        kernel(self.backend, self.shape[0], lanes, self.row_offsets, self.columns, *arguments, long_rows=self.long_rows)

    def write_arrays(self, base: int) -> dict[str, Any]:
        offsets = narrowed(self.row_offsets, self.nnz + base) + base
        return {"row_offsets": offsets, "columns": self.columns + base, "values": self.values.copy()}

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("values", None)
        rows = run_of_each(raw.backend, raw.offsets("row_offsets", raw.shape[0], values.size))
        return rows, raw.indices("columns", values.size), values


class Sorting:
    """The pattern of valid entries in CSR's order, and the way there for their values."""

    def __init__(
        self, backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, keep_last: bool = False
    ) -> None:
        self._backend, self._shape = backend, shape
        xp, keys = backend.xp, backend.xp.empty(rows.size, np.int64)
        if rows.size:
            _pack(backend, rows.size, 1, contiguous(rows), contiguous(columns), keys)
        may_count = not backend.asynchronous and max(_WORTH_COUNTING, max(shape) // 4) < keys.size < 2**31
        argsort = partial(_order_by_counting, backend, shape, rows, columns) if may_count else None
        keys, self.sort_values = Grouping.of(backend, keys, keep_last, argsort)
        self._row_offsets, self._columns = xp.zeros(shape[0] + 1, index_type(keys.size)), xp.empty(keys.size, np.int32)
        if keys.size:
            _unpack(backend, keys.size, 1, keys, keys.size, shape[0], self._row_offsets, self._columns)

    def matrix(self, values: Array) -> CSR:
        """Return the matrix for values in the entries' order."""
        return CSR(self._backend, self._shape, self._row_offsets, self._columns, self.sort_values(values))


def _order_by_counting(backend: Backend, shape: tuple[int, int], rows: Array, columns: Array) -> Array:
    """Sort stably by column and then by row. On the CPU, the transpose of a matrix of one row is a counting sort."""

    def order(indices: Array, size: int) -> Array:
        return CSR(backend, (1, size), np.array([0, indices.size]), indices, indices).transposed_places().values

    by_column = order(columns, shape[1])
    return take(by_column, order(take(cast(rows, np.int32), by_column), shape[0]))


@RowKernel
def _note_longest(t: int, height: int, offsets: Array, longest: Array) -> None:
    length = 0
    for i in share(t * STRETCH, min(t * STRETCH + STRETCH, height)):
        length = max(length, offsets[i + 1] - offsets[i])
    length = team_max(length)
    for _one_thread in share(0, 1):
        atomic_max(longest, 0, length)


@RowKernel
def _pack(k: int, rows: Array, columns: Array, keys: Array) -> None:
    keys[k] = rows[k] << 32 | columns[k]


@RowKernel
def _unpack(k: int, keys: Array, size: int, height: int, offsets: Array, columns: Array) -> None:
    """A row's last entry notes where the rows up to the next entry's begin. The offsets before the first stay zero."""
    columns[k] = keys[k] & 0xFFFFFFFF
    for i in range(keys[k] >> 32, keys[k + 1] >> 32 if k + 1 < size else height):
        offsets[i + 1] = k + 1

"""What every storage format provides, and what follows from that for all of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from psbd.backend import Array
from psbd.formats.device_map import DeviceMap
from psbd.formats.raw import RawArrays, checked_base
from psbd.formats.runs import narrowed, spread
from psbd.fusion import Buffer, Late, Rows, RowTotals, Several, Source, Value, select
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

if TYPE_CHECKING:
    from psbd.formats.csr import CSR
    from psbd.formats.triangular import TriangularSolver

VECTORS_AT_ONCE = 8  # whose sums a GPU thread keeps in registers


class Parameters(NamedTuple):
    rows: int
    nonzeros: int
    allocated: int  # entries, padding included
    mean_row_length: float


class Format(DeviceMap):
    """A sparse matrix on one device, with 32-bit column indices. Its pattern never changes.

    A format gives its conversion from CSR, its `layout`, its `rows` and its raw arrays.
    """

    name: ClassVar[str]
    values: Array  # one-dimensional; padding is zero
    wants_contiguous_vectors: ClassVar[bool] = False  # whether several vectors are worth a copy to column order

    def __init__(self, csr: Format) -> None:
        super().__init__(csr.backend, csr.shape, csr.dtype)
        self.nnz: int = csr.nnz
        self.version = 0  # how often the values have been replaced
        self.sort_values: Callable[[Array], Array] | None = None  # from the user's order of entries to CSR's
        self._sources: Array = None  # for each of `values` its place in CSR's order, or -1
        self._transposes: dict[str, tuple[Format, Array]] = {}  # each with the places of its entries in `values`

    @classmethod
    def from_csr(cls, csr: CSR, *options: int) -> Self:
        """Convert a CSR matrix on its device, or refuse before the allocation if it cannot fit."""
        return cls(csr, *options)

    @classmethod
    @abstractmethod
    def allocation(cls, csr: CSR) -> int:
        """Return how many entries this format would store, padding included."""

    @abstractmethod
    def layout(self) -> tuple[Array, Array, Array]:
        """Return the entries' rows, columns and places in `values`, in any order."""

    @abstractmethod
    def rows(self, x: Source, dtype: DType) -> Rows:
        """Return the vector A x, or without `x` the diagonal, summed in `dtype`."""

    @abstractmethod
    def write_arrays(self, base: int) -> dict[str, Any]:
        """Return new raw arrays whose indices count from `base`."""

    @classmethod
    @abstractmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        """Return the rows, columns and values that raw arrays hold."""

    # Products

    def apply(self, x: Array, out: Array = None, alpha: complex = 1, beta: complex = 0, transpose: str = "N") -> Array:
        """Return `alpha op(A) x + beta out`, in `out` if it is given. With `beta = 0`, `out` is not read.

        `x` is a vector, or a two-dimensional array whose columns are vectors. `transpose` is N for A itself, T for
        its transpose or C for its conjugate transpose.
        """
        if checks.known_name(transpose, ("N", "T", "C"), "transpose") == "N":
            return super().apply(x, out, alpha, beta)
        return self._apply(partial(self._multiply_transposed, transpose), self.shape[::-1], x, out, alpha, beta)

    def record(
        self,
        x: Buffer | Several | RowTotals,
        out: Buffer,
        alpha: Value | None = None,
        plus: Value | None = None,
        late: Late | None = None,
    ) -> None:
        """Record `out = alpha A x + plus`. With `late`, some rows of A x first get a further term."""
        rows = self.rows(x, np.result_type(self.dtype, x.dtype, out.dtype))
        rows.late = late
        product = rows if alpha is None else alpha * rows
        out[:] = product if plus is None else product + plus

    def diagonal(self) -> Array:
        """Return entry (i, i) of every row i, and zero where none is stored."""
        out = self.backend.xp.empty(self.shape[0], self.dtype)
        self._routines.run(self._record_diagonal, out)
        return out

    def row_totals(self, x: Array = None) -> Array:
        """Return the `RowTotals` of every row."""
        out = self.backend.xp.empty(self.shape[0], np.complex128)
        self._routines.run(self._record_totals, x, out)
        return out

    def triangular_solver(self, lower: bool = True, unit_diagonal: bool = False) -> TriangularSolver:
        """Analyse one triangle of the matrix for solves. Entries outside it are ignored."""
        from psbd.formats.triangular import TriangularSolver

        return TriangularSolver(self, lower, unit_diagonal)

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if x.ndim == 1:
            return super()._multiply(x, out, alpha, beta)
        (flat_x, *x_steps), (flat_out, *out_steps) = _flattened(x), _flattened(out)
        for first in range(0, x.shape[1], VECTORS_AT_ONCE):
            count = min(VECTORS_AT_ONCE, x.shape[1] - first)
            group, steps = flat_x[first * x_steps[1] :], x_steps
            if self.wants_contiguous_vectors and x_steps[0] > 1:
                vectors = self.backend.xp.empty((count, x.shape[0]), x.dtype)
                self._routines.run(_record_unzip, group, np.int64(x_steps[0]), *vectors)
                group, steps = vectors.ravel(), [1, x.shape[0]]
            arrays = group, flat_out[first * out_steps[1] :]
            self._routines.run(self._record_several, count, *arrays, alpha, beta, *map(np.int64, steps + out_steps))

    def _multiply_transposed(self, transpose: str, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        """Multiply by a stored transpose, made at first use. Scattering from A's own rows would need atomics."""
        from psbd.formats.csr import Sorting
        from psbd.formats.making import build

        transpose = transpose if self.dtype.kind == "c" else "T"
        if transpose not in self._transposes:
            rows, columns, places = self.layout()
            sorting = Sorting(self.backend, self.shape[::-1], columns, rows)
            places = narrowed(sorting.sort_values(places), self.values.size)
            self._transposes[transpose] = build(sorting.of_sorted(self._taken(places, transpose)), "auto"), places
        self._transposes[transpose][0]._multiply(x, out, alpha, beta)

    def _taken(self, places: Array, transpose: str) -> Array:
        return self.values[places].conj() if transpose == "C" else self.values[places]

    def _record_several(self, count: int, x: Buffer, out: Buffer, alpha: Value, beta: Value, *steps: Value) -> None:
        self._record_apply(Several(x, count, steps), out, alpha, beta)

    def _record_totals(self, x: Buffer | None, out: Buffer) -> None:
        self.record(RowTotals(x), out)

    def _record_diagonal(self, out: Buffer) -> None:
        out[:] = self.rows(None, self.dtype)

    # New values

    def set_values(self, values: Any) -> None:
        """Replace the values, in place, on the same pattern.

        They come in the order in which `from_triplets` or `from_matrix` was given them, duplicates included, and for
        any other matrix in the order of `to_scipy().data`. The first call works out where each belongs.
        """
        values = self.backend.asarray(checks.numeric_array(values, "the values")).ravel()
        if values.dtype != self.dtype or self.backend.xp.may_share_memory(values, self.values):
            values = checks.converted(values, self.dtype, "the values")
        if self.sort_values:
            values = self.sort_values(values)
        if values.size != self.nnz:
            raise InputError(f"the matrix has {self.nnz} entries, but {values.size} values were given")
        if self.nnz:
            self._store(values)
        self.note_new_values()

    def note_new_values(self) -> None:
        """Bring what was derived from `values` up to date, after they have been written."""
        self.version += 1
        for transpose, (matrix, places) in self._transposes.items():
            matrix.set_values(self._taken(places, transpose))

    def _store(self, values: Array) -> None:
        if self._sources is None:
            _, places = self.sorted_layout()
            order = narrowed(self.backend.xp.arange(self.nnz), self.nnz)
            self._sources = spread(self.backend, order, places, self.values.size, padding=-1)
        self._routines.run(_record_store, self.values, values, self._sources)

    # Conversions

    def triplets(self) -> tuple[Array, Array, Array]:
        """Return the rows, columns and values of the stored entries, zeros included, in any order."""
        rows, columns, places = self.layout()
        return rows, columns, self.values[places]

    def to_csr(self, dtype: DType | None = None) -> CSR:
        """Return a CSR matrix with its own values, by default of the same type."""
        sorting, places = self.sorted_layout()
        return sorting.of_sorted(self.values[places].astype(dtype or self.dtype, copy=False))

    def blank(self, dtype: DType) -> Self:
        """Return a matrix of zeros that shares this one's pattern. `fill` gives it values."""
        other = copy(self)
        other.dtype, other.values = dtype, self.backend.xp.zeros(self.values.size, dtype)
        Format.__init__(other, other)
        return other

    def fill(self, csr: CSR) -> None:
        """Take the values of a matrix with the same pattern, in place. Unlike `set_values`, it keeps no map."""
        self._fill(csr)
        self.note_new_values()

    def _fill(self, csr: CSR) -> None:
        self.values[self.sorted_layout()[1]] = csr.values

    def transposed(self) -> CSR:
        """Return the transpose as a CSR matrix with its own values."""
        from psbd.formats.csr import CSR

        rows, columns, values = self.triplets()
        return CSR.from_triplets(self.backend, (self.shape[1], self.shape[0]), columns, rows, values)

    def adjoint(self) -> Format:
        transposed = self.transposed()
        return transposed.with_values(transposed.values.conj()).convert("auto")

    def convert(self, format: str) -> Format:
        """Return a copy in another format, on the same device."""
        from psbd.formats.making import build

        return build(self.to_csr(), format)

    def to_scipy(self) -> Any:
        """Return a copy as a SciPy CSR array."""
        import scipy.sparse

        csr = self.to_csr()
        arrays = tuple(self.backend.to_host(array) for array in (csr.values, csr.columns, csr.row_offsets))
        return scipy.sparse.csr_array(arrays, self.shape, copy=True)

    def to_cupy(self) -> Any:
        """Return a copy as a CuPy CSR matrix."""
        import cupy
        import cupyx.scipy.sparse

        if self.nnz > checks.LOCAL_LIMIT:
            raise InputError(f"CuPy's matrices hold at most {checks.LOCAL_LIMIT:,} entries, not {self.nnz:,}")
        csr = self.to_csr()
        arrays = tuple(cupy.asarray(array) for array in (csr.values, csr.columns, csr.row_offsets))
        return cupyx.scipy.sparse.csr_matrix(arrays, self.shape, copy=True)

    def to_arrays(self, index_base: int = 0) -> dict[str, Any]:
        """Return a copy of the format's raw arrays, uncompressed and on the device, with indices from 0 or 1."""
        return {"shape": self.shape, **self.write_arrays(checked_base(index_base))}

    def sorted_layout(self) -> tuple[Any, Array]:
        """Return the `Sorting` of the entries, and their places in `values` in CSR's order."""
        from psbd.formats.csr import Sorting

        rows, columns, places = self.layout()
        sorting = Sorting(self.backend, self.shape, rows, columns)
        return sorting, sorting.sort_values(places)

    # Sizes

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.shape[0], self.nnz, self.values.size, self.nnz / max(1, self.shape[0]))

    @property
    def nbytes(self) -> int:
        """The device memory of the format's arrays, without maps for new values and without transposes."""
        arrays = (array for name, array in vars(self).items() if not name.startswith("_"))
        return sum(array.nbytes for array in arrays if isinstance(array, self.backend.xp.ndarray))

    def _require(self, entries: int, index_bytes: int) -> None:
        what = f"format '{self.name}', with {entries:,} entries for {self.nnz:,} nonzeros,"
        self.backend.require_memory(entries * (self.dtype.itemsize + index_bytes), what)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.shape[0]} x {self.shape[1]}, {self.nnz} {self.dtype} entries on {self.backend.name}>"
        )


def _flattened(array: Array) -> tuple[Array, int, int]:
    """Return a view of a contiguous matrix in memory order, and its steps between rows and between columns."""
    if array.flags.f_contiguous:
        return array.T.ravel(), 1, array.shape[0]
    return array.ravel(), array.shape[1], 1


def _record_unzip(rows: Buffer, step: Value, *vectors: Buffer) -> None:
    for k, vector in enumerate(vectors):
        vector[:] = rows[vectors[0].positions * step + k]


def _record_store(stored: Buffer, values: Buffer, sources: Buffer) -> None:
    stored[:] = select(sources >= 0, values[select(sources >= 0, sources, 0)], 0)

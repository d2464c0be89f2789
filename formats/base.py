"""What every storage format provides, and CSR, through which all of them are converted.

The two share a module because each is defined by the other: a format is made from a CSR matrix and gives one back.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.grouping import Grouping
from psbd.formats.raw import RawArrays, checked_base
from psbd.formats.runs import lanes_for, narrowed, run_of_each, runs_and_places, spread
from psbd.formats.scan import offsets_of
from psbd.formats.several import SeveralAtOnce
from psbd.formats.transposition import transposed_pattern
from psbd.formats.triangular import TriangularSolver
from psbd.fusion import Buffer, Late, Rows, RowTotals, Several, Source, Value, select
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

_CSR_KERNEL = Twin("psbd.formats.kernels.csr", "csr_rows")


class Parameters(NamedTuple):
    rows: int
    nonzeros: int
    allocated: int  # entries, padding included
    mean_row_length: float


class Format(SeveralAtOnce):
    """A sparse matrix on one device, whose pattern never changes. Nothing that it does is collective.

    `from_matrix`, `from_triplets` and `from_arrays` make one. Its vectors are NumPy arrays on the CPU, and CuPy arrays
    on a GPU.

    Attributes
    ----------
    name : str
        The storage format.
    shape : (int, int)
        The numbers of rows and columns. Column indices have 32 bits.
    nnz : int
        The number of stored entries, without padding.
    dtype : numpy.dtype
        float32, float64, complex64 or complex128.

    Notes
    -----
    A new format gives its conversion from CSR, its `layout`, its `rows` and its raw arrays, and is entered in
    `FORMATS`.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
    >>> A.shape, A.nnz
    ((2, 2), 3)
    >>> (A @ np.ones(2)).tolist()
    [2.0, 5.0]
    """

    name: ClassVar[str]
    values: Array  # one-dimensional; padding is zero
    _build: ClassVar[Callable[[CSR, str], Format]]

    def __init__(self, csr: Format) -> None:
        super().__init__(csr.backend, csr.shape, csr.dtype)
        self.nnz: int = csr.nnz
        self.version = 0  # how often the values have been replaced
        self.sort_values: Callable[[Array], Array] | None = None  # from the user's order of entries to CSR's
        self._sources: Array = None  # for each of `values` its place in CSR's order, or -1
        self._transposes: dict[str, tuple[Format, Array]] = {}  # each with the places of its entries in `values`

    @staticmethod
    def register_builder(build: Callable[[CSR, str], Format]) -> None:
        """Take the function that converts CSR to a named format. `convert.py` has it, with the table of subclasses."""
        Format._build = build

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
        """Compute `alpha op(A) x + beta out`.

        Parameters
        ----------
        x : array
            A vector on the matrix's device, or a two-dimensional array whose columns are vectors.
        out : array, optional
            Takes the result. With `beta = 0` it is not read.
        alpha, beta : number, default 1 and 0
            The factors.
        transpose : {"N", "T", "C"}, default "N"
            Whether op(A) is A, its transpose or its conjugate transpose. All formats but `dense` build the transpose at
            first use, and keep it.

        Returns
        -------
        array
            `out`, or a new array.

        Raises
        ------
        InputError
            If an array has the wrong shape, type or device, or if `beta` is not zero and `out` is missing.

        Examples
        --------
        >>> import numpy as np
        >>> from psbd import formats
        >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
        >>> A.apply(np.ones(2), alpha=2, transpose="T").tolist()
        [6.0, 8.0]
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
        """Analyse one triangle of the matrix for solves. Entries outside it are ignored.

        Parameters
        ----------
        lower : bool, default True
            Whether to take the lower triangle or the upper one.
        unit_diagonal : bool, default False
            Whether to take ones in place of the stored diagonal.

        Returns
        -------
        TriangularSolver
            It follows later changes of this matrix's values.

        Raises
        ------
        InputError
            If the matrix is not square, or a diagonal entry that is needed is zero.

        Examples
        --------
        >>> import numpy as np
        >>> from psbd import formats
        >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
        >>> A.triangular_solver().solve(np.array([2.0, 9.0])).tolist()
        [1.0, 2.0]
        """
        return TriangularSolver(self, lower, unit_diagonal)

    def _multiply_transposed(self, transpose: str, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        """Multiply by a stored transpose, made at first use. Scattering from A's own rows would need atomics."""
        transpose = transpose if self.dtype.kind == "c" else "T"
        if transpose not in self._transposes:
            rows, columns, places = self.layout()
            sorting = Sorting(self.backend, self.shape[::-1], columns, rows)
            places = narrowed(sorting.sort_values(places), self.values.size)
            matrix = Format._build(sorting.of_sorted(self._taken(places, transpose)), "auto")
            self._transposes[transpose] = matrix, places
        self._transposes[transpose][0]._multiply(x, out, alpha, beta)

    def _taken(self, places: Array, transpose: str) -> Array:
        return self.values[places].conj() if transpose == "C" else self.values[places]

    def _record_totals(self, x: Buffer | None, out: Buffer) -> None:
        self.record(RowTotals(x), out)

    def _record_diagonal(self, out: Buffer) -> None:
        out[:] = self.rows(None, self.dtype)

    # New values

    def set_values(self, values: Any) -> None:
        """Replace the values, in place, on the same pattern. The first call works out where each belongs.

        Parameters
        ----------
        values : array_like
            In the order in which `from_triplets` or `from_matrix` was given them, duplicates included. For any other
            matrix, in the order of `to_scipy().data`.

        Raises
        ------
        InputError
            If their number is wrong, or they are complex and the matrix is real.

        Examples
        --------
        >>> from psbd import formats
        >>> A = formats.from_triplets([1, 0], [1, 0], [1.0, 2.0], shape=(2, 2))
        >>> A.set_values([10.0, 20.0])
        >>> A.diagonal().tolist()
        [20.0, 10.0]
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
        rows, columns, values = self.triplets()
        return CSR.from_triplets(self.backend, (self.shape[1], self.shape[0]), columns, rows, values)

    def adjoint(self) -> Format:
        transposed = self.transposed()
        return transposed.with_values(transposed.values.conj()).convert("auto")

    def convert(self, format: str) -> Format:
        """Return an exact copy in another format, on the same device.

        Parameters
        ----------
        format : str
            A name that `from_matrix` takes.

        Returns
        -------
        Format
            The copy, stored zeros included.

        Raises
        ------
        InputError
            If the format is unknown, or would not fit in the device's free memory.

        Examples
        --------
        >>> from psbd import formats
        >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
        >>> A.convert("ell")
        <ell: 2 x 2, 3 float64 entries on cpu>
        """
        return Format._build(self.to_csr(), format)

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
        """Return a copy of the format's raw arrays, uncompressed and on the device.

        Parameters
        ----------
        index_base : {0, 1}, default 0
            What indices and offsets count from.

        Returns
        -------
        dict
            `shape`, and the arrays that docs/formats.md lists for the format. `from_arrays` reads it.

        Examples
        --------
        >>> from psbd import formats
        >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
        >>> A.convert("csr").to_arrays(index_base=1)["row_offsets"].tolist()
        [1, 2, 4]
        """
        return {"shape": self.shape, **self.write_arrays(checked_base(index_base))}

    def sorted_layout(self) -> tuple[Sorting, Array]:
        """Return the `Sorting` of the entries, and their places in `values` in CSR's order."""
        rows, columns, places = self.layout()
        sorting = Sorting(self.backend, self.shape, rows, columns)
        return sorting, sorting.sort_values(places)

    # Sizes

    @property
    def parameters(self) -> Parameters:
        """The numbers of `rows`, `nonzeros` and `allocated` values, and the `mean_row_length`."""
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


def _record_store(stored: Buffer, values: Buffer, sources: Buffer) -> None:
    stored[:] = select(sources >= 0, values[select(sources >= 0, sources, 0)], 0)


class CSR(Format):
    """Compressed sparse rows, for unstructured matrices on the CPU. Not collective.

    Make one with `from_matrix(S, "csr")`. `Format` has its methods.

    Notes
    -----
    Row i holds entries `row_offsets[i]` to `row_offsets[i + 1]` of `columns` and `values`, sorted by column.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> A = formats.from_matrix(np.array([[2.0, 0.0], [1.0, 4.0]]), "csr")
    >>> A.row_offsets.tolist(), A.columns.tolist()
    ([0, 1, 3], [0, 0, 1])
    """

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
        return Rows(_CSR_KERNEL, arguments, x, self.shape[0], dtype, Grid(lanes * self.shape[0]))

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
        arrays = transposed_pattern(self.backend, self.row_offsets, self.columns, self.shape[1])
        return CSR(self.backend, (self.shape[1], self.shape[0]), *arrays)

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

"""What every storage format provides."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import assign, conjugated, copied, counting, put, take
from psbd.formats.raw import RawArrays, checked_base
from psbd.formats.runs import index_type, run_of_each
from psbd.formats.several import SeveralAtOnce
from psbd.formats.triangular import TriangularSolver
from psbd.fusion import Buffer, Late, Rows, RowTotals, Several, Source, Value, axpy
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.utils.folders import import_cupy

if TYPE_CHECKING:
    from psbd.formats.csr import CSR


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
    A new format gives its conversions from and to CSR, its `pattern`, its `rows` and its raw arrays, and is entered
    in `FORMATS`.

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
    is_in_csr_order: ClassVar[bool] = False  # whether `values` are those of CSR
    values: Array  # one-dimensional; padding is zero
    _build: ClassVar[Callable[[CSR, str], Format]]

    def __init__(self, csr: Format) -> None:
        super().__init__(csr.backend, csr.shape, csr.dtype)
        self.nnz: int = csr.nnz
        self.version = 0  # how often the values have been replaced
        self.sort_values: Callable[[Array], Array] | None = None  # from the user's order of entries to CSR's
        self._places: Array = None  # in `values`, of the entries in CSR's order
        self._transposes: dict[str, tuple[Format, Array]] = {}  # each with the places of its entries in `values`

    @staticmethod
    def register_builder(build: Callable[[CSR, str], Format]) -> None:
        """Take the function that converts CSR to a named format. `convert.py` has it, with the table of subclasses."""
        Format._build = build

    @classmethod
    def from_csr(cls, csr: CSR, dtype: DType | None = None) -> Self:
        """Convert a CSR matrix on its device, or refuse before the allocation if it cannot fit."""
        return cls(csr.astype(dtype))

    @classmethod
    @abstractmethod
    def allocation(cls, csr: CSR) -> int:
        """Return how many entries this format would store, padding included."""

    @abstractmethod
    def as_csr(self, dtype: DType | None = None) -> CSR:
        """Return a CSR matrix, by default of the same type. It may share `values`."""

    @abstractmethod
    def pattern(self) -> tuple[Any, ...]:
        """Return the numbers and the arrays that, beside the shape, say which entry each of `values` is."""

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
        product: Value = rows
        if late and out.program.columns > 1:
            out.program.add_step(late.arrival)
            product = rows if late.terms is None else rows + late.terms
        else:
            rows.late = late
        out[:] = axpy(alpha, product, plus)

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
        return TriangularSolver(self, checks.flag(lower, "lower"), checks.flag(unit_diagonal, "unit_diagonal"))

    def _multiply_transposed(self, transpose: str, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        """Multiply by a stored transpose, made at first use. Scattering from A's own rows would need atomics."""
        transpose = transpose if self.dtype.kind == "c" else "T"
        if transpose not in self._transposes:
            places = self.places().transposed()
            matrix = Format._build(places.with_values(self._taken(places.values, transpose)), "auto")
            self._transposes[transpose] = matrix, places.values
        self._transposes[transpose][0]._multiply(x, out, alpha, beta)

    def _taken(self, places: Array, transpose: str) -> Array:
        values = take(self.values, places)
        return conjugated(values) if transpose == "C" else values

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
        if self.is_in_csr_order:
            return assign(self.values, values)
        if self._places is None:
            self._places = self.places().values
        put(self.values, self._places, values)

    # Conversions

    def places(self) -> CSR:
        """Return the pattern in CSR, with each entry's place in `values` as its value."""
        size = self.values.size
        return self.with_values(counting(self.backend, 0, size, index_type(size))).as_csr()

    def layout(self) -> tuple[Array, Array, Array]:
        """Return the entries' rows, columns and places in `values`, in any order."""
        places = self.places()
        return run_of_each(self.backend, places.row_offsets), places.columns, places.values

    def triplets(self) -> tuple[Array, Array, Array]:
        """Return the rows, columns and values of the stored entries, zeros included, in CSR's order."""
        csr = self.to_csr()
        return run_of_each(self.backend, csr.row_offsets), copied(csr.columns), csr.values

    def to_csr(self, dtype: DType | None = None) -> CSR:
        """Return a CSR matrix with its own values, by default of the same type."""
        csr = self.as_csr(dtype)
        return csr.with_values(copied(csr.values)) if csr.values is self.values else csr

    def with_values(self, values: Array) -> Self:
        """Return a matrix that shares this one's pattern, and keeps `values` in place of this one's."""
        other = copy(self)
        other.dtype, other.values = values.dtype, values
        Format.__init__(other, other)
        return other

    def with_values_of(self, csr: CSR) -> Self:
        """`with_values` for those of a CSR matrix with the same pattern, which it may keep."""
        if self.is_in_csr_order:
            return self.with_values(csr.values)
        other = self.blank(csr.dtype)
        other._fill(csr)
        return other

    def blank(self, dtype: DType) -> Self:
        """Return a matrix of zeros that shares this one's pattern. `fill` gives it values."""
        return self.with_values(self.backend.xp.zeros(self.values.size, dtype))

    def fill(self, csr: CSR) -> None:
        """Take the values of a matrix with the same pattern, in place. Unlike `set_values`, it keeps no map."""
        self._fill(csr)
        self.note_new_values()

    def _fill(self, csr: CSR) -> None:
        if self.is_in_csr_order:
            assign(self.values, csr.values)
        else:
            put(self.values, self.places().values, csr.values)

    def transposed(self, conjugate: bool = False) -> CSR:
        """Return the transpose as a CSR matrix with its own values."""
        csr = self.as_csr()
        places = csr.transposed_places()
        values = take(csr.values, places.values)
        return places.with_values(conjugated(values) if conjugate else values)

    def adjoint(self) -> Format:
        return Format._build(self.transposed(conjugate=True), "auto")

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

        csr = self.as_csr()
        arrays = tuple(self.backend.to_host(array) for array in (csr.values, csr.columns, csr.row_offsets))
        return scipy.sparse.csr_array(arrays, self.shape, copy=arrays[0] is self.values)

    def to_cupy(self) -> Any:
        """Return a copy as a CuPy CSR matrix."""
        cupy = import_cupy()
        import cupyx.scipy.sparse

        if self.nnz > checks.LOCAL_LIMIT:
            raise InputError(f"CuPy's matrices hold at most {checks.LOCAL_LIMIT:,} entries, not {self.nnz:,}")
        csr = self.as_csr()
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

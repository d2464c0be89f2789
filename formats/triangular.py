"""Solves with one triangle of a matrix."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.device_map import DeviceMap
from psbd.formats.elementwise import concatenated, contiguous, counting, take, take_into
from psbd.formats.lanes import lanes_for
from psbd.formats.scan import offsets_of
from psbd.formats.triangular_pieces import Pieces
from psbd.fusion import Buffer, Program, Scratch, Temporary, Value, as_value, axpy
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError

_KERNELS = "psbd.formats.kernels.triangular"
_MARK_UNSOLVED, _FIND_LEVELS = Twin(_KERNELS, "mark_unsolved"), Twin(_KERNELS, "find_levels")
# Of a row that waits for others. With fewer, so many rows wait at once that their polling slows those that work.
FEWEST_WAITING_LANES = 8


class SparseMatrix(Protocol):
    """What a triangular solver reads of a `Format`."""

    backend: Backend
    shape: tuple[int, int]
    dtype: DType
    values: Array
    version: int

    def places(self) -> Any: ...

    def diagonal(self) -> Array: ...


class TriangularSolver(DeviceMap):
    """The inverse of a matrix's lower or upper triangle, on one device. Not collective.

    `Format.triangular_solver` makes one. It holds a copy of the triangle. New values in the matrix are picked up by the
    next `solve`, on the same analysis.

    Parameters
    ----------
    matrix : Format
        A square matrix. Entries outside the triangle are ignored.
    lower : bool
        Whether to take the lower triangle or the upper one.
    unit_diagonal : bool
        Whether to take ones in place of the stored diagonal.
    numbers : array of int, optional
        Those that the rows and columns have in a larger matrix, which then decide what a triangle is.

    Raises
    ------
    InputError
        If the matrix is not square, or a diagonal entry that is needed is zero.

    Notes
    -----
    This is level scheduling. The analysis, done once, gives each row a level: one more than the highest among the rows
    that it depends on. A GPU takes the rows by level in a single kernel, in which each row's threads wait for the rows
    that it needs. The CPU takes them in their own order. A GPU cuts a row that is far longer than the rest into
    pieces, which add a level.

    Examples
    --------
    >>> import numpy as np
    >>> from psbd import formats
    >>> A = formats.from_matrix([[2.0, 0.0], [1.0, 4.0]])
    >>> solver = A.triangular_solver(lower=True)
    >>> solver.solve(np.array([2.0, 9.0])).tolist(), solver.levels
    ([1.0, 2.0], 2)
    """

    def __init__(self, matrix: SparseMatrix, lower: bool, unit_diagonal: bool, numbers: Array = None) -> None:
        n = matrix.shape[0]
        if matrix.shape[1] != n:
            raise InputError(f"a triangular solve needs a square matrix, but this one is {n} x {matrix.shape[1]}")
        super().__init__(matrix.backend, matrix.shape, matrix.dtype)
        xp = self.backend.xp
        self._matrix = matrix
        self._numbers = numbers
        whole, self._pieces = matrix.places(), None
        if self.backend.asynchronous and whole.is_uneven:
            given = xp.arange(n) if numbers is None else numbers
            self._pieces = Pieces.of(whole, given, lower, matrix.values.size, self.dtype)
            whole, numbers = self._pieces.places, self._pieces.numbers
        self._size = whole.shape[0]
        self._order = counting(self.backend, 0, self._size, np.int32)
        self._take_triangle(whole, self._order if numbers is None else contiguous(numbers), lower)
        self._reorder(self._order if numbers is None else xp.argsort(numbers), backwards=not lower)
        if self.backend.asynchronous:
            self._reorder(xp.argsort(take(self._find_levels(), self._order), kind="stable"), backwards=False)
            self._pack()
        self.order = self._order[self._order < n] if self._pieces else self._order  # in which the rows can be solved
        self._values = xp.empty(self._places.size, self.dtype)
        self._diagonal = None if unit_diagonal else xp.empty(self._size, self.dtype)
        if self._pieces and self._diagonal is not None:
            self._diagonal[n:] = 1
        self._version = -1
        self.refresh()

    @property
    def levels(self) -> int:
        """The length of the longest chain of rows that wait for each other."""
        return int(self._find_levels().max()) if self.shape[0] else 0

    def solve(self, b: Array, out: Array = None, alpha: complex = 1) -> Array:
        """Solve T x = alpha b.

        Parameters
        ----------
        b : array
            A vector on the matrix's device, or a two-dimensional array whose columns are vectors.
        out : array, optional
            Takes the result. It may be `b`.
        alpha : number, default 1
            The factor of `b`.

        Returns
        -------
        array
            x, in `out` if that is given.

        Raises
        ------
        InputError
            If an array has the wrong shape, type or device, or new values have made the triangle singular.
        """
        return self.apply(b, out, alpha)

    def refresh(self) -> None:
        """Copy the matrix's values if they have changed, into the arrays that recorded kernels use."""
        if self._version == self._matrix.version:
            return
        if self._diagonal is not None:
            diagonal = self._matrix.diagonal()
            with np.errstate(all="ignore"):
                if (row := checks.first_non_finite(1 / diagonal)) is not None:
                    raise InputError(
                        f"the triangle is singular: row {int(self._numbered(row))} has the diagonal entry "
                        f"{diagonal[row].item()}"
                    )
            self._diagonal[: diagonal.size] = diagonal
        values = self._matrix.values
        if self._pieces:
            values = concatenated([values, self.backend.asarray(np.full(1, -1, self.dtype))])
        take_into(self._values, values, self._places)
        self._version = self._matrix.version

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        program, dtype = x.program, np.result_type(self.dtype, x.dtype, out.dtype)
        if program.columns > 1 and not (alpha is None and isinstance(out, Temporary)):
            out[:] = axpy(alpha, self.applied_to(x), plus)  # since the kernel also writes columns that have stopped
            return
        is_direct = plus is None and out.dtype == dtype and not self._pieces
        solution = out if is_direct else program.empty(self._size, dtype)
        if self._pieces:
            x, given = program.empty(self._size, dtype), x
            self._pieces.pad.record(given, x)
        factor = (as_value(1.0) if alpha is None else alpha).astype(dtype)
        substitute, arguments = (
            Twin(_KERNELS, "substitute", (program.columns,)),
            (self._values, self._diagonal, x, factor),
        )
        self._record_in_order(substitute, self._lanes(program.columns), arguments, solution)
        if self._pieces:
            self._pieces.trim.record(solution, out, None, plus)
        elif not is_direct:
            out[:] = solution if plus is None else solution + plus

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        self.refresh()
        super()._multiply(x, out, alpha, beta)

    def _lanes(self, columns: int) -> int:
        """Return the GPU threads for one column of a row. All of a row's lie in one block."""
        alone = max(FEWEST_WAITING_LANES, lanes_for(6 * self._values.size, self.shape[0]))  # at most an entry each
        return max(1, min(alone, 4 * alone // columns, Grid().block // columns))

    def _take_triangle(self, whole: Any, numbers: Array, lower: bool) -> None:
        """An upper triangle is stored backwards, so that in either one a row's last entry is the last to be ready."""
        backend, xp, n = self.backend, self.backend.xp, self._size
        pattern, lengths = (whole.row_offsets, whole.columns, numbers, 1 if lower else -1), xp.empty(n, np.int32)
        _count_strict(backend, n, 1, *pattern, lengths)
        starts = offsets_of(backend, lengths, whole.row_offsets.dtype)
        size = int(starts[-1])
        self._begins, self._ends = xp.empty(n, starts.dtype), xp.empty(n, starts.dtype)
        self._places, self._columns = xp.empty(size, whole.values.dtype), xp.empty(size, np.int32)
        strict = self._begins, self._ends, self._columns, self._places
        _take_strict(backend, n, 1, *pattern, whole.values, starts, size, *strict)

    def _reorder(self, positions: Array, backwards: bool) -> None:
        n, old = self._size, (self._order, self._begins, self._ends)
        self._order, self._begins, self._ends = new = [self.backend.xp.empty(n, array.dtype) for array in old]
        _reorder_row(self.backend, n, 1, positions, *((n - 1, -1) if backwards else (0, 1)), *old, *new)

    def _pack(self) -> None:
        """Store the rows in the order in which they are solved."""
        backend, n, old = self.backend, self._size, (self._columns, self._places)
        lengths = backend.xp.empty(n, np.int32)
        _measure_row(backend, n, 1, self._begins, self._ends, lengths)
        offsets = offsets_of(backend, lengths, self._begins.dtype)
        self._columns, self._places = new = [backend.xp.empty(array.size, array.dtype) for array in old]
        _pack_row(backend, n, lanes_for(self._places.size, n), self._begins, offsets, *old, *new)
        self._begins, self._ends = offsets[:-1], offsets[1:]

    def _numbered(self, rows: Array) -> Array:
        return rows if self._numbers is None else self._numbers[rows]

    def _find_levels(self) -> Array:
        levels = self.backend.xp.empty(self._size, np.int32)
        program = Program(self.backend)
        with program.section() as steps:
            self._record_in_order(_FIND_LEVELS, lanes_for(self._places.size, levels.size), (), program.buffer(levels))
        self.backend.runner(steps)()
        return levels

    def _record_in_order(self, twin: Twin, lanes: int, arguments: Sequence[Any], results: Buffer) -> None:
        ticket = Scratch(self.backend.xp.zeros(1, np.uint32))
        schedule = self._order, self._begins, self._ends, self._columns, lanes, ticket
        program = results.program
        program.call(_MARK_UNSOLVED, (), results, self._size * program.columns)
        program.call(twin, (*schedule, *arguments), results, self._size, lanes * program.columns)


@RowKernel
def _count_strict(i: int, offsets: Array, columns: Array, numbers: Array, sign: int, lengths: Array) -> None:
    length = 0
    for k in range(offsets[i], offsets[i + 1]):
        length += int(sign * (numbers[i] - numbers[columns[k]]) > 0)
    lengths[i] = length


@RowKernel
def _take_strict(
    i: int,
    offsets: Array,
    columns: Array,
    numbers: Array,
    sign: int,
    places: Array,
    starts: Array,
    size: int,
    begins: Array,
    ends: Array,
    strict_columns: Array,
    strict_places: Array,
) -> None:
    begin = starts[i] if sign > 0 else size - starts[i + 1]
    end = begin + starts[i + 1] - starts[i]
    begins[i], ends[i], slot = begin, end, begin if sign > 0 else end - 1
    for k in range(offsets[i], offsets[i + 1]):
        if sign * (numbers[i] - numbers[columns[k]]) > 0:
            strict_columns[slot], strict_places[slot] = columns[k], places[k]
            slot += sign


@RowKernel
def _reorder_row(
    p: int,
    positions: Array,
    first: int,
    step: int,
    order: Array,
    begins: Array,
    ends: Array,
    new_order: Array,
    new_begins: Array,
    new_ends: Array,
) -> None:
    old = positions[first + step * p]
    new_order[p], new_begins[p], new_ends[p] = order[old], begins[old], ends[old]


@RowKernel
def _measure_row(p: int, begins: Array, ends: Array, lengths: Array) -> None:
    lengths[p] = ends[p] - begins[p]


@RowKernel
def _pack_row(
    p: int, begins: Array, offsets: Array, columns: Array, places: Array, new_columns: Array, new_places: Array
) -> None:
    for k in share(offsets[p], offsets[p + 1]):
        old = begins[p] + k - offsets[p]
        new_columns[k], new_places[k] = columns[old], places[old]

"""Solves with one triangle of a matrix."""

import operator
from typing import Any

import numpy as np

from psbd import checks
from psbd.backend import Array
from psbd.backend.kernel import Twin
from psbd.errors import InputError
from psbd.formats.base import Format
from psbd.formats.csr import CSR, Sorting
from psbd.formats.operator import Operator
from psbd.formats.runs import narrowed, spread
from psbd.fusion import Buffer, Scratch, Value, as_value

_KERNELS = "psbd.formats.kernels.triangular"


class TriangularSolver(Operator):
    """The inverse of a matrix's lower or upper triangle, with its stored diagonal or with ones.

    The analysis, done once, gives each row a level: one more than the highest among the rows that it depends on.
    A GPU takes the rows by level in a single kernel, in which each thread waits for the rows that it needs. The CPU
    takes them in their own order. New values in the matrix are picked up by the next `solve`, on the same analysis.

    `numbers` are those that the rows and columns have in a larger matrix, which then decide what a triangle is.
    """

    def __init__(self, matrix: Format, lower: bool, unit_diagonal: bool, numbers: Array = None) -> None:
        n = matrix.shape[0]
        if matrix.shape[1] != n:
            raise InputError(f"a triangular solve needs a square matrix, but this one is {n} x {matrix.shape[1]}")
        super().__init__(matrix.backend, matrix.shape, matrix.dtype)
        xp = self.backend.xp
        self._matrix, self._unit_diagonal = matrix, unit_diagonal
        rows, columns, places = matrix.layout()
        self._numbers = numbers
        inside = xp.flatnonzero((operator.lt if lower else operator.gt)(*map(self._numbered, (columns, rows))))
        entries = rows[inside], columns[inside], places[inside]

        ascending = xp.arange(n) if numbers is None else xp.argsort(numbers)
        self._arrange(ascending if lower else ascending[::-1], *entries)
        levels = xp.zeros(n, np.int32)
        self._routines.run(self._record_levels, levels)
        self.levels = int(levels.max()) if n else 0
        if self.backend.asynchronous:
            self._arrange(xp.argsort(levels, kind="stable"), *entries)
        self._diagonal = xp.ones(n, self.dtype)
        self._version = -1
        self.refresh()

    def solve(self, b: Array, out: Array = None, alpha: complex = 1) -> Array:
        """Return the x with T x = alpha b, in `out` if it is given."""
        return self.apply(b, out, alpha)

    def refresh(self) -> None:
        """Copy the matrix's values if they have changed, into the arrays that recorded kernels use."""
        if self._version == self._matrix.version:
            return
        if not self._unit_diagonal:
            diagonal = self._matrix.diagonal()
            with np.errstate(all="ignore"):
                if (row := checks.first_non_finite(1 / diagonal)) is not None:
                    raise InputError(
                        f"the triangle is singular: row {int(self._numbered(row))} has the diagonal entry "
                        f"{diagonal[row].item()}"
                    )
            self._diagonal[:] = diagonal
        self._strict.values[:] = self._matrix.values[self._places]
        self._version = self._matrix.version

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        program, dtype = x.program, np.result_type(self.dtype, x.dtype, out.dtype)
        solution = out if plus is None and out.dtype == dtype else program.empty(self.shape[0], dtype)
        flags = self.backend.xp.empty(self.shape[0] + 1, np.int32)
        program.buffer(flags)[:] = 0
        factor = (as_value(1.0) if alpha is None else alpha).astype(dtype)
        arguments = *self._pattern(), self._strict.values, self._diagonal, x, factor, Scratch(flags)
        program.call(Twin(_KERNELS, "substitute"), arguments, solution)
        if solution is not out:
            out[:] = solution if plus is None else solution + plus

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        self.refresh()
        super()._multiply(x, out, alpha, beta)

    def _arrange(self, order: Array, rows: Array, columns: Array, places: Array) -> None:
        """Store the strict triangle so that its row p is row `order[p]` of the matrix."""
        positions = spread(self.backend, self.backend.xp.arange(order.size), order, order.size)
        sorting = Sorting(self.backend, self.shape, positions[rows], columns)
        self._order = order.astype(np.int32)
        self._places = narrowed(sorting.sort_values(places), self._matrix.values.size)
        self._strict: CSR = sorting.of_sorted(self.backend.xp.empty(places.size, self.dtype))

    def _numbered(self, rows: Array) -> Array:
        return rows if self._numbers is None else self._numbers[rows]

    def _pattern(self) -> tuple[Array, Array, Array]:
        return self._order, self._strict.row_offsets, self._strict.columns

    def _record_levels(self, levels: Buffer) -> None:
        ticket = Scratch(self.backend.xp.zeros(1, np.int32))
        levels.program.call(Twin(_KERNELS, "find_levels"), (*self._pattern(), ticket), levels)

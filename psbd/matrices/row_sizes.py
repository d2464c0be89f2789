"""What follows from the sizes of a matrix's rows: weights that even them out, and the rows with only a diagonal."""

import math
import sys

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.formats import elementwise
from psbd.fusion import Buffer, Variable, select
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import DType, widened
from psbd.vectors import reductions

_LARGEST = sys.float_info.max
_UNDERFLOW = 2.0**-51  # over any size, it gives a number that is finite and above zero
_DOUBLE_EPSILON = float(np.finfo(np.float64).eps)


class RowSizes:
    """For a matrix's present values, and for solves in one type. Each result is kept. Methods are collective.

    A row's size is the sum of its entries' magnitudes.
    """

    def __init__(self, A: Operator, dtype: DType) -> None:
        self._A, self._dtype = A, dtype
        self.dirichlet_inverses: Array = None  # see `find_dirichlet_rows`
        self._weights: tuple[Array, float] | None = None
        self._diagonal: Array = None
        self._has_looked_at_rows = False

    def weights(self) -> tuple[Array, float]:
        """Return the inverses of the rows' sizes, times a factor that centres them on 1, and the largest of them."""
        A = self._A
        assert isinstance(A, Matrix)
        if self._weights is None:
            with A.ctx.comm.guard():
                self._weights = self._centred_inverses(A, row_totals(A.blocks))
        return self._weights

    def equilibrating_diagonal(self) -> Array:
        """Return the diagonal preconditioner that undoes a scaling: of both sides if A looks definite, else of rows."""
        A = self._A
        assert isinstance(A, Matrix)
        if self._diagonal is None:
            with A.ctx.comm.guard():
                is_definite = A.is_definite
                sizes = elementwise.magnitudes(A.diagonal().local) if is_definite else None
                self._diagonal, _ = self._centred_inverses(A, sizes) if is_definite else self.weights()
        return self._diagonal

    def find_dirichlet_rows(self) -> None:
        """Look for rows that only fix their unknown, if they may be why the matrix is not Hermitian and definite.

        `dirichlet_inverses` then holds the inverses of their diagonal entries, and zero for the other rows.
        """
        A = self._A
        if self._has_looked_at_rows or not isinstance(A, Matrix):
            return
        self._has_looked_at_rows, xp = True, A.ctx.backend.xp
        with A.ctx.comm.guard(), np.errstate(all="ignore"):
            diagonal, totals = A.diagonal().local, row_totals(A.blocks)
            inverses = xp.empty(diagonal.size, widened(A.dtype))
            (count,) = reductions.summed(A.ctx, _record_dirichlet_rows, diagonal, totals, inverses)
            if 0 < count < A.shape[0] and not A.is_definite:
                self.dirichlet_inverses = inverses

    def _centred_inverses(self, A: Matrix, sizes: Array) -> tuple[Array, float]:
        """Complex `sizes` are `RowTotals`. A size of zero counts as the least of the others."""
        ctx, xp, real = A.ctx, A.ctx.backend.xp, np.finfo(self._dtype)
        maxima, inverses = xp.zeros(2), xp.empty(A.row_desc.local_size, real.dtype)
        sizes, step = (sizes.view(np.float64)[1:], 2) if sizes.dtype.kind == "c" else (sizes, 1)
        _note_range(ctx.backend, inverses.size, 1, sizes, step, maxima)
        inverse_of_least, most = ctx.comm.maxima(ctx.backend.peek(maxima))
        least, most = (_UNDERFLOW / inverse_of_least, most) if most > 0 else (1.0, 1.0)
        centre = math.sqrt(least) * math.sqrt(most)
        largest = min(centre / least, 1e150, float(real.max) / 1e3)
        _invert(ctx.backend, inverses.size, 1, sizes, step, centre, largest, inverses)
        return inverses, largest


def _record_dirichlet_rows(diagonal: Buffer, totals: Buffer, inverses: Buffer) -> list[Variable]:
    is_dirichlet = abs(diagonal.wide()) * (1 + 4 * _DOUBLE_EPSILON) > totals.imag
    inverses[:] = select(is_dirichlet, 1.0 / diagonal.wide(), 0.0)
    return [totals.program.sum(select(is_dirichlet, 1.0, 0.0))]


@RowKernel
def _note_range(i: int, sizes: Array, step: int, maxima: Array) -> None:
    size = min(sizes[step * i], _LARGEST)
    if size > 0.0:
        raise_to(maxima, 0, _UNDERFLOW / size)
        raise_to(maxima, 1, size)


@RowKernel
def _invert(i: int, sizes: Array, step: int, centre: float, largest: float, out: Array) -> None:
    out[i] = min(max(centre / min(sizes[step * i], _LARGEST), 1.0 / largest), largest)

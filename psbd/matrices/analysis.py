"""What a solve must know of a matrix's values: the sizes of its rows, its null spaces and its Dirichlet rows.

One pass over the matrix tells whether it is well scaled and whether its rows or columns may sum to zero. All else is
worked out only if that pass calls for it, or once an iteration runs into trouble, so an ordinary matrix pays no more.
"""

import math
import sys
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.formats import elementwise
from psbd.fusion import Buffer, Value, Variable, select
from psbd.matrices.algebra.components import Components, connected_components
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.algebra.nullspace import (
    ROUNDING,
    NullSpace,
    Subspace,
    floating_rows,
    is_orthogonal_to_range,
    kept,
    orthogonal_pieces,
)
from psbd.matrices.declarations import declared_tolerance
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import DType, widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random
from psbd.vectors.vector import Vector

# Given a consistent singular system and an absolute tolerance, returns an x. Collective.
SolveSingular: TypeAlias = Callable[[Matrix, Vector, float], Vector]

_SPREAD = 16  # by which a row's size may differ from the mean, either way, in a well-scaled matrix
_MEAN_ROUNDING = 2  # epsilons, as `ROUNDING` is for one row
_LARGEST = sys.float_info.max
_UNDERFLOW = 2.0**-51  # over any size, it gives a number that is finite and above zero
_DOUBLE_EPSILON = float(np.finfo(np.float64).eps)


class Analysis:
    """Of a matrix's present values, for solves in one type. Methods are collective.

    A row's size is the sum of its entries' magnitudes. An operator has no entries, and counts as well scaled.
    """

    def __init__(self, A: Operator, dtype: DType) -> None:
        self._A, self._version, self._dtype, self._epsilon = A, A.version, dtype, float(np.finfo(dtype).eps)
        self.declaration = A.declared_nullspace if isinstance(A, Matrix) else None
        self.nullspace = NullSpace(None, None)  # as far as it is known
        self.is_well_scaled = True
        self.dirichlet_inverses: Array = None  # see `find_dirichlet_rows`
        self._weights: tuple[Array, float] | None = None
        self._diagonal: Array = None
        self._balanced_rows = 0  # those that sum to zero
        self._has_searched = self._has_looked_at_rows = False
        self._unmatched: list[Array] = []  # right null vectors whose left ones have yet to be computed
        if isinstance(A, Matrix):
            with A.ctx.comm.guard(), np.errstate(all="ignore"):
                self._survey(A)

    @property
    def is_current(self) -> bool:
        """Whether the values and the declared null space are still those that it looked at. Not collective."""
        A = self._A
        return self._version == A.version and (not isinstance(A, Matrix) or A.declared_nullspace is self.declaration)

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

    def find_nullspace(self) -> None:
        """Look for components of the matrix's graph on which the rows, or the columns, sum to zero.

        In a saddle point, look first whether the pressure is free up to a constant.
        """
        if self._has_searched:
            return
        self._has_searched, A = True, self._A
        ctx, desc, multiply = A.ctx, A.row_desc, _product(A)
        ones, tolerance = elementwise.ones(ctx.backend, desc.local_size), ROUNDING * self._epsilon
        with ctx.comm.guard(), np.errstate(all="ignore"):
            components = Components(ctx)
            if not isinstance(A, Matrix):
                defect, size = (reductions.norm(ctx, multiply(x), 2) for x in (ones, hashed_random(desc, 4)))
                right = kept(ones, defect <= tolerance * size)
            elif (pressure := _free_pressure(A, tolerance)) is not None:
                right = ones = pressure
            elif self._balanced_rows or _is_nonzero(A, orthogonal_pieces(ones, components, multiply, desc, tolerance)):
                components = connected_components(A.blocks)
                right = floating_rows(A.blocks, components, tolerance, _MEAN_ROUNDING * self._epsilon)
            else:
                return
            left = orthogonal_pieces(ones, components, multiply, desc, tolerance)
            unmatched = ctx.backend.xp.empty(desc.local_size)
            ctx.local_routines.run(_record_unmatched, right, left, unmatched)
            right_space = Subspace([right], components) if _is_nonzero(A, right) else None
            left_space = Subspace([left], components) if _is_nonzero(A, left) else None
            self._unmatched = [unmatched] if isinstance(A, Matrix) and _is_nonzero(A, unmatched) else []
            self.nullspace = NullSpace(right_space, left_space)

    def find_left_nullspace(self, solve: SolveSingular) -> None:
        """Compute the left null vectors that differ from the right ones. Each takes a solve with the adjoint."""
        A, unmatched, (right, left) = self._A, self._unmatched, self.nullspace
        if not unmatched:
            return
        assert isinstance(A, Matrix)
        assert right
        adjoint, sizes = A.transpose(conjugate=True), row_totals(A.blocks).imag
        vectors = [_null_vector(adjoint, vector / (sizes + (sizes == 0)), solve) for vector in unmatched]
        if any(vector is None for vector in vectors):
            if self.declaration:
                raise InputError("the left null space cannot be computed, since that solve fails: pass it as `left`")
        else:
            vectors = [vectors[0] + left.basis[0]] if left else vectors  # they lie on different components
            self.nullspace = NullSpace(right, Subspace(vectors, right.components))
        self._unmatched = []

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

    def _survey(self, A: Matrix) -> None:
        totals, tolerance = row_totals(A.blocks), np.float64(ROUNDING * self._epsilon)
        outliers, balanced, total, size = reductions.summed(A.ctx, _record_survey, totals, tolerance)
        self.is_well_scaled, self._balanced_rows = not outliers, int(balanced)
        if self.declaration:
            self._has_searched, (right, left) = True, self.declaration.checked(A.blocks)
            assert right
            if not left and is_orthogonal_to_range(right, _product(A), A.row_desc, declared_tolerance(A.dtype)):
                left = right
            self.nullspace, self._unmatched = NullSpace(right, left), [] if left else right.basis
        elif A.shape[0] and (balanced == A.shape[0] or abs(total) <= _MEAN_ROUNDING * self._epsilon * size):
            self.find_nullspace()


def _record_dirichlet_rows(diagonal: Buffer, totals: Buffer, inverses: Buffer) -> list[Variable]:
    is_dirichlet = abs(diagonal.wide()) * (1 + 4 * _DOUBLE_EPSILON) > totals.imag
    inverses[:] = select(is_dirichlet, 1.0 / diagonal.wide(), 0.0)
    return [totals.program.sum(select(is_dirichlet, 1.0, 0.0))]


def _record_unmatched(right: Buffer, left: Buffer, unmatched: Buffer) -> None:
    unmatched[:] = right * (1.0 - left)


def _record_survey(totals: Buffer, tolerance: Value) -> list[Variable]:
    """Count the rows whose size is far from the mean, and those that sum to zero. Empty rows have no size.

    Also return the sum of all entries, which is zero if the columns sum to zero, and that of their magnitudes.
    """
    program, sums, sizes = totals.program, totals.real, totals.imag
    balanced = program.sum(select(abs(sums) <= tolerance * sizes, 1.0, 0.0))
    total, size = program.sum(sums), program.sum(sizes)
    mean = program.let(size / program.sum(select(sizes > 0.0, 1.0, 0.0)))
    is_outlier = (sizes > _SPREAD * mean) | ((sizes > 0.0) & (_SPREAD * sizes < mean))
    return [program.sum(select(is_outlier, 1.0, 0.0)), balanced, total, size]


@RowKernel
def _note_range(i: int, sizes: Array, step: int, maxima: Array) -> None:
    size = min(sizes[step * i], _LARGEST)
    if size > 0.0:
        raise_to(maxima, 0, _UNDERFLOW / size)
        raise_to(maxima, 1, size)


@RowKernel
def _invert(i: int, sizes: Array, step: int, centre: float, largest: float, out: Array) -> None:
    out[i] = min(max(centre / min(sizes[step * i], _LARGEST), 1.0 / largest), largest)


def _free_pressure(A: Matrix, tolerance: float) -> Array | None:
    """Return the vector with 1 on the constraints and 0 elsewhere, if the matrix maps it to zero."""
    if not A.constraints.size:
        return None
    constant, sizes = elementwise.cast(A.constraints.flags, np.float64), A.ctx.backend.xp.empty(A.row_desc.local_size)
    A.ctx.local_routines.run(_record_sizes, sizes, row_totals(A.blocks, constant))
    defect, size = (reductions.norm(A.ctx, vector, 2) for vector in (A.blocks.apply(constant), sizes))
    return constant if defect <= tolerance * size else None


def _record_sizes(sizes: Buffer, totals: Buffer) -> None:
    sizes[:] = totals.imag


def _is_nonzero(A: Operator, vector: Array) -> bool:
    return reductions.norm(A.ctx, vector, 2) > 0


def _product(A: Operator) -> Callable[[Array], Array]:
    """A matrix multiplies in double precision."""
    return A.blocks.apply if isinstance(A, Matrix) else A.probe


def _null_vector(A: Matrix, guess: Array, solve: SolveSingular) -> Array | None:
    """Return `guess` less a solution of A u = A guess, which A maps to zero. Repeats make up for cancellation."""
    epsilon = float(np.finfo(A.dtype).eps)  # a matrix is singular only within its own rounding
    vector, error = Vector(guess, A.col_desc), math.inf
    while True:
        product, size = A @ vector, reductions.norm(A.ctx, row_totals(A.blocks, vector.local).imag.copy(), 2)
        earlier, error = error, product.norm() / size if size else math.inf
        if error <= 4 * epsilon or not error < earlier / 100:
            return vector.local if error <= max(1e-10, ROUNDING * epsilon) else None
        vector = vector - solve(A, product, epsilon * size)

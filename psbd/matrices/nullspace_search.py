"""Finds the null spaces that matrices commonly have, and the left one that goes with a right one."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from psbd.backend import Array
from psbd.formats import elementwise
from psbd.fusion import Buffer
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
from psbd.matrices.declarations import Declaration, declared_tolerance
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random
from psbd.vectors.vector import Vector

# Given a consistent singular system and an absolute tolerance, returns an x. Collective.
SolveSingular: TypeAlias = Callable[[Matrix, Vector, float], Vector]

MEAN_ROUNDING = 2  # epsilons, as `ROUNDING` is for one row


class NullSpaceSearch:
    """For an operator's present values, and for solves in one type. Methods are collective.

    `balanced_rows` is the number of a matrix's rows that sum to zero.
    """

    def __init__(self, A: Operator, dtype: DType, balanced_rows: int) -> None:
        self._A, self._epsilon, self._balanced_rows = A, float(np.finfo(dtype).eps), balanced_rows
        self.known = NullSpace(None, None)
        self._has_searched = self._is_declared = False
        self._unmatched: list[Array] = []  # right null vectors whose left ones have yet to be computed

    def take(self, declaration: Declaration) -> None:
        """Check what the user has declared for a matrix, and take it in place of a search."""
        A = self._A
        assert isinstance(A, Matrix)
        right, left = declaration.checked(A.blocks)
        assert right
        if not left and is_orthogonal_to_range(right, _product(A), A.row_desc, declared_tolerance(A.dtype)):
            left = right
        self._has_searched = self._is_declared = True
        self.known, self._unmatched = NullSpace(right, left), [] if left else right.basis

    def search(self) -> None:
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
                right = floating_rows(A.blocks, components, tolerance, MEAN_ROUNDING * self._epsilon)
            else:
                return
            left = orthogonal_pieces(ones, components, multiply, desc, tolerance)
            unmatched = ctx.backend.xp.empty(desc.local_size)
            ctx.local_routines.run(_record_unmatched, right, left, unmatched)
            right_space = Subspace([right], components) if _is_nonzero(A, right) else None
            left_space = Subspace([left], components) if _is_nonzero(A, left) else None
            self._unmatched = [unmatched] if isinstance(A, Matrix) and _is_nonzero(A, unmatched) else []
            self.known = NullSpace(right_space, left_space)

    def find_left(self, solve: SolveSingular) -> None:
        """Compute the left null vectors that differ from the right ones. Each takes a solve with the adjoint."""
        A, unmatched, (right, left) = self._A, self._unmatched, self.known
        if not unmatched:
            return
        assert isinstance(A, Matrix)
        assert right
        adjoint, sizes = A.transpose(conjugate=True), row_totals(A.blocks).imag
        vectors = [_null_vector(adjoint, vector / (sizes + (sizes == 0)), solve) for vector in unmatched]
        if any(vector is None for vector in vectors):
            if self._is_declared:
                raise InputError("the left null space cannot be computed, since that solve fails: pass it as `left`")
        else:
            vectors = [vectors[0] + left.basis[0]] if left else vectors  # they lie on different components
            self.known = NullSpace(right, Subspace(vectors, right.components))
        self._unmatched = []


def _record_unmatched(right: Buffer, left: Buffer, unmatched: Buffer) -> None:
    unmatched[:] = right * (1.0 - left)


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

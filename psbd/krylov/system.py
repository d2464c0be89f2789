"""One linear system, and the true residuals of its iterates."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import copied
from psbd.fusion import Buffer, SafeNorm, Value, Variable, as_value, squared_norm
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.analysis import Analysis
from psbd.matrices.matrix import Matrix
from psbd.matrices.nullspace_search import SolveSingular
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import widened
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random
from psbd.vectors.vector import Vector


class Norms(NamedTuple):
    """The 2-norm of a vector as it is, and with each entry divided by its row's size. Without scaling they are one."""

    plain: float
    scaled: float


class System:
    """A x = b. Its methods are collective, and take a rank's own entries.

    With `is_scaled`, residuals are also measured with each row divided by its size. Of a singular system, only the part
    of a residual in the range of A can be lowered, so the rest is taken out before a method sees it. `x0` is None for
    a first guess of zero, and is never written. `solve_singular` is for the left null space, which is not computed
    without it. `b_norms` are those of b, if they have been taken.
    """

    def __init__(
        self,
        A: Operator,
        b: Array,
        x0: Array,
        analysis: Analysis,
        is_scaled: bool,
        solve_singular: SolveSingular | None,
        b_norms: Norms | None = None,
    ) -> None:
        if x0 is not None and not isinstance(A, Matrix) and reductions.norm(A.ctx, x0, 2) == 0:
            x0 = None  # which saves a call of the user's function
        self.A, self.ctx, self.b, self.x0 = A, A.ctx, b, x0
        self.weights: Array
        self.weights, self.largest_weight = analysis.rows.weights() if is_scaled else (None, 1.0)
        self.is_projected = analysis.declaration is not None  # whether b is replaced by its part in the range
        self.given_norm = self.b_norm = reductions.norm(self.ctx, b, 2) if b_norms is None else b_norms.plain
        self.inconsistency: float | None = None  # the norm of b's part outside the range, once that is known
        self.dirichlet_inverses: Array = None  # see `RowSizes.find_dirichlet_rows`
        self._analysis, self._solve_singular = analysis, solve_singular
        if self.is_projected and solve_singular:
            analysis.nullspaces.find_left(solve_singular)
        if b_norms is None or any(analysis.nullspaces.known):
            self._take_nullspace()
        else:
            self._nullspace, self.scaled_b_norm = analysis.nullspaces.known, b_norms.scaled

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.b.dtype).eps)

    @property
    def is_singular(self) -> bool:
        """Whether a null space is known."""
        return any(self._nullspace)

    @property
    def least_residual(self) -> float:
        """The norm below which no x brings the residual, as far as that is known and above rounding."""
        if self.is_projected or self.inconsistency is None or self.inconsistency <= 4 * self.epsilon * self.b_norm:
            return 0.0
        return self.inconsistency

    def first_guess(self) -> Array:
        """Return a new array with x0. It is zero if b is, and orthogonal to a null space that the user declared."""
        if self.x0 is None or self.b_norm == 0:
            return self.ctx.backend.xp.zeros(self.b.size, self.b.dtype)
        x = copied(self.x0)
        self.remove_drift(x)
        return x

    def residual(self, x: Array, r: Array) -> float:
        """Fill r, of double precision, with b - A x. Return its norm, or NaN if x is not finite.

        An x of None is zero.
        """
        if x is None:
            if r.dtype == self.b.dtype:
                self.ctx.backend.copy(r, self.b)
            else:
                self.ctx.local_routines.run(_record_widening, r, self.b)
            return self.b_norm
        *sums, zero = residual_routine(self.A, x, r)(self.b, x, r)
        norm = SafeNorm.of(*sums) + zero
        return self.restrict_to_range(r, norm) if self.is_projected else norm

    def restrict_to_range(self, r: Array, norm: float) -> float:
        """Take from r what no x can change. Given r's norm, return the new one."""
        if not (self._nullspace.left and math.isfinite(norm)):
            return norm
        r -= self._nullspace.left.projection(r)
        return reductions.norm(self.ctx, r, 2)

    def norms(self, r: Array, plain: float) -> Norms:
        """Return both norms of a vector, given the plain one."""
        return Norms(plain, plain if self.weights is None else self.weighted_norm(r, self.weights))

    def weighted_norm(self, r: Array, weights: Array) -> float:
        return SafeNorm.of(*self.ctx.routines.run(_record_weighted_norm, r, weights))

    def equilibrating_diagonal(self) -> Array:
        return self._analysis.rows.equilibrating_diagonal()

    def rounding_floor(self, x: Array) -> Norms:
        """Return the size of the residual that rounding x leaves: 2 epsilon |A| |x|, or an estimate for an operator."""
        A, desc = self.A, self.A.row_desc
        with np.errstate(all="ignore"):
            if isinstance(A, Matrix):
                noise = self.ctx.backend.xp.empty(x.size, np.float64)
                self.ctx.local_routines.run(_record_noise, noise, row_totals(A.blocks, x), np.float64(self.epsilon))
            else:
                noise = 4 * self.epsilon * (A @ Vector((x * hashed_random(desc, 3)).astype(x.dtype), desc)).local
        floor = self.norms(noise, reductions.norm(self.ctx, noise, 2))
        return floor if math.isfinite(floor.plain + floor.scaled) else Norms(0.0, 0.0)

    def remove_drift(self, x: Array) -> None:
        """Give x the part in the null space that x0 has, or none if the user declared the null space."""
        if right := self._nullspace.right:
            with np.errstate(all="ignore"):
                x -= right.projection(x if self.x0 is None or self.is_projected else x - self.x0)

    def look_for_nullspace(self, may_solve: bool) -> bool:
        """Search for a null space that is not obvious, and return whether more is known now."""
        self._analysis.nullspaces.search()
        if may_solve and self._solve_singular:
            self._analysis.nullspaces.find_left(self._solve_singular)
        if is_new := self._analysis.nullspaces.known != self._nullspace:
            self._take_nullspace()
        return is_new

    def look_for_dirichlet_rows(self) -> bool:
        """Search for rows that keep a method for Hermitian matrices from working, and return whether they are new."""
        self._analysis.rows.find_dirichlet_rows()
        earlier, self.dirichlet_inverses = self.dirichlet_inverses, self._analysis.rows.dirichlet_inverses
        return self.dirichlet_inverses is not earlier

    def _take_nullspace(self) -> None:
        self._nullspace, consistent, norm = self._analysis.nullspaces.known, self.b, self.b_norm
        if self._nullspace.left and math.isfinite(norm):
            outside = self._nullspace.left.projection(self.b)
            self.inconsistency, consistent = reductions.norm(self.ctx, outside, 2), self.b - outside
            norm = self.restrict_to_range(consistent, norm)  # again: the first sum's error may be all that is left
            if norm <= 4 * self.epsilon * self.given_norm:
                consistent, norm = 0 * consistent, 0.0
        if self.is_projected:
            self.b, self.b_norm = consistent.astype(self.b.dtype), norm
        self.scaled_b_norm = self.norms(consistent, norm).scaled or self.norms(self.b, self.b_norm).scaled


def residual_routine(A: Operator, x: Array, r: Array) -> Callable[..., list[Any]]:
    """Return the compiled `r = b - A x` for arrays like these. Not collective."""

    def record(b: Buffer, x: Buffer, r: Buffer) -> list[Variable]:
        A.record(x, r, alpha=as_value(-1.0), plus=b)
        return [*SafeNorm(r).sums, squared_norm(x * 0)]

    assert r.dtype == widened(x.dtype)
    return A.routines.prepare(record, x, x, r)


def _record_noise(noise: Buffer, totals: Buffer, epsilon: Value) -> None:
    noise[:] = 2.0 * epsilon * totals.imag


def _record_widening(r: Buffer, b: Buffer) -> None:
    r[:] = b


def _record_weighted_norm(r: Buffer, weights: Buffer) -> list[Variable]:
    return SafeNorm(r.wide() * weights.wide()).sums

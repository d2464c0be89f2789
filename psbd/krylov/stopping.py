"""When a solve has converged, and the other reasons for which it ends."""

import math
import sys
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from psbd.backend import Array
from psbd.krylov.system import Norms, System
from psbd.matrices.matrix import Matrix
from psbd.utils.errors import InputError
from psbd.vectors import reductions

TINY = sys.float_info.min  # no subnormal number, since JAX calls from threads that take those for zero
CRITERIA = ("auto", "rhs", "scaled", "initial", "backward")


class Reason(StrEnum):
    """Why a solve ended, or one of the attempts of `auto`.

    Each member equals its name in lower case. After a failure, `Result.advice` says what to try.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> reason = psbd.solve(A, b).reason
    >>> reason is psbd.Reason.CONVERGED, reason == "converged"
    (True, True)
    """

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    STAGNATED = "stagnated"
    BREAKDOWN = "breakdown"
    INDEFINITE = "indefinite"
    DIVERGED = "diverged"
    INCONSISTENT = "inconsistent"
    STOPPED = "stopped"  # by the callback
    TIME_LIMIT = "time_limit"
    TOO_SLOW = "too_slow"  # this and those below end an attempt, never a solve
    STALE = "stale"
    RESUMED = "resumed"  # alone, after an attempt together with other right-hand sides
    NOT_SET_UP = "not_set_up"


class ResidualState(NamedTuple):
    """How good an iterate is."""

    residual: float  # the 2-norm of b - A x; not finite if x is not
    norms: Norms  # of the residual's part in the range of A, which is all of it unless A is known to be singular
    goals: Norms  # to which those must fall, as far as that is known
    error: float  # what the criterion compares with rtol
    is_solved: bool  # whether nothing is left to do
    is_inconsistent: bool = False  # whether no x meets the tolerance. Solved then means that x is the best there is
    is_at_floor: bool = False  # whether one norm meets the tolerance, and the other only its rounding floor

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.residual) and math.isfinite(self.norms.scaled)


class StoppingCriterion:
    """Converged means error <= rtol, or |r| <= atol, for r = b - A x. A criterion serves one system.

    - `rhs`: the error is |r| / |b|, and `initial`: |r| / |r0|, in the 2-norm.
    - `scaled`: it is the larger of |r| / |b| and |W r| / |W b|, where W divides each row by its size. If one of them
      meets rtol and the other lies at its rounding floor, it is the smaller. `needs_plain` excuses only the second.
    - `backward`: it is |r| / (|A| |x| + |b|) in the infinity norm.

    A rounding floor and a backward error both let a large x excuse a large residual. So that an x which has blown up
    cannot pass, neither excuses more than the square root of rtol.
    """

    def __init__(self, system: System, name: str, rtol: float, atol: float, needs_plain: bool = False) -> None:
        self.name, self.atol, self._system, self.rtol, self._needs_plain = name, atol, system, rtol, needs_plain
        self.needs_x = name == "backward"  # so the recurrence's residual cannot tell when it holds
        self._most_excused = max(rtol, math.sqrt(rtol))
        self._first = 0.0
        self._matrix_norm = system.A.norm(math.inf) if self.needs_x and isinstance(system.A, Matrix) else 0.0
        if self._matrix_norm == math.inf:
            raise InputError("the matrix's norm overflows double precision: scale the system down")

    def check_convergence(self, x: Array, r: Array, known: Norms | None = None) -> ResidualState:
        """Fill r with the residual that a method should lower, and judge it. Collective.

        The first call is for x0. An x of None is zero. With the `known` norms of b - A x, r is not used: that needs a
        system that is not singular, and a criterion without `needs_x`.
        """
        system = self._system
        residual = system.residual(x, r) if known is None else known.plain
        self._first = self._first or residual
        if not 0 < residual < math.inf:
            return ResidualState(residual, Norms(residual, residual), Norms(0.0, 0.0), residual, residual == 0)
        error = self._error(residual, x, r)
        tolerance = max(self.rtol * (residual / error) if error else math.inf, self.atol)
        norms = known or system.norms(r, residual if system.is_projected else system.restrict_to_range(r, residual))

        if is_inconsistent := system.least_residual > tolerance:
            goal, is_met = tolerance, norms.plain <= tolerance
        else:
            share = system.least_residual / tolerance if tolerance else 0.0
            goal, is_met = tolerance * math.sqrt(1 - share**2), error <= self.rtol or residual <= self.atol
        state = ResidualState(residual, norms, Norms(goal, goal), error, is_met, is_inconsistent)
        return state if system.weights is None or residual <= self.atol else self._with_scaled(state, x)

    def scaled_error(self, state: ResidualState) -> float:
        """Return |W r| / |W b|."""
        return state.norms.scaled and state.norms.scaled / (self._system.scaled_b_norm or TINY)

    def _error(self, residual: float, x: Array, r: Array) -> float:
        system = self._system
        if not self.needs_x:
            return residual / (self._first if self.name == "initial" else system.b_norm)
        # In fractions, where the product cannot overflow.
        of_r, of_x, of_b = (
            Fraction(0 if array is None else reductions.norm(system.ctx, array, math.inf)) for array in (r, x, system.b)
        )
        error = float(of_r / (Fraction(self._matrix_norm) * of_x + of_b))
        excess = residual / system.b_norm / self._most_excused if self.rtol else 0.0
        return max(error, self.rtol * excess) if excess > 1 else error

    def _with_scaled(self, state: ResidualState, x: Array) -> ResidualState:
        """Given the state by the plain residual, return that by both."""
        system, (plain, scaled) = self._system, state.norms
        scaled_error = self.scaled_error(state)
        goals = Norms(state.goals.plain, self.rtol * system.scaled_b_norm)
        is_plain_met, is_scaled_met, is_at_floor = state.is_solved, scaled_error <= self.rtol, False
        if is_plain_met != is_scaled_met and x is not None:
            floor = system.rounding_floor(x)
            if is_plain_met:
                is_at_floor = scaled <= floor.scaled and scaled_error <= self._most_excused
            else:
                is_at_floor = plain <= floor.plain
                goals = goals if is_at_floor else goals._replace(plain=max(goals.plain, floor.plain / 4))
        is_excused = is_at_floor and (is_plain_met or not self._needs_plain)
        error = (min if is_excused and not state.is_inconsistent else max)(state.error, scaled_error)
        is_solved = is_excused or (is_plain_met and is_scaled_met)
        return state._replace(goals=goals, error=error, is_solved=is_solved, is_at_floor=is_at_floor)

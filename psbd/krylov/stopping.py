"""When a solve has converged, and the other reasons for which it ends."""

import math
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from psbd import reductions
from psbd.backend import Array
from psbd.context import Context

CRITERIA = ("rhs", "initial", "backward")


class Reason(StrEnum):
    """Why a solve ended, or one of the attempts of `auto`."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    STAGNATED = "stagnated"
    BREAKDOWN = "breakdown"
    INDEFINITE = "indefinite"
    DIVERGED = "diverged"
    STOPPED = "stopped"  # by the callback
    TOO_SLOW = "too_slow"  # this and the next end an attempt, never a solve
    NOT_SET_UP = "not_set_up"


class Standing(NamedTuple):
    """How good an iterate is."""

    residual: float  # the 2-norm of b - A x; not finite if x is not
    error: float  # what the criterion compares with rtol
    is_converged: bool
    reduction: float  # by which the residual must still fall, as far as that is known


class Rule:
    """Converged means error <= rtol, or |b - A x| <= atol. A rule serves one right-hand side, which is not zero.

    The error of `rhs` is |r| / |b| and that of `initial` |r| / |r0|, in the 2-norm. That of `backward` is
    |r| / (|A| |x| + |b|) in the infinity norm, for which `matrix_norm` is |A|.
    """

    def __init__(self, ctx: Context, criterion: str, rtol: float, atol: float, matrix_norm: float = 0) -> None:
        self._ctx, self._criterion, self._rtol, self._atol, self._matrix_norm = ctx, criterion, rtol, atol, matrix_norm
        self._first = 0.0
        self.needs_x = criterion == "backward"  # so the recurrence's residual cannot tell when it holds

    def assess(self, residual: float, b_norm: float, r: Array, x: Array, b: Array) -> Standing:
        """Judge x, given its true residual r and the 2-norms of r and b. The first call is for x0. Collective."""
        self._first = self._first or residual
        if not 0 < residual < math.inf:
            return Standing(residual, residual, residual == 0, 1.0)
        if self.needs_x:  # in fractions, where the product cannot overflow
            of_r, of_x, of_b = (Fraction(reductions.norm(self._ctx, array, math.inf)) for array in (r, x, b))
            error = float(of_r / (Fraction(self._matrix_norm) * of_x + of_b))
        else:
            error = residual / (b_norm if self._criterion == "rhs" else self._first)
        if error <= self._rtol or residual <= self._atol:
            return Standing(residual, error, True, 1.0)
        return Standing(residual, error, False, max(self._rtol / error, self._atol / residual))

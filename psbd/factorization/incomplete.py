"""An incomplete factorisation that survives bad pivots, as a stage."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.factorization.arrangement import Arrangement
from psbd.factorization.elimination import Elimination
from psbd.factorization.patterns import Placement
from psbd.factorization.triangular_factor import TriangularFactor
from psbd.formats import CSR
from psbd.fusion import Chain, LinearMap, Routines, Scaling
from psbd.utils import checks
from psbd.utils.dtypes import DType, single_type, widened
from psbd.utils.errors import InputError

_TINY = 1e-12  # of a pivot, against its row
_UNSTABLE = 1e4  # of a residual, against its right side
_SHIFTS = [1e-4 * 4**k for k in range(12)]  # of the diagonal, against its row

# From this many rows on, memory traffic decides the time. So sweeps are few and in single precision, although that
# takes some more iterations. Below it they are cheap, and must be nearly exact.
LARGE = 100_000
_ROUGH, _FINE = 0.1, 0.002


class Recipe(NamedTuple):
    pattern: Callable[[CSR, bool], CSR]  # of the factors, for a matrix and whether they are to be definite
    is_arranged: bool  # whether to scale and reorder even if the pivots are good
    sweeps: int | None = None  # in place of each triangular solve: 0 for exact ones, None to choose
    power: int = 0  # if not 0, the factors are replaced by sparse inverses on the pattern of this power


class IncompleteFactoriser:
    """Factorises matrices on one pattern, in double precision. A later one reuses the analysis of the first.

    Bad pivots are met by a matching, and then by growing shifts of the diagonal. With `definite` there is no matching,
    and the result is inv(L |D| L*). `numbers` are those of the rows in messages.
    """

    def __init__(self, recipe: Recipe, definite: bool, numbers: Callable[[Array], Array]) -> None:
        self._recipe, self._definite, self._numbers = recipe, definite, numbers
        self._is_analysed = self._needs_shift = False

    def __call__(self, A: CSR) -> LinearMap:
        dtype, A = A.dtype, A.with_values(A.values.astype(widened(A.dtype), copy=False))
        with np.errstate(all="ignore"):
            if not self._is_analysed:
                self._analyse(A, must_match=False)
            outcome = self._attempt(A, 0.0, dtype)
            if isinstance(outcome, int) and not (self._definite or self._needs_shift):
                self._analyse(A, must_match=True)
                outcome = self._attempt(A, 0.0, dtype)
            self._needs_shift = isinstance(outcome, int)
            for shift in _SHIFTS if self._needs_shift else ():
                if not isinstance(outcome := self._attempt(A, shift, dtype), int):
                    # The least shift that works leaves pivots close to failure.
                    safer = self._attempt(A, 2 * shift, dtype)
                    outcome = self._attempt(A, shift, dtype) if isinstance(safer, int) else safer
                    break
        if isinstance(outcome, int):
            row = (
                self._arrangement.rows[outcome : outcome + 1] if self._arrangement else A.backend.xp.asarray([outcome])
            )
            raise InputError(
                f"the incomplete factorisation breaks down in row {self._numbers(row).item()}, counting from 0, "
                "whatever the shift of the diagonal: scale the matrix, or take another preconditioner"
            )
        return self._arrangement.around(outcome) if self._arrangement else outcome

    def _analyse(self, A: CSR, must_match: bool) -> None:
        self._is_analysed, self._arrangement, banded = False, None, self._recipe.is_arranged
        if must_match or banded:
            matched = partial(Arrangement.mc64, banded=banded, trusts_diagonal=not must_match)
            self._arrangement = Arrangement.symmetric(A) if self._definite else matched(A)
            A = self._arrangement.of(A)
        pattern = self._recipe.pattern(A, self._definite)
        self._placement, self._elimination = Placement(A, pattern), Elimination(pattern)
        self._is_analysed = True

    def _attempt(self, A: CSR, shift: float, dtype: DType) -> LinearMap | int:
        """Return the inverse of the arranged matrix, or a row in which the factorisation fails."""
        A = self._arrangement.of(A) if self._arrangement else A
        xp, elimination, values = A.backend.xp, self._elimination, self._placement(A.values)
        diagonal, sizes = values[elimination.diagonals], A.with_values(abs(A.values)) @ xp.ones(A.shape[0])
        sizes = xp.where(sizes > 0, sizes, 1)
        signs = xp.where(diagonal != 0, diagonal / abs(diagonal), 1)
        keeps_signs = self._definite and bool((diagonal.real > 0).all() or (diagonal.real < 0).all())
        if keeps_signs:
            sizes = abs(diagonal)
        if shift:
            values[elimination.diagonals] += shift * sizes * signs

        sweeps, tolerance = self._recipe.sweeps, _ROUGH if A.shape[0] >= LARGE else _FINE
        may_sweep = A.backend.asynchronous if sweeps is None else sweeps > 0
        factors = elimination.parilu(values, tolerance / 5) if may_sweep else None
        factors = elimination.exactly(values) if factors is None else factors
        pivots = factors[elimination.diagonals]
        is_good = ((pivots / signs).real if keeps_signs else abs(pivots)) > _TINY * sizes
        if not (is_good := is_good & xp.isfinite(1 / pivots)).all():
            return int(is_good.argmin())
        if (place := checks.first_non_finite(factors)) is not None:
            return elimination.row_of(place)

        pivots = abs(pivots) if self._definite else pivots
        lower, power = elimination.lower(factors), self._recipe.power
        lower = lower.sparse_inverse(power) if power else lower
        if self._definite:
            upper = lower.mirror(pivots)
        else:
            upper = elimination.upper(factors, pivots)
            upper = upper.sparse_inverse(power) if power else upper
        inverse = Chain(*self._inverses([lower, upper], may_sweep, tolerance, dtype), Scaling(1 / pivots))
        row = _unstable_row(A, inverse) if self._arrangement and not self._definite else None
        return inverse if row is None else row

    def _inverses(
        self, triangles: list[TriangularFactor], may_sweep: bool, tolerance: float, dtype: DType
    ) -> list[LinearMap]:
        given = 1 if self._recipe.power else self._recipe.sweeps
        counts = [given or (triangle.sweeps_for(tolerance) if may_sweep else None) for triangle in triangles]
        sweeps = [count for count in counts if count is not None]
        if len(sweeps) < len(triangles):
            return [triangle.exact_inverse() for triangle in triangles]
        if self._definite:
            sweeps = [max(sweeps)] * 2
        if self._arrangement:  # whose scaling may take a vector out of single precision's range
            dtype = widened(dtype)
        elif not given and tolerance == _ROUGH:
            dtype = single_type(dtype)
        return [triangle.inverse_by_sweeps(count, dtype) for triangle, count in zip(triangles, sweeps, strict=True)]


def _unstable_row(A: CSR, inverse: LinearMap) -> int | None:
    """Return where the inverse of a scaled matrix is far off for a trial vector. Good pivots do not rule that out."""
    xp = A.backend.xp
    trial, result = xp.sin(1.3 * xp.arange(A.shape[0]) + 1).astype(A.dtype), xp.empty(A.shape[0], A.dtype)
    Routines(A.backend).run(inverse.record, trial, result)
    is_stable = abs(A @ result - trial) < _UNSTABLE
    return None if is_stable.all() else int(is_stable.argmin())

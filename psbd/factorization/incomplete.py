"""An incomplete factorisation that survives bad pivots."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to, share, team_sum, zero
from psbd.factorization.arrangement import Arrangement
from psbd.factorization.dense_rows import suits_the_host, where_it_suits
from psbd.factorization.elimination import Elimination
from psbd.factorization.patterns import placed
from psbd.factorization.pivots import PivotTest
from psbd.factorization.triangular_factor import TriangularFactor
from psbd.formats import CSR
from psbd.fusion import Chain, LinearMap, Routines, Scaling
from psbd.utils.dtypes import DType, single_type, widened
from psbd.utils.errors import InputError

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


class _Arranged(NamedTuple):
    """What the attempts with different shifts share."""

    A: CSR
    test: PivotTest
    dtype: DType  # that the matrix had


class IncompleteFactoriser:
    """Factorises matrices on one pattern, in double precision. A later one reuses the analysis of the first.

    Bad pivots are met by a matching, and then by growing shifts of the diagonal. With `definite` there is no matching,
    and the result is inv(L |D| L*). `numbers` are those of the rows in messages.
    """

    def __init__(self, recipe: Recipe, definite: bool, numbers: Callable[[Array], Array]) -> None:
        self._recipe, self._definite, self._numbers = recipe, definite, numbers
        self._is_analysed = self._needs_shift = False

    def __call__(self, A: CSR) -> LinearMap:
        arranged = self._arranged(A) if self._is_analysed else self._analyse(A, must_match=False)
        outcome = self._attempt(arranged, 0.0)
        if isinstance(outcome, int) and not (self._definite or self._needs_shift):
            del arranged
            arranged = self._analyse(A, must_match=True)
            outcome = self._attempt(arranged, 0.0)
        self._needs_shift = isinstance(outcome, int)
        for shift in _SHIFTS if self._needs_shift else ():
            if not isinstance(outcome := self._attempt(arranged, shift), int):
                # The least shift that works leaves pivots close to failure.
                safer = self._attempt(arranged, 2 * shift)
                outcome = self._attempt(arranged, shift) if isinstance(safer, int) else safer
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

    def _analyse(self, A: CSR, must_match: bool) -> _Arranged:
        self._is_analysed, self._arrangement, banded = False, None, self._recipe.is_arranged
        if must_match or banded:
            matched = partial(Arrangement.mc64, banded=banded, trusts_diagonal=not must_match)
            self._arrangement = Arrangement.symmetric(A) if self._definite else matched(A)
        arranged = self._arranged(A)
        pattern = where_it_suits(lambda B: self._recipe.pattern(B, self._definite), arranged.A)
        self._elimination, self._is_analysed = Elimination(pattern, widened(A.dtype)), True
        return arranged

    def _arranged(self, A: CSR) -> _Arranged:
        B = self._arrangement.of(A) if self._arrangement else A
        return _Arranged(B, PivotTest(B, self._definite), A.dtype)

    def _attempt(self, arranged: _Arranged, shift: float) -> LinearMap | int:
        """Return the inverse of the arranged matrix, or a row in which the factorisation fails."""
        (A, test, dtype), elimination = arranged, self._elimination
        values = placed(A, elimination.pattern, widened(dtype))
        if shift:
            test.shift(values, elimination.diagonals, shift)

        sweeps, tolerance = self._recipe.sweeps, _ROUGH if A.shape[0] >= LARGE else _FINE
        may_sweep = prefers_sweeps(A.backend) if sweeps is None else sweeps > 0
        tries_parilu = may_sweep and not suits_the_host(elimination.pattern)
        factors = elimination.parilu(values, tolerance / 5) if tries_parilu else None
        factors = elimination.exactly(values) if factors is None else factors
        pivots = test.pivots(elimination.pattern.with_values(factors), elimination.diagonals)
        if isinstance(pivots, int):
            return pivots

        lower, power = elimination.lower(factors), self._recipe.power
        lower = lower.sparse_inverse(power) if power else lower
        if self._definite:
            upper = lower.mirror(pivots.values)
        else:
            upper = elimination.upper(factors, pivots.values)
            upper = upper.sparse_inverse(power) if power else upper
        inverse = Chain(*self._inverses([lower, upper], may_sweep, tolerance, dtype), Scaling(pivots.inverses))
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


def prefers_sweeps(backend: Backend) -> bool:
    """Return whether a few products are quicker on this device than rows that wait for each other."""
    return backend.asynchronous


def _unstable_row(A: CSR, inverse: LinearMap) -> int | None:
    """Return where the inverse of a scaled matrix is far off for a trial vector. Good pivots do not rule that out."""
    backend, n = A.backend, A.shape[0]
    trial = backend.asarray(np.sin(1.3 * np.arange(n) + 1).astype(A.dtype, copy=False))
    result, from_end = backend.xp.empty(n, A.dtype), backend.xp.zeros(1)
    Routines(backend).run(inverse.record, trial, result)
    A.each_row(_find_large_residual, A.values, result, trial, n, from_end)
    return n - distance if (distance := int(backend.peek(from_end)[0])) else None


@RowKernel
def _find_large_residual(
    i: int, offsets: Array, columns: Array, values: Array, x: Array, b: Array, n: int, from_end: Array
) -> None:
    product = zero(values)
    for k in share(offsets[i], offsets[i + 1]):
        product += values[k] * x[columns[k]]
    if not abs(team_sum(product) - b[i]) < _UNSTABLE:
        raise_to(from_end, 0, n - i)

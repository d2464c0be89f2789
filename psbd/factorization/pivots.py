"""Tells good pivots from bad ones, and shifts the diagonal."""

from typing import NamedTuple

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to, share, team_sum, zero
from psbd.formats import CSR
from psbd.formats.elementwise import is_finite
from psbd.utils.dtypes import widened

_TINY = 1e-12  # of a pivot, against its row


class Pivots(NamedTuple):
    """They are magnitudes for a definite factorisation."""

    values: Array
    inverses: Array


class PivotTest:
    """The sizes against which a matrix's pivots are tested and its diagonal is shifted.

    They are the sums of the rows' magnitudes. But a definite factorisation must keep the signs of a diagonal that has
    one sign, and then takes that diagonal's magnitudes.
    """

    def __init__(self, A: CSR, definite: bool) -> None:
        xp, n = A.backend.xp, A.shape[0]
        self._backend, self._definite = A.backend, definite
        self._signs, sums, magnitudes = xp.empty(n, widened(A.dtype)), xp.empty(n), xp.empty(n)
        has_other_sign = xp.zeros(2)
        A.each_row(_measure_rows, A.values, self._signs, sums, magnitudes, has_other_sign)
        self._keeps_signs = definite and not A.backend.peek(has_other_sign).all()
        self._sizes = magnitudes if self._keeps_signs else sums

    def shift(self, values: Array, diagonals: Array, amount: float) -> None:
        _shift(self._backend, diagonals.size, 1, diagonals, amount, self._sizes, self._signs, values)

    def pivots(self, factors: CSR, diagonals: Array) -> Pivots | int:
        """Return the pivots, or the first row with a bad one, or else the first with an entry that is not finite."""
        xp, n = self._backend.xp, diagonals.size
        pivots, from_end = Pivots(xp.empty(n, factors.dtype), xp.empty(n, factors.dtype)), xp.zeros(2)
        rule = self._sizes, self._signs, int(self._keeps_signs), int(self._definite)
        factors.each_row(_take_pivots, factors.values, diagonals, *rule, *pivots, n, from_end)
        return next((n - int(distance) for distance in self._backend.peek(from_end) if distance), pivots)


@RowKernel
def _measure_rows(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    signs: Array,
    sums: Array,
    magnitudes: Array,
    has_other_sign: Array,
) -> None:
    total, diagonal = 0.0, zero(values)
    for k in share(offsets[i], offsets[i + 1]):
        total += abs(values[k])
        if columns[k] == i:
            diagonal = values[k]
    total, diagonal = team_sum(total), team_sum(diagonal)
    sums[i], magnitudes[i] = total if total > 0 else 1.0, abs(diagonal)
    signs[i] = diagonal / abs(diagonal) if abs(diagonal) > 0 else 1.0
    raise_to(has_other_sign, 0, 0.0 if diagonal.real > 0 else 1.0)
    raise_to(has_other_sign, 1, 0.0 if diagonal.real < 0 else 1.0)


@RowKernel
def _shift(i: int, diagonals: Array, amount: float, sizes: Array, signs: Array, values: Array) -> None:
    values[diagonals[i]] += amount * sizes[i] * signs[i]


@RowKernel
def _take_pivots(
    i: int,
    offsets: Array,
    columns: Array,
    factors: Array,
    diagonals: Array,
    sizes: Array,
    signs: Array,
    keeps_signs: int,
    definite: int,
    pivots: Array,
    inverses: Array,
    n: int,
    from_end: Array,
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        value = factors[k]
        if not is_finite(value):
            raise_to(from_end, 1, n - i)
        if k == diagonals[i]:
            size = (value / signs[i]).real if keeps_signs else abs(value)
            if not (size > _TINY * sizes[i] and is_finite(1 / value)):
                raise_to(from_end, 0, n - i)
            pivot = abs(value) if definite else value
            pivots[i], inverses[i] = pivot, 1 / pivot

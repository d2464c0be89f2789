"""Factorises a piece that was cut out of a larger matrix."""

from collections.abc import Callable
from typing import TypeAlias

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.factorization import patterns
from psbd.formats import CSR
from psbd.fusion import LinearMap

Factoriser: TypeAlias = Callable[[CSR], LinearMap]  # for matrices of one pattern on one device

_TINY = 1e-12


class PieceFactoriser:
    """The cut can leave next to nothing of a row, which the piece's own scaling would then blow up.

    So such a row gets the size of what it has lost as its diagonal entry.
    """

    def __init__(self, factorise: Factoriser) -> None:
        self._factorise = factorise
        self._pattern: CSR | None = None

    def __call__(self, A: CSR, whole_rows: Array) -> LinearMap:
        """`whole_rows` are the sums of each row's magnitudes before the cut, or None to take the piece as it is."""
        if whole_rows is None:
            return self._factorise(A)
        if self._pattern is None:
            self._pattern = patterns.with_levels_of_fill(A, 0)
        piece = self._pattern.with_values(patterns.placed(A, self._pattern, A.dtype))
        piece.each_row(_refill, piece.values, whole_rows)
        return self._factorise(piece)


@RowKernel
def _refill(i: int, offsets: Array, columns: Array, values: Array, whole_rows: Array) -> None:
    kept = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        kept += abs(values[k])
    if team_sum(kept) < _TINY * whole_rows[i]:
        for k in share(offsets[i], offsets[i + 1]):
            if columns[k] == i:
                values[k] = whole_rows[i]

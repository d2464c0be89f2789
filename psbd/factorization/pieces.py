"""Factorises a piece that was cut out of a larger matrix."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from psbd.backend import Array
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
        self._places: tuple[CSR, patterns.Placement, Array] | None = None

    def __call__(self, A: CSR, whole_rows: Array) -> LinearMap:
        """`whole_rows` are the sums of each row's magnitudes before the cut, or None to take the piece as it is."""
        if whole_rows is None:
            return self._factorise(A)
        xp = A.backend.xp
        if self._places is None:
            pattern = patterns.with_levels_of_fill(A, 0)
            diagonals = xp.flatnonzero(pattern.columns == patterns.rows_of(pattern))
            self._places = pattern, patterns.Placement(A, pattern), diagonals
        pattern, placement, diagonals = self._places
        values, kept = placement(A.values), A.with_values(abs(A.values)) @ xp.ones(A.shape[0])
        emptied = xp.flatnonzero(kept < _TINY * whole_rows)
        with np.errstate(over="ignore"):
            values[diagonals[emptied]] = whole_rows[emptied].astype(values.dtype)
        return self._factorise(pattern.with_values(values))

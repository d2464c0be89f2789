"""Incomplete LU on a fixed pattern, on the device."""

import math
from functools import cached_property

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.factorization.patterns import rows_of
from psbd.factorization.triangular_factor import TriangularFactor
from psbd.formats import CSR
from psbd.formats.runs import lanes_for, narrowed
from psbd.formats.triangular import FEWEST_WAITING_LANES
from psbd.fusion import Scratch, run_twin

_MOST_ROUNDS = 8


class Elimination:
    """Factorises values on a pattern that holds the diagonal. The results are L below the diagonal, and U."""

    def __init__(self, pattern: CSR) -> None:
        self._backend, self._shape, self._dtype = pattern.backend, pattern.shape, pattern.dtype
        self._offsets, self._columns = pattern.row_offsets, pattern.columns
        xp, sides = self._backend.xp, pattern.columns - rows_of(pattern).astype(np.int32)
        self.diagonals = xp.flatnonzero(sides == 0).astype(self._offsets.dtype)
        self._below, self._above = (narrowed(xp.flatnonzero(side), pattern.nnz) for side in (sides < 0, sides > 0))

    def exactly(self, values: Array) -> Array:
        """Return the factors. On a GPU each row waits for those that it needs, as in a triangular solve."""
        order = self._lower.order if self._backend.asynchronous else None
        return self._eliminated(values, order, None)

    def parilu(self, values: Array, tolerance: float) -> Array | None:
        """ParILU: a few fixed-point sweeps, in which all rows work at once (Chow and Patel, 2015).

        Return the factors, or None unless the pivots settle to the relative `tolerance`.
        Pivots that creep are still far off, so the last change must also be at most half of the one before.
        """
        earlier, pivots, change = values, values[self.diagonals], math.inf
        for _ in range(_MOST_ROUNDS):
            earlier, before, most = self._eliminated(values, None, earlier), pivots, min(tolerance, change / 2)
            pivots = earlier[self.diagonals]
            change = float((abs(pivots - before) / abs(pivots)).max()) if pivots.size else 0.0
            if change <= most:
                return earlier
        return None

    def lower(self, factors: Array) -> TriangularFactor:
        self._lower.set_values(factors[self._below])
        return self._lower

    def upper(self, factors: Array, pivots: Array) -> TriangularFactor:
        """Return U with each column divided by its pivot."""
        self._upper.set_values(factors[self._above] / pivots[self._upper.N.columns])
        return self._upper

    def row_of(self, place: int) -> int:
        return int((self._offsets <= place).sum()) - 1

    @cached_property
    def _lower(self) -> TriangularFactor:
        return TriangularFactor(self._part(self._below), lower=True)

    @cached_property
    def _upper(self) -> TriangularFactor:
        return TriangularFactor(self._part(self._above), lower=False)

    def _part(self, places: Array) -> CSR:
        xp = self._backend.xp
        offsets, values = xp.searchsorted(places, self._offsets), xp.zeros(places.size, self._dtype)
        return CSR(self._backend, self._shape, offsets, self._columns[places], values)

    def _eliminated(self, values: Array, order: Array, earlier: Array) -> Array:
        size, factors = self._shape[0], values.copy()
        lanes = max(lanes_for(self._above.size, size), FEWEST_WAITING_LANES if earlier is None else 1)
        flags = Scratch(self._backend.xp.zeros(size + 1 if earlier is None else 1, np.uint32))
        arguments = self._offsets, self._columns, self.diagonals, lanes, size, order, flags, earlier
        run_twin(self._backend, Twin("psbd.factorization.kernels", "eliminate"), arguments, factors, Grid(lanes * size))
        return factors

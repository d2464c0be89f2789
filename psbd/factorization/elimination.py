"""Incomplete LU on a fixed pattern, on the device."""

import math

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.factorization.dense_rows import run_on_host, suits_the_host
from psbd.factorization.patterns import Triangles
from psbd.factorization.triangular_factor import TriangularFactor
from psbd.formats import CSR
from psbd.formats.elementwise import copied
from psbd.formats.lanes import lanes_for
from psbd.formats.triangular import FEWEST_WAITING_LANES
from psbd.fusion import Scratch, run_twin
from psbd.utils.dtypes import DType

_KERNEL = Twin("psbd.factorization.kernels", "eliminate")
_MOST_ROUNDS = 8


class Elimination:
    """Factorises values on a pattern that holds the diagonal. The results are L below the diagonal, and U."""

    def __init__(self, pattern: CSR, dtype: DType) -> None:
        self._backend, self._size = pattern.backend, pattern.shape[0]
        self.pattern = pattern.with_values(pattern.backend.xp.empty(0, dtype))
        self._triangles = Triangles(self.pattern)
        self.diagonals = self._triangles.diagonals
        self._factors: dict[bool, TriangularFactor] = {}

    def exactly(self, values: Array) -> Array:
        """Return the factors. On a GPU each row waits for those that it needs, as in a triangular solve."""
        if suits_the_host(self.pattern):
            pattern = self.pattern.row_offsets, self.pattern.columns, self.diagonals
            return run_on_host(self._backend, _KERNEL, (*pattern, 1, self._size, None, None, None), values)
        order = None
        if self._backend.asynchronous:
            order = (self._factors.get(True) or self._filled(values, lower=True, divisors=None)).order
        return self._eliminated(values, order, None)

    def parilu(self, values: Array, tolerance: float) -> Array | None:
        """ParILU: a few fixed-point sweeps, in which all rows work at once (Chow and Patel, 2015).

        Return the factors, or None unless the pivots settle to the relative `tolerance`.
        Pivots that creep are still far off, so the last change must also be at most half of the one before.
        """
        factors, change = values, math.inf
        for _ in range(_MOST_ROUNDS):
            earlier, most = factors, min(tolerance, change / 2)
            factors, largest = self._eliminated(values, None, earlier), self._backend.xp.zeros(1)
            _compare_pivots(self._backend, self._size, 1, self.diagonals, earlier, factors, largest)
            if (change := float(self._backend.peek(largest)[0])) <= most:
                return factors
        return None

    def lower(self, factors: Array) -> TriangularFactor:
        return self._filled(factors, lower=True, divisors=None)

    def upper(self, factors: Array, pivots: Array) -> TriangularFactor:
        """Return U with each column divided by its pivot."""
        return self._filled(factors, lower=False, divisors=pivots)

    def _filled(self, factors: Array, lower: bool, divisors: Array) -> TriangularFactor:
        if triangle := self._factors.get(lower):
            self._triangles.fill(triangle.N, factors, lower, divisors)
            triangle.N.note_new_values()
        else:
            triangle = self._factors[lower] = TriangularFactor(self._triangles.part(factors, lower, divisors), lower)
        return triangle

    def _eliminated(self, values: Array, order: Array, earlier: Array) -> Array:
        size, factors, above = self._size, copied(values), (values.size - self._size) // 2
        # Where rows wait, their chain decides the time. So a thread then takes about one entry of U's row.
        lanes = max(FEWEST_WAITING_LANES, lanes_for(6 * above, size)) if earlier is None else lanes_for(above, size)
        flags = Scratch(self._backend.xp.zeros(size + 1 if earlier is None else 1, np.uint32))
        arguments = self.pattern.row_offsets, self.pattern.columns, self.diagonals, lanes, size, order, flags, earlier
        run_twin(self._backend, _KERNEL, arguments, factors, Grid(lanes * size))
        return factors


@RowKernel
def _compare_pivots(i: int, diagonals: Array, earlier: Array, factors: Array, largest: Array) -> None:
    pivot = factors[diagonals[i]]
    raise_to(largest, 0, abs(pivot - earlier[diagonals[i]]) / abs(pivot))

"""One triangular factor, and the ways to apply its inverse."""

from functools import cached_property

import numpy as np

from psbd import formats
from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.factorization import patterns
from psbd.factorization.triangular_inverses import Substitution, Sweeps
from psbd.formats import CSR, Format
from psbd.formats.dia import Diagonals
from psbd.formats.runs import lanes_for, narrowed
from psbd.fusion import LinearMap, run_twin
from psbd.utils.dtypes import DType

_MOST_SWEEPS = 12  # about where an exact solve becomes the quicker


class TriangularFactor:
    """I + N for a strict triangle N, whose pattern is fixed. What depends on the pattern alone is worked out once."""

    def __init__(self, N: CSR, lower: bool) -> None:
        self.N, self._lower = N, lower
        self._converted: Diagonals | Format | None = None
        self._inverses: dict[int, tuple[TriangularFactor, patterns.Placement]] = {}

    def set_values(self, values: Array) -> None:
        self.N.values = values
        self.N.note_new_values()

    @property
    def order(self) -> Array:
        """The rows, each behind those that it depends on."""
        return self._substitution.solver.order

    def exact_inverse(self) -> LinearMap:
        self._substitution.solver.refresh()
        return self._substitution

    def inverse_by_sweeps(self, count: int, dtype: DType) -> LinearMap:
        values = self.N.values.astype(dtype)
        if self._converted is None or self._converted.dtype != dtype:
            N = self.N.with_values(values)
            self._converted = Diagonals.of(N) or formats.build(N, "auto")
        else:
            self._converted.set_values(values)
        return Sweeps(self.N, self._converted, count)

    def sweeps_for(self, tolerance: float) -> int | None:
        """Return how many sweeps leave a relative residual of at most `tolerance` for any vector, if a few do.

        After k sweeps the residual is N to the power k + 1 times the vector, which the magnitudes of N bound.
        """
        magnitudes, bound = self.N.with_values(abs(self.N.values)), self.N.backend.xp.ones(self.N.shape[0])
        for count in range(_MOST_SWEEPS + 1):
            bound = magnitudes @ bound
            if not bound.size or float(bound.max()) <= tolerance:
                return count
        return None

    def mirror(self, pivots: Array) -> "TriangularFactor":
        """Return I + D N* inv(D), for the diagonal matrix D of the pivots."""
        mirror, sources, rows = self._mirror
        mirror.set_values(self.N.values[sources].conj() * (pivots[rows] / pivots[mirror.N.columns]))
        return mirror

    def sparse_inverse(self, power: int) -> "TriangularFactor":
        """Return I + W, where I - W is the left inverse on the pattern of N's powers up to `power`."""
        if power not in self._inverses:
            pattern = patterns.of_powers(self.N, power)
            inverse = TriangularFactor(pattern.with_values(pattern.values), self._lower)
            self._inverses[power] = inverse, patterns.Placement(self.N, pattern)
        inverse, placement = self._inverses[power]
        N, W, values, size = self.N, inverse.N, placement(self.N.values), self.N.shape[0]
        lanes = lanes_for(N.nnz, size)
        arguments = W.row_offsets, W.columns, lanes, size, int(self._lower), N.row_offsets, N.columns, N.values
        run_twin(N.backend, Twin("psbd.factorization.kernels", "invert"), arguments, values, Grid(lanes * size))
        inverse.set_values(values)
        return inverse

    @cached_property
    def _substitution(self) -> Substitution:
        return Substitution(self.N, self._lower)

    @cached_property
    def _mirror(self) -> tuple["TriangularFactor", Array, Array]:
        N = self.N
        places = N.with_values(narrowed(N.backend.xp.arange(N.nnz), N.nnz)).transposed()
        mirror = TriangularFactor(places.with_values(N.values), not self._lower)
        return mirror, places.values, patterns.rows_of(places).astype(np.int32)

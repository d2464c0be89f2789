"""One triangular factor, and the ways to apply its inverse."""

from functools import cached_property, partial

from psbd import formats
from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to, share, team_sum
from psbd.factorization import patterns
from psbd.factorization.dense_rows import run_on_host, suits_the_host, where_it_suits
from psbd.factorization.triangular_inverses import ExactInverse, Sweeps
from psbd.formats import CSR, Format
from psbd.formats.dia import Diagonals
from psbd.formats.elementwise import cast
from psbd.formats.lanes import lanes_for
from psbd.fusion import LinearMap, run_twin
from psbd.utils.dtypes import DType

_INVERT = Twin("psbd.factorization.kernels", "invert")
_MOST_SWEEPS = 12  # about where an exact solve becomes the quicker


class TriangularFactor:
    """I + N for a strict triangle N, whose pattern is fixed. What depends on the pattern alone is worked out once."""

    def __init__(self, N: CSR, lower: bool) -> None:
        self.N, self._lower = N, lower
        self._converted: Diagonals | Format | None = None
        self._inverses: dict[int, TriangularFactor] = {}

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
        values = cast(self.N.values, dtype, copy=True)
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
        N, xp = self.N, self.N.backend.xp
        bounds, largest = (xp.empty(N.shape[0]), xp.empty(N.shape[0])), xp.zeros(_MOST_SWEEPS + 1)
        for count in range(_MOST_SWEEPS + 1):
            N.each_row(_bound_power, N.values, bounds[count % 2], bounds[1 - count % 2], count, tolerance, largest)
        return next((count for count, bound in enumerate(N.backend.peek(largest)) if bound <= tolerance), None)

    def mirror(self, pivots: Array) -> "TriangularFactor":
        """Return I + D N* inv(D), for the diagonal matrix D of the pivots."""
        mirror, sources = self._mirror
        mirror.N.each_row(_reflect, mirror.N.values, sources, self.N.values, pivots)
        mirror.N.note_new_values()
        return mirror

    def sparse_inverse(self, power: int) -> "TriangularFactor":
        """Return I + W, where I - W is the left inverse on the pattern of N's powers up to `power`."""
        if power not in self._inverses:
            pattern = where_it_suits(partial(patterns.of_powers, highest=power), self.N)
            self._inverses[power] = TriangularFactor(pattern.with_values(pattern.values), self._lower)
        inverse, N, size = self._inverses[power], self.N, self.N.shape[0]
        W, values = inverse.N, patterns.placed(N, inverse.N, N.dtype)
        lanes = lanes_for(N.nnz, size)
        arguments = W.row_offsets, W.columns, lanes, size, int(self._lower), N.row_offsets, N.columns, N.values
        if suits_the_host(W):
            values = run_on_host(N.backend, _INVERT, arguments, values)
        else:
            run_twin(N.backend, _INVERT, arguments, values, Grid(lanes * size))
        inverse.set_values(values)
        return inverse

    @cached_property
    def _substitution(self) -> ExactInverse:
        return ExactInverse(self.N, self._lower)

    @cached_property
    def _mirror(self) -> tuple["TriangularFactor", Array]:
        places = self.N.transposed_places()
        values = self.N.backend.xp.empty(places.nnz, self.N.dtype)
        return TriangularFactor(places.with_values(values), not self._lower), places.values


@RowKernel
def _bound_power(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    before: Array,
    bound: Array,
    count: int,
    tolerance: float,
    largest: Array,
) -> None:
    """Multiply by the magnitudes, starting from ones. Launches do nothing once a bound is within the tolerance."""
    if count and largest[count - 1] <= tolerance:
        return
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += abs(values[k]) * (before[columns[k]] if count else 1.0)
    total = team_sum(total)
    bound[i] = total
    raise_to(largest, count, total)


@RowKernel
def _reflect(
    i: int, offsets: Array, columns: Array, values: Array, sources: Array, given: Array, pivots: Array
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        values[k] = given[sources[k]].conjugate() * (pivots[i].real / pivots[columns[k]].real)

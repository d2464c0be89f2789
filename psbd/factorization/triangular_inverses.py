"""The two ways to apply the inverse of a triangular factor: substitution, and Jacobi sweeps."""

from psbd import formats
from psbd.formats import CSR, TriangularSolver
from psbd.fusion import LinearMap, ProductMap, Value, as_value


class ExactInverse(LinearMap):
    """inv(I + N) for a strict triangle N, exactly."""

    def __init__(self, N: CSR, lower: bool) -> None:
        self._N, self._lower = N, lower
        self.solver = TriangularSolver(N, lower, unit_diagonal=True)

    def applied_to(self, x: Value) -> Value:
        return self.solver.applied_to(x)

    def adjoint(self) -> LinearMap:
        return ExactInverse(self._N.transposed(conjugate=True), not self._lower)


class Sweeps(LinearMap):
    """I - N + N² ... up to the power `count`, which approaches inv(I + N).

    `quick` is N in the storage and the precision to work in.
    """

    def __init__(self, N: CSR, quick: ProductMap, count: int) -> None:
        self._N, self._quick, self._count = N, quick, count

    def applied_to(self, x: Value) -> Value:
        N = self._quick
        y = given = self.stored(x.with_precision_of(N.dtype))
        for sweep in range(self._count):
            y, earlier = self.temporary(given, N.result_size, N.dtype, sweep % 2), y
            N.record(earlier, y, as_value(-1.0), given)
        return y

    def adjoint(self) -> LinearMap:
        N = self._N.transposed(conjugate=True)
        return Sweeps(N, formats.build(N.astype(self._quick.dtype), "auto"), self._count)

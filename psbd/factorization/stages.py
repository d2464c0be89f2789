"""The linear maps of which a preconditioner is a chain. Each records its own application, and knows its adjoint."""

from abc import ABC, abstractmethod

import numpy as np

from psbd import formats
from psbd.backend import Array, Backend
from psbd.formats import CSR, Format, Operator, TriangularSolver
from psbd.formats.runs import spread
from psbd.fusion import Buffer, Value, as_value
from psbd.utils.dtypes import DType


class Stage(ABC):
    is_singular = False  # whether its set-up has met a null space of the matrix. All ranks agree on it

    @abstractmethod
    def record(self, r: Value) -> Value:
        """Record the application to a vector. The result may stand in temporaries, until the stage is next applied.

        An elementwise expression costs no kernel of its own, since it is fused into those that use it.
        """

    @abstractmethod
    def adjoint(self) -> "Stage":
        """Return the conjugate transpose. Collective, if the stage communicates."""

    def record_into(self, r: Buffer, out: Buffer) -> None:
        out[:] = self.record(r)

    def stored(self, r: Value) -> Buffer:
        return r.program.stored(r, (id(self), "operand"))

    def result_for(self, r: Value, size: int, dtype: DType, number: int = 0) -> Buffer:
        """Return one of this stage's temporaries, in the type that holds `dtype` and r."""
        return r.program.temporary((id(self), number), size, np.promote_types(dtype, r.dtype))

    def product(self, operator: Operator, r: Value) -> Buffer:
        out = self.result_for(r, operator.shape[0], operator.dtype)
        operator.record(self.stored(r), out)
        return out


class Chain(Stage):
    """Stages, applied from the first to the last. The result has the operand's type, so it is alike on all ranks."""

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages

    def record(self, r: Value) -> Value:
        dtype = r.dtype
        for stage in self.stages:
            r = stage.record(r)
        return r.astype(dtype)

    def adjoint(self) -> Stage:
        return Chain(*[stage.adjoint() for stage in reversed(self.stages)])


class Scaling(Stage):
    def __init__(self, factors: Array) -> None:
        self._factors = factors

    def record(self, r: Value) -> Value:
        return r.program.constant(self._factors) * r

    def adjoint(self) -> Stage:
        return Scaling(self._factors.conj())


class Permutation(Stage):
    """Entry i of the result is entry `order[i]`."""

    def __init__(self, backend: Backend, order: Array) -> None:
        self._backend, self._order = backend, order.astype(np.int32, copy=False)

    def record(self, r: Value) -> Value:
        out = self.result_for(r, self._order.size, r.dtype)
        out[:] = self.stored(r)[r.program.constant(self._order)]
        return out

    def adjoint(self) -> Stage:
        backend, size = self._backend, self._order.size
        return Permutation(backend, spread(backend, backend.xp.arange(size), self._order, size))


class Product(Stage):
    def __init__(self, matrix: Format) -> None:
        self._matrix = matrix

    def record(self, r: Value) -> Value:
        return self.product(self._matrix, r)

    def adjoint(self) -> Stage:
        return Product(formats.build(_adjoint(self._matrix), "auto"))


class Substitution(Stage):
    """inv(I + N) for a strict triangle N, exactly."""

    def __init__(self, N: CSR, lower: bool) -> None:
        self._N, self._lower = N, lower
        self.solver = TriangularSolver(N, lower, unit_diagonal=True)

    def record(self, r: Value) -> Value:
        return self.product(self.solver, r)

    def adjoint(self) -> Stage:
        return Substitution(_adjoint(self._N), not self._lower)


class Sweeps(Stage):
    """I - N + N² ... up to the power `count`, which approaches inv(I + N).

    `quick` is N in the storage and the precision to work in.
    """

    def __init__(self, N: CSR, quick: Operator, count: int) -> None:
        self._N, self._quick, self._count = N, quick, count

    def record(self, r: Value) -> Value:
        N = self._quick
        y = given = self.stored(r.with_precision_of(N.dtype))
        for sweep in range(self._count):
            y, earlier = self.result_for(given, N.shape[0], N.dtype, sweep % 2), y
            N.record(earlier, y, as_value(-1.0), given)
        return y

    def adjoint(self) -> Stage:
        N = _adjoint(self._N)
        return Sweeps(N, formats.build(N.with_values(N.values.astype(self._quick.dtype)), "auto"), self._count)


def _adjoint(matrix: Format) -> CSR:
    transposed = matrix.transposed()
    return transposed.with_values(transposed.values.conj())

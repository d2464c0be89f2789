"""Steps of x += M (b - A x). Chebyshev's polynomial and multigrid's smoothers all are such steps."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.fusion import Buffer, LinearMap, ProductMap, Program, Value, as_argument, as_value


class Weight(LinearMap):
    """The product with entry `position` of the real `factors`, or with all of them, and with a `diagonal` if given.

    New values may be written into the arrays.
    """

    def __init__(self, factors: Array, position: int | None = None, diagonal: Array = None) -> None:
        self._factors, self._position, self._diagonal = factors, position, diagonal
        self.is_scalar = position is not None and diagonal is None

    def value(self, program: Program) -> Value:
        factors = program.constant(self._factors)
        weight = factors if self._position is None else factors[as_argument(self._position)]
        return weight if self._diagonal is None else weight * program.constant(self._diagonal)

    def applied_to(self, x: Value) -> Value:
        return self.value(x.program) * x

    def adjoint(self) -> LinearMap:
        return self if self._diagonal is None else Weight(self._factors, self._position, self._diagonal.conj())


class Relaxation(LinearMap):
    """One step for each M of `corrections`. A step with a `Weight` is one kernel, and any other a residual and M."""

    def __init__(self, A: ProductMap, corrections: Sequence[LinearMap]) -> None:
        self._A, self._corrections = A, corrections

    def start(self, b: Buffer, x: Buffer, spare: Buffer) -> tuple[Buffer, Buffer]:
        """Record all steps from x = 0. Return the one of the two buffers that then holds x, and the other."""
        first, *others = self._corrections
        if others and isinstance(first, Weight) and first.is_scalar and isinstance(others[0], Weight):
            # The first x is a multiple of b, so it is never stored.
            one, two = first.value(b.program), others[0].value(b.program)
            self._A.record(b, x, -(one * two), (one + two) * b)
            return self._steps(others[1:], b, x, spare)
        x[:] = first.applied_to(b)
        return self._steps(others, b, x, spare)

    def go_on(self, b: Buffer, x: Buffer, spare: Buffer, backwards: bool = False) -> tuple[Buffer, Buffer]:
        """`start` from the x that is there. Steps taken forwards and then backwards are Hermitian together."""
        return self._steps(self._corrections[::-1] if backwards else self._corrections, b, x, spare)

    def applied_to(self, x: Value) -> Value:
        b = self.stored(x)
        first, second = (self.temporary(b, self._A.result_size, self._A.dtype, number) for number in range(2))
        return self.start(b, first, second)[0]

    def adjoint(self) -> LinearMap:
        adjoint = self._A.adjoint()
        assert isinstance(adjoint, ProductMap)
        return Relaxation(adjoint, [M.adjoint() for M in reversed(self._corrections)])

    def for_adjoint(self, adjoint: ProductMap) -> "Relaxation":
        """Return the smoother of the adjoint cycle, whose backward steps are the adjoints of these forward ones."""
        adjoints = {id(M): M.adjoint() for M in self._corrections}
        return Relaxation(adjoint, [adjoints[id(M)] for M in self._corrections])

    def _steps(self, corrections: Sequence[LinearMap], b: Buffer, x: Buffer, spare: Buffer) -> tuple[Buffer, Buffer]:
        for M in corrections:
            if isinstance(M, Weight):
                weight = M.value(b.program)
                self._A.record(x, spare, -weight, x + weight * b)
                x, spare = spare, x
            else:
                self._A.record(x, spare, as_value(-1.0), b)
                x += M.applied_to(spare)
        return x, spare


@lru_cache(maxsize=16)
def chebyshev_steps(low: float, high: float, count: int) -> NDArray[np.float64]:
    """Return the weights of the steps that leave Chebyshev's polynomial of the error: the inverses of its roots.

    They come in Leja's order, each root far from those before it, which keeps the partial products small.
    """
    roots = list((high + low + (high - low) * np.cos(math.pi * (np.arange(count) + 0.5) / count)) / 2)
    ordered = [roots.pop(0)]
    while roots:
        distances = np.log(abs(np.subtract.outer(roots, ordered))).sum(axis=1)
        ordered.append(roots.pop(int(distances.argmax())))
    return 1 / np.array(ordered)

"""Estimates of an operator's eigenvalues, for Chebyshev's polynomial and for multigrid's smoothers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend.steps import in_turn
from psbd.fusion import Buffer, LinearMap, Value, dot, select, sqrt, squared_norm
from psbd.utils.dtypes import FLOAT64, DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.random import hashed_random

_ALPHA, _BETA, _DEFECT = range(3)  # the scalars of a step
_FIRST_STEPS, _STEPS = 4, 10  # the first often show that a bound is tight
_FIRST_SAFETY, _SAFETY = 1.14, 1.08  # the extreme Ritz values lie up to so far inside the spectrum


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²
    lowest: float = 0.0  # the least Ritz value, lowered a little. The least eigenvalue may lie far below it


class Lanczos:
    """A few steps of Lanczos's process, recorded for a map whose values may change. Making one is not collective.

    The map should be nearly Hermitian, with a diagonal near 1. A step is two kernels and one reduction, since the
    vector u is normalised only after its product. Only the kernel with the product is recorded for each map. A table
    has the latest step's sums, and then the scalars of each step.
    """

    def __init__(self, A: LinearMap, desc: Descriptor, dtype: DType) -> None:
        program = desc.ctx.program("lanczos")
        u, earlier, w = (program.empty(desc.local_size, dtype) for _ in range(3))
        table = program.empty(3 * (1 + _STEPS), FLOAT64)
        with program.section() as product:
            A.record(u, w)
            sums = dot(u, w).real, squared_norm(u), dot(earlier, w).real
            table[_ALPHA], table[_BETA], table[_DEFECT] = sums
        self.A, self._desc, self._ctx, self._multiply = A, desc, desc.ctx, in_turn(product)
        self._arrays = [buffer.cell.data for buffer in (table, u, earlier, w)]

    def estimate(self, bound: float = math.inf) -> Spectrum:
        """Return a radius of at most `bound`, which it also is if the process overflows. Collective."""
        return self.begin(bound)()

    def begin(self, bound: float, may_be_tight: bool = False) -> Callable[[], Spectrum]:
        """Launch the steps of `estimate`, and return the function that waits for it. Both are collective.

        If the bound `may_be_tight`, it looks whether the first steps have reached it, and then takes no more.
        """
        count = _FIRST_STEPS if may_be_tight else _STEPS
        self._ctx.routines.run(_record_start, hashed_random(self._desc, 0), *self._arrays[1:3])
        self._take_steps(0, count)

        def end() -> Spectrum:
            spectrum = self._read(count, bound)
            if count == _STEPS or spectrum.radius == bound:
                return spectrum
            self._take_steps(count, _STEPS)
            return self._read(_STEPS, bound)

        return end

    def _take_steps(self, first: int, stop: int) -> None:
        finish = self._ctx.routines.prepare(_record_step, np.int64(0), *self._arrays)
        with self._ctx.comm.in_step():
            for step in range(first, stop):
                self._multiply()
                finish(np.int64(3 * (1 + step)), *self._arrays)

    def _read(self, count: int, bound: float) -> Spectrum:
        table = self._ctx.backend.peek(self._arrays[0])[3 : 3 * (1 + count)].tolist()  # lists are quicker at this size
        if not all(map(math.isfinite, table)):
            return Spectrum(bound)
        diagonal, beside, defects = table[_ALPHA::3], table[3 + _BETA :: 3], table[_DEFECT::3]
        # Past the end of an invariant subspace, all is noise.
        size = next((k + 1 for k in range(count - 1) if beside[k] <= 1e-5 * abs(diagonal[k])), count)
        tridiagonal = np.zeros(size * size)
        tridiagonal[:: size + 1], tridiagonal[size :: size + 1] = diagonal[:size], beside[: size - 1]
        ritz_values = np.linalg.eigvalsh(tridiagonal.reshape(size, size)).tolist()
        radius = (_SAFETY if count == _STEPS else _FIRST_SAFETY) * max(-ritz_values[0], ritz_values[-1])
        skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
        return Spectrum(min(bound, radius or 1.0), float(skew), ritz_values[0] / _SAFETY)


def _inverse(size: Value) -> Value:
    return select(size > 0.0, 1 / size, 0.0)


def _record_start(random: Buffer, u: Buffer, earlier: Buffer) -> None:
    u[:] = random
    earlier[:] = 0


def _record_step(place: Value, table: Buffer, u: Buffer, earlier: Buffer, w: Buffer) -> None:
    """The defect is zero for a Hermitian map."""

    def scalars() -> tuple[Value, Value, Value]:
        beta = sqrt(table[_BETA])
        return table[_ALPHA] * _inverse(table[_BETA]), beta, table[_DEFECT] * _inverse(beta) - beta

    alpha, beta, _ = scalars()
    w[:] = _inverse(beta) * (w - alpha * u) - beta * earlier
    earlier[:] = _inverse(beta) * u
    u[:] = w
    for scalar, value in enumerate([table.program.let(value) for value in scalars()]):
        table[place + scalar] = value

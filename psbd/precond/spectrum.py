"""Estimates of an operator's eigenvalues, for Chebyshev's polynomial and for multigrid's smoothers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend.steps import in_turn
from psbd.fusion import Buffer, LinearMap, Value, dot, norm, select
from psbd.utils.dtypes import FLOAT64, DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import hashed_random

_ALPHA, _BETA, _DEFECT = range(3)  # the scalars of a step
_FIRST_STEPS, _STEPS = 4, 10  # the first often show that a bound is tight
_FIRST_SAFETY, _SAFETY = 1.14, 1.08  # the extreme Ritz values lie up to so far inside the spectrum


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²
    lowest: float = 0.0  # the least Ritz value, lowered a little. The least eigenvalue may lie far below it


class Lanczos:
    """A few steps of Lanczos's process, recorded for a map whose values may change. Making one is not collective.

    The map should be nearly Hermitian, with a diagonal near 1. A step is two kernels, since the vector u is not
    normalised in place. Only the one with the product is recorded for each map. A table has the latest step's scalars,
    and then those of each.
    """

    def __init__(self, A: LinearMap, desc: Descriptor, dtype: DType) -> None:
        program = desc.ctx.program("lanczos")
        u, earlier, w = (program.empty(desc.local_size, dtype) for _ in range(3))
        table = program.empty(3 * (1 + _STEPS), FLOAT64)
        with program.section() as product:
            scale = _inverse(table[_BETA])
            A.record(u, w, scale, -table[_BETA] * earlier)
            alpha, defect = dot(scale * u, w).real, dot(earlier, w).real  # the second is zero for a Hermitian matrix
            table[_ALPHA], table[_DEFECT] = alpha, defect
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
        arrays = hashed_random(self._desc, 0), *self._arrays[:3]
        start = self._ctx.routines.prepare(_record_start, *arrays)
        self._ctx.comm.checkpoint()
        start(*arrays)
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
        self._ctx.comm.checkpoint()
        for step in range(first, stop):
            self._multiply()
            finish(np.int64(3 * (1 + step)), *self._arrays)

    def _read(self, count: int, bound: float) -> Spectrum:
        table = self._ctx.backend.peek(self._arrays[0]).reshape(-1, 3)[1 : 1 + count].T
        if not np.isfinite(table).all():
            return Spectrum(bound)
        diagonal, beside, defects = table
        ends = np.flatnonzero(beside <= 1e-5 * abs(diagonal))  # of an invariant subspace, past which all is noise
        size = ends[0] + 1 if ends.size else count
        ritz_values = np.linalg.eigvalsh(np.diag(diagonal[:size]) + np.diag(beside[: size - 1], -1))
        radius = (_SAFETY if count == _STEPS else _FIRST_SAFETY) * float(abs(ritz_values).max())
        skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
        return Spectrum(min(bound, radius or 1.0), float(skew), float(ritz_values[0]) / _SAFETY)


def _inverse(size: Value) -> Value:
    return select(size > 0.0, 1 / size, 0.0)


def _record_start(random: Buffer, table: Buffer, u: Buffer, earlier: Buffer) -> None:
    u[:] = random
    earlier[:] = 0
    table[_BETA] = norm(u)


def _record_step(place: Value, table: Buffer, u: Buffer, earlier: Buffer, w: Buffer) -> None:
    earlier[:] = _inverse(table[_BETA]) * u
    u[:] = w - table[_ALPHA] * earlier
    table[_BETA] = norm(u)
    for scalar in (_ALPHA, _BETA, _DEFECT):
        table[place + scalar] = table[scalar]

"""Estimates of an operator's eigenvalues, for Chebyshev's polynomial and for multigrid's smoothers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend.steps import in_turn
from psbd.fusion import LinearMap, dot, norm, select
from psbd.utils.dtypes import FLOAT64, INT64, DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import hashed_random

_FIRST_STEPS, _STEPS = 4, 10  # the first often show that a bound is tight
_FIRST_SAFETY, _SAFETY = 1.14, 1.08  # the extreme Ritz values lie up to so far inside the spectrum
_ALIKE = 0.01  # a change that lies well within that


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²
    lowest: float = 0.0  # the least Ritz value, lowered a little. The least eigenvalue may lie far below it
    first: float = math.inf  # the largest Ritz value after the first steps
    bound: float = 0.0  # that it was given


class Lanczos:
    """A few steps of Lanczos's process, recorded for a map whose values may change. Making one is not collective.

    The map should be nearly Hermitian, with a diagonal near 1.
    """

    def __init__(self, A: LinearMap, desc: Descriptor, dtype: DType) -> None:
        program = desc.ctx.program()
        u, earlier, w = (program.empty(desc.local_size, dtype) for _ in range(3))
        table, step, beta = program.empty(3 * _STEPS, FLOAT64), program.variable(INT64), program.variable()
        with program.section() as self._start:
            u[:] = program.constant(hashed_random(desc, 0))
            earlier[:] = 0
            beta[:], step[:] = norm(u), 0
        with program.section() as self._iteration:  # two kernels, since u is not normalised in place
            scale = select(beta > 0.0, 1 / beta, 0.0)
            A.record(u, w, scale, -beta * earlier)
            alpha, defect = dot(scale * u, w).real, dot(earlier, w).real  # the second is zero for a Hermitian matrix
            earlier[:] = scale * u
            u[:] = w - alpha * earlier
            beta[:] = norm(u)
            table[step], table[step + _STEPS], table[step + 2 * _STEPS] = alpha, beta, defect
            step += 1
        self.A, self._ctx, self._table = A, desc.ctx, table.cell.data

    def estimate(self, bound: float = math.inf) -> Spectrum:
        """Return a radius of at most `bound`, which it also is if the process overflows. Collective."""
        return self.begin(bound)()

    def begin(
        self, bound: float, may_be_tight: bool = False, earlier: Spectrum | None = None
    ) -> Callable[[], Spectrum]:
        """Launch the steps of `estimate`, and return the function that waits for it. Both are collective.

        The first steps are enough if they reach a bound that `may_be_tight`. They also are if they agree with those of
        the `earlier` estimate, for other values, and the bound has not grown.
        """
        count = _FIRST_STEPS if may_be_tight or earlier else _STEPS
        self._ctx.comm.checkpoint()
        in_turn(self._start + self._iteration * count)()

        def end() -> Spectrum:
            spectrum = self._read(count, bound)
            if count == _STEPS or spectrum.radius == bound:
                return spectrum
            if earlier and abs(spectrum.first / earlier.first - 1) < _ALIKE and bound < (1 + _ALIKE) * earlier.bound:
                return earlier._replace(radius=min(bound, earlier.radius), skew=spectrum.skew)
            self._ctx.comm.checkpoint()
            in_turn(self._iteration * (_STEPS - count))()
            return self._read(_STEPS, bound)

        return end

    def _read(self, count: int, bound: float) -> Spectrum:
        table = self._ctx.backend.peek(self._table).reshape(3, -1)[:, :count]
        if not np.isfinite(table).all():
            return Spectrum(bound)
        diagonal, beside, defects = table
        ends = np.flatnonzero(beside <= 1e-5 * abs(diagonal))  # of an invariant subspace, past which all is noise
        size = ends[0] + 1 if ends.size else count
        tridiagonal = np.diag(diagonal[:size]) + np.diag(beside[: size - 1], -1)
        first, ritz_values = (np.linalg.eigvalsh(tridiagonal[:steps, :steps]) for steps in (_FIRST_STEPS, count))
        radius = (_SAFETY if count == _STEPS else _FIRST_SAFETY) * float(abs(ritz_values).max())
        skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
        lowest = float(ritz_values[0]) / _SAFETY
        return Spectrum(min(bound, radius or 1.0), float(skew), lowest, float(abs(first).max()) or 1.0, bound)

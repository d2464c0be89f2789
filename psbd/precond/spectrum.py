"""Estimates of an operator's eigenvalues, for Chebyshev's polynomial and for multigrid's smoothers."""

import math
from typing import NamedTuple

import numpy as np

from psbd.backend.steps import in_turn
from psbd.fusion import LinearMap, dot, norm, select
from psbd.utils.dtypes import FLOAT64, INT64, DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import hashed_random

_FIRST_STEPS, _STEPS = 4, 10  # the first often show that a bound is tight
_SAFETY = 1.08  # the extreme Ritz values lie a few percent inside the spectrum


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²
    lowest: float = 0.0  # the least Ritz value, lowered a little. The least eigenvalue may lie far below it


class Lanczos:
    """A few steps of Lanczos's process, recorded for a map whose values may change. Making one is not collective.

    The map should be nearly Hermitian, with a diagonal near 1.
    """

    def __init__(self, A: LinearMap, desc: Descriptor, dtype: DType) -> None:
        program = desc.ctx.program()
        v, earlier, w = (program.empty(desc.local_size, dtype) for _ in range(3))
        table, step, beta = program.empty(3 * _STEPS, FLOAT64), program.variable(INT64), program.variable()
        with program.section() as self._start:
            w[:] = program.constant(hashed_random(desc, 0))
            v[:] = 0
            beta[:], step[:] = norm(w), 0
        with program.section() as self._iteration:
            earlier[:] = v
            v[:] = w * select(beta > 0.0, 1 / beta, 0.0)
            A.record(v, w, None, -beta * earlier)
            alpha, defect = dot(v, w).real, dot(earlier, w).real  # the second is zero for a Hermitian matrix
            w -= alpha * v
            beta[:] = norm(w)
            table[step], table[step + _STEPS], table[step + 2 * _STEPS] = alpha, beta, defect
            step += 1
        self.A, self._ctx, self._table = A, desc.ctx, table.cell.data

    def estimate(self, bound: float = math.inf) -> Spectrum:
        """Return a radius of at most `bound`, which it also is if the process overflows. Collective."""
        self._ctx.comm.checkpoint()
        in_turn(self._start)()
        for done, count in ((0, _FIRST_STEPS), (_FIRST_STEPS, _STEPS)):
            in_turn(self._iteration * (count - done))()
            diagonal, beside, defects = self._ctx.backend.to_host(self._table).reshape(3, -1)[:, :count]
            if not np.isfinite([diagonal, beside, defects]).all():
                return Spectrum(bound)
            ends = np.flatnonzero(beside <= 1e-5 * abs(diagonal))  # of an invariant subspace, past which all is noise
            size = ends[0] + 1 if ends.size else count
            ritz_values = np.linalg.eigvalsh(np.diag(diagonal[:size]) + np.diag(beside[: size - 1], -1))
            radius = _SAFETY * float(abs(ritz_values).max())
            if radius >= bound:
                break
        skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
        return Spectrum(min(bound, radius or 1.0), float(skew), float(ritz_values[0]) / _SAFETY)

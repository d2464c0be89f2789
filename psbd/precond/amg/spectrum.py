"""What the smoothers must know of a level's eigenvalues."""

from typing import NamedTuple

import numpy as np

from psbd.backend.steps import in_turn
from psbd.fusion import dot, norm, select
from psbd.matrices.blocks import Blocks
from psbd.vectors.vector import hashed_random

_FIRST_STEPS, _STEPS = 4, 10  # the first often show that the bound is tight
_SAFETY = 1.08  # the largest Ritz value lies a few percent below the largest eigenvalue


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²


class Lanczos:
    """A few steps of Lanczos's process, recorded for a matrix whose values may change. Making one is not collective."""

    def __init__(self, A: Blocks) -> None:
        program, real = A.ctx.program(), np.dtype("float64")
        v, earlier, w = (program.empty(A.shape[0], A.dtype) for _ in range(3))
        table, step, beta = program.empty(3 * _STEPS, real), program.variable(np.dtype("int64")), program.variable()
        with program.section() as self._start:
            w[:] = program.constant(hashed_random(A.row_desc, 0))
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
        self.A, self._table = A, table.cell.data

    def estimate(self, bound: float) -> Spectrum:
        """Return a radius of at most `bound`. Collective."""
        self.A.ctx.comm.checkpoint()
        in_turn(self._start)()
        for done, count in ((0, _FIRST_STEPS), (_FIRST_STEPS, _STEPS)):
            in_turn(self._iteration * (count - done))()
            diagonal, beside, defects = self.A.backend.to_host(self._table).reshape(3, -1)[:, :count]
            if not np.isfinite([diagonal, beside, defects]).all():
                return Spectrum(bound)
            radius = _SAFETY * float(abs(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))).max())
            if radius >= bound:
                break
        skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
        return Spectrum(min(bound, radius) or bound, float(skew))

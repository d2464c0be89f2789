"""What the smoothers must know of a level's eigenvalues."""

from typing import NamedTuple

import numpy as np

from psbd.amg.aggregation import PRIORITIES, priorities
from psbd.backend.steps import in_turn
from psbd.blocks import Blocks
from psbd.fusion import dot, norm, select

_STEPS = 10
_SAFETY = 1.08  # the largest Ritz value lies a few percent below the largest eigenvalue


class Spectrum(NamedTuple):
    radius: float
    skew: float = 0.0  # the skew part's mean square over that of the rest, beside the diagonal: a cell's Péclet number²


def estimate(A: Blocks, bound: float) -> Spectrum:
    """Take a few steps of Lanczos's process, for a radius of at most `bound`. The host waits once. Collective."""
    program, real = A.ctx.program(), np.dtype("float64")
    v, earlier, w = (program.empty(A.shape[0], A.dtype) for _ in range(3))
    table, step, beta = program.empty(3 * _STEPS, real), program.variable(np.dtype("int64")), program.variable()
    with program.section() as start:
        w[:] = program.constant(priorities(A.row_desc)).astype(real) * (2 / PRIORITIES) - 1.0
        v[:] = 0
        beta[:] = norm(w)
    with program.section() as iteration:
        earlier[:] = v
        v[:] = w * select(beta > 0.0, 1 / beta, 0.0)
        A.record(v, w, None, -beta * earlier)
        alpha, defect = dot(v, w).real, dot(earlier, w).real  # the second is zero for a Hermitian matrix
        w -= alpha * v
        beta[:] = norm(w)
        table[step], table[step + _STEPS], table[step + 2 * _STEPS] = alpha, beta, defect
        step += 1
    A.ctx.comm.checkpoint()
    in_turn(start + iteration * _STEPS)()

    diagonal, beside, defects = A.backend.to_host(table.cell.data).reshape(3, -1)
    if not np.isfinite([diagonal, beside, defects]).all():
        return Spectrum(bound)
    ritz = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))
    skew = abs(defects[1]) / max(2 * beside[0] + defects[1], 0.1 * beside[0]) if beside[0] > 0.01 else 0
    return Spectrum(min(bound, _SAFETY * float(abs(ritz).max())) or bound, float(skew))

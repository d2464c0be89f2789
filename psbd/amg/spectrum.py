"""The largest eigenvalue of a level, which its smoothers must not underestimate."""

import numpy as np

from psbd.amg.aggregation import PRIORITIES, priorities
from psbd.backend.steps import in_turn
from psbd.blocks import Blocks
from psbd.fusion import dot, norm, select

_STEPS = 10
_SAFETY = 1.08  # the largest Ritz value lies a few percent below the largest eigenvalue


def spectral_radius(A: Blocks, bound: float) -> float:
    """Return an estimate by Lanczos's process, of at most `bound`. The host waits for the device once. Collective."""
    program, real = A.ctx.program(), np.dtype("float64")
    v, earlier, w = (program.empty(A.shape[0], A.dtype) for _ in range(3))
    table, step, beta = program.empty(2 * _STEPS, real), program.variable(np.dtype("int64")), program.variable()
    with program.section() as start:
        w[:] = program.constant(priorities(A.row_desc)).astype(real) * (2 / PRIORITIES) - 1.0
        v[:] = 0
        beta[:] = norm(w)
    with program.section() as iteration:
        earlier[:] = v
        v[:] = w * select(beta > 0.0, 1 / beta, 0.0)
        A.record(v, w, None, -beta * earlier)
        alpha = dot(v, w).real
        w -= alpha * v
        beta[:] = norm(w)
        table[step], table[step + _STEPS] = alpha, beta
        step += 1
    A.ctx.comm.checkpoint()
    in_turn(start + iteration * _STEPS)()

    diagonal, beside = A.backend.to_host(table.cell.data).reshape(2, -1)
    if not np.isfinite([diagonal, beside]).all():
        return bound
    ritz = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))
    return min(bound, _SAFETY * float(abs(ritz).max())) or bound

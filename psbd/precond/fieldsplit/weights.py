"""The diagonal matrices W that stand for K⁻¹ in D K⁻¹ G. All is collective."""

import math

import numpy as np

from psbd.backend import Array
from psbd.fusion import Buffer, Value, Variable, select
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.dtypes import widened
from psbd.vectors import reductions
from psbd.vectors.vector import Vector

_LEAST_LOAD = 1e-8  # of the largest. A row of G below it is what rounding has left of zeros


def pseudo_inverse_diagonal(K: Matrix) -> Array:
    """Return the inverse of each diagonal entry, and zero for a zero."""
    inverse = K.ctx.backend.xp.empty(K.row_desc.local_size, widened(K.dtype))
    K.ctx.routines.run(_record_inverse, inverse, K.blocks.diag.diagonal())
    return inverse


def loads(G: Matrix) -> tuple[Array, int]:
    """Return the sums of the magnitudes in each row, and how many of them are not zero."""
    sums = G.ctx.backend.xp.empty(G.row_desc.local_size)
    return sums, int(reductions.summed(G.ctx, _record_load, sums, row_totals(G.blocks))[0])


def mobility(K_inverse: Operator, load: Array, inverse: Array) -> Array:
    """Return how far each unknown moves under the `loads` of G, over its own load. They are like a uniform gradient.

    In a channel that is Poiseuille's profile. Where a mass or friction term dominates K, it is the `inverse` diagonal.
    An unknown without a load gets zero.
    """
    ctx, desc = K_inverse.ctx, K_inverse.col_desc
    result = ctx.backend.xp.empty(inverse.size, inverse.dtype)
    least = np.float64(_LEAST_LOAD * reductions.norm(ctx, load, math.inf))
    ctx.routines.run(_record_mobility, result, (K_inverse @ Vector(load, desc)).local, load, least, inverse)
    return result


def _record_inverse(inverse: Buffer, diagonal: Buffer) -> None:
    inverse[:] = select(abs(diagonal) > 0.0, 1.0 / diagonal.wide(), 0.0)


def _record_load(load: Buffer, totals: Buffer) -> list[Variable]:
    load[:] = totals.imag
    return [load.program.sum(select(load > 0.0, 1.0, 0.0))]


def _record_mobility(out: Buffer, motion: Buffer, load: Buffer, least: Value, inverse: Buffer) -> None:
    gain = abs(motion) / (select(load > least, load, least) * abs(inverse))
    out[:] = select((load > 0.0) & (abs(inverse) > 0.0), select(gain > 1.0, gain, 1.0) * inverse, 0.0)

"""The diagonal that stands for viscosity in the Schur complement's approximation. All is collective."""

import math

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.fusion import Buffer, Value, Variable, select, sqrt
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond.fieldsplit.saddle import Saddle
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random
from psbd.vectors.vector import Vector

_LEAST_FACTOR, _MOST_FACTOR = 0.2, 8.0  # between the diagonals of D K⁻¹ G and D diag(K)⁻¹ G
_DOMINANT = 4.0


class LocalPart:
    """The `diagonal` of D K⁻¹ G, which for viscous flow is like the pressure's mass matrix over the viscosity.

    It is that of D diag(K)⁻¹ G, times a factor that one application of `K_inverse` measures. `L` is C - D W G for the
    `weights`.
    """

    def __init__(self, saddle: Saddle, K_inverse: Operator, L: DistributedCSR, inverse: Array, weights: Array) -> None:
        ctx, D, desc = L.ctx, saddle.rows[1, 0], L.row_desc
        self._ctx, self._of_C = ctx, saddle.C.blocks.diag.diagonal()
        self._of_L, self.diagonal, probe = (ctx.backend.xp.zeros(desc.local_size, inverse.dtype) for _ in range(3))
        L.csr.each_row(_read_diagonal, L.csr.values, self._of_L)
        sides = D.columns.extended(inverse), D.columns.extended(weights)
        D.csr.each_row(_reweigh, D.csr.values, *sides, self._of_C, self._of_L, self.diagonal)

        ctx.routines.run(_record_probe, probe, hashed_random(desc, 7), self.diagonal)
        response = saddle.D @ (K_inverse @ (saddle.G @ Vector(probe, desc)))
        measured, expected = reductions.summed(ctx, _record_response, probe, response.local, self.diagonal)
        factor = min(max(measured / expected, _LEAST_FACTOR), _MOST_FACTOR) if 0 < measured < math.inf else 1.0
        ctx.routines.run(_record_multiple, self.diagonal, np.float64(factor))

    def is_below_diffusion(self, C: Matrix) -> bool:
        """Whether most rows of C couple their neighbours far more strongly, though less so than D W G does."""
        if not C.nnz:
            return False
        arrays = row_totals(C.blocks), self._of_C, self._of_L, self.diagonal
        return 2 * reductions.summed(self._ctx, _record_diffusive, *arrays)[0] > C.shape[0]

    def subtract_from(self, L: DistributedCSR) -> None:
        """Not collective."""
        L.csr.each_row(_subtract_diagonal, self.diagonal, L.csr.values)

    def write_inverse(self, out: Array) -> None:
        """Write what the inverse of the Schur complement's diagonal has beyond that of L. Not collective."""
        self._ctx.routines.run(_record_excess, out, self._of_C, self._of_L, self.diagonal)


def _record_probe(probe: Buffer, random: Buffer, diagonal: Buffer) -> None:
    probe[:] = select(abs(diagonal) > 0.0, random / sqrt(abs(diagonal)), 0.0)


def _record_response(probe: Buffer, response: Buffer, diagonal: Buffer) -> list[Variable]:
    turned = select(abs(diagonal) > 0.0, response * (diagonal.conj() / abs(diagonal)), 0.0)
    return [probe.program.sum((probe * turned).real), probe.program.sum(probe.abs_squared() * abs(diagonal))]


def _record_multiple(x: Buffer, factor: Value) -> None:
    x[:] = factor * x


def _record_diffusive(totals: Buffer, of_C: Buffer, of_L: Buffer, diagonal: Buffer) -> list[Variable]:
    least = _DOMINANT * abs(diagonal)
    return [totals.program.sum(select((totals.imag - abs(of_C) > least) & (abs(of_C - of_L) > least), 1.0, 0.0))]


def _record_excess(out: Buffer, of_C: Buffer, of_L: Buffer, diagonal: Buffer) -> None:
    local = of_C - diagonal
    out[:] = select((abs(local) > 0.0) & (abs(local) < abs(of_L)), (1.0 - abs(local) / abs(of_L)) / local, 0.0)


@RowKernel
def _read_diagonal(i: int, offsets: Array, columns: Array, values: Array, diagonal: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        if columns[k] == i:
            diagonal[i] = values[k]


@RowKernel
def _subtract_diagonal(i: int, offsets: Array, columns: Array, diagonal: Array, values: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        if columns[k] == i:
            values[k] -= diagonal[i]


@RowKernel
def _reweigh(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    inverse: Array,
    weights: Array,
    of_C: Array,
    of_L: Array,
    out: Array,
) -> None:
    """Turn the diagonal of D W G into that of D diag(K)⁻¹ G. That is exact if G is Dᴴ, up to a scaling of D's rows."""
    wanted, known = 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        square = (values[k] * values[k].conjugate()).real if abs(weights[columns[k]]) > 0.0 else 0.0
        wanted += square * abs(inverse[columns[k]])
        known += square * abs(weights[columns[k]])
    wanted, known = team_sum(wanted), team_sum(known)
    out[i] = (of_C[i] - of_L[i]) * (wanted / known if known > 0.0 else 0.0)

"""Gives a level's matrix a unit diagonal, which keeps any scale within single precision. All is collective."""

from math import sqrt
from typing import NamedTuple

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.utils import checks
from psbd.utils.errors import InputError

_HUGE = 1e308
NO_ENERGY = 1.7e308


class UnitDiagonal(NamedTuple):
    """The factors of the rows and of the columns. They are zero for an unknown that has no energy."""

    left: Array
    right: Array
    least: float  # of the other unknowns' diagonal entries: on a coarse level, over their masses
    most: float  # on a coarse level, `NO_ENERGY` if there is such an unknown

    @classmethod
    def finest(cls, A: DistributedCSR, definite: bool) -> "UnitDiagonal":
        """The diagonal becomes positive. If the result must be `definite`, only the sign of all rows can change."""
        ctx, xp = A.ctx, A.ctx.backend.xp
        diagonal, right, least, most = _survey(A, xp.ones(1), 0.0)
        with ctx.comm.collective_errors():
            if (row := checks.first_non_finite(right)) is not None:
                raise InputError(
                    f"amg cannot divide by the diagonal entry {diagonal[row].item()} of row {A.row_desc.owned[row]}, "
                    "counting from 0: use ilu"
                )
        left = right
        if not definite and most > 1.5 * least and _has_scaled_rows(A, right):
            left, right = right * right, (right > 0) * 1.0
        turned = ctx.comm.sum(int(xp.count_nonzero(diagonal.real < 0 if definite else diagonal != abs(diagonal))))
        if turned > definite * A.row_desc.size / 2:
            left = -left if definite else left * xp.where(right > 0, diagonal.conj() / abs(diagonal), 0)
        return cls(left, right, least, most)

    @classmethod
    def coarse(cls, A: DistributedCSR, mass: Array, noise: float) -> "UnitDiagonal":
        _, factors, least, most = _survey(A, mass, noise)
        return cls(factors, factors, least, most)

    def apply(self, A: DistributedCSR) -> Array:
        """Scale the matrix in place, and return each row's sum of magnitudes."""
        sums = A.ctx.backend.xp.empty(self.left.size)
        A.csr.each_row(_scale, self.left, A.columns.extended(self.right), A.csr.values, sums)
        return sums


def _survey(A: DistributedCSR, mass: Array, noise: float) -> tuple[Array, Array, float, float]:
    """Return the diagonal, the factors and their range. Without `noise`, only a row of zeros has no energy."""
    xp, size, comm = A.ctx.backend.xp, A.csr.shape[0], A.ctx.comm
    diagonal, factors, extremes = xp.empty(size, A.csr.dtype), xp.empty(size), xp.empty((2, size))
    A.csr.each_row(_survey_row, A.csr.values, mass, noise, diagonal, factors, *extremes)
    least, most = (comm.max(float(values.max()) if size else -_HUGE) for values in extremes)
    return diagonal, factors, -least, most


def _has_scaled_rows(A: DistributedCSR, factors: Array) -> bool:
    """Whether dividing the rows by the diagonal gives a more symmetric matrix than scaling both sides.

    The two are similar, so that is the one with the smaller Frobenius norm.
    """
    gains = A.ctx.backend.xp.empty(factors.size)
    A.csr.each_row(_gain_by_rows, A.csr.values, A.columns.extended(factors), gains)
    return sum(A.ctx.comm.allgather(float(gains.sum()))) > 0


@RowKernel
def _survey_row(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    mass: Array,
    noise: float,
    diagonal: Array,
    factors: Array,
    negated_sizes: Array,
    sizes: Array,
) -> None:
    own, total = zero(values), 0.0
    for k in share(offsets[i], offsets[i + 1]):
        own += values[k] if columns[k] == i else zero(values)
        total += abs(values[k])
    own, total = team_sum(own), team_sum(total)
    size = abs(own) / mass[i] if noise else abs(own)
    diagonal[i] = own
    if size > noise if noise else total > 0.0:
        # The last term is not finite if the row cannot be divided by its diagonal entry.
        factors[i] = 1.0 / sqrt(abs(own)) + 0.0 * (max(total, 1.0) / abs(own))
        negated_sizes[i], sizes[i] = -size, size
    else:
        factors[i], negated_sizes[i], sizes[i] = 0.0, -_HUGE, NO_ENERGY if noise and size >= 0.0 else 0.0


@RowKernel
def _scale(i: int, offsets: Array, columns: Array, left: Array, right: Array, values: Array, sums: Array) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        value = left[i] * values[k] * right[columns[k]]
        values[k] = value
        total += abs(value)
    sums[i] = team_sum(total)


@RowKernel
def _gain_by_rows(i: int, offsets: Array, columns: Array, values: Array, factors: Array, gains: Array) -> None:
    gain = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        size = abs(values[k]) * factors[i] if columns[k] != i else 0.0
        on_both_sides, by_rows = size * factors[columns[k]], size * factors[i]
        gain += 0.9 * on_both_sides * on_both_sides - by_rows * by_rows
    gains[i] = team_sum(gain)

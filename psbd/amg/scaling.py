"""Gives a level's matrix a unit diagonal, which keeps any scale within single precision. All is collective."""

from typing import NamedTuple

import numpy as np

from psbd import checks
from psbd.algebra.strips import Strip
from psbd.backend import Array
from psbd.backend.rowwise import RowKernel
from psbd.backend.teams import share, team_sum, zero
from psbd.errors import InputError


class Scaling(NamedTuple):
    """The factors of the rows and of the columns. They are zero for an unknown that has no energy."""

    left: Array
    right: Array
    least: float  # of the other unknowns' diagonal entries: on a coarse level, over their masses
    most: float

    @classmethod
    def finest(cls, A: Strip, definite: bool) -> "Scaling":
        """The diagonal becomes positive. If the result must be `definite`, only the sign of all rows can change."""
        ctx, xp, (diagonal, sums) = A.ctx, A.ctx.backend.xp, _diagonal_and_sums(A)
        sizes = abs(diagonal)
        if (row := checks.first_non_finite(xp.where(sums > 0, sums / sizes + 1 / sizes, 0))) is not None:
            raise InputError(
                f"amg cannot divide by the diagonal entry {diagonal[row].item()} of row {A.row_desc.owned[row]}, "
                "counting from 0: use ilu"
            )
        is_alive = sizes > 0
        left = right = xp.where(is_alive, 1 / np.sqrt(sizes), 0)
        least, most = _range(A, sizes, is_alive)
        if not definite and most > 1.5 * least and _has_scaled_rows(A, right):
            left, right = right * right, is_alive * 1.0
        turned = int((diagonal.real < 0 if definite else diagonal != sizes).sum())
        if ctx.comm.sum(turned) > definite * A.row_desc.size / 2:
            left = -left if definite else left * xp.where(is_alive, diagonal.conj() / sizes, 0)
        return cls(left, right, least, most)

    @classmethod
    def coarse(cls, A: Strip, mass: Array, noise: float) -> "Scaling":
        sizes = abs(_diagonal_and_sums(A)[0])
        is_alive = sizes > noise * mass
        factors = A.ctx.backend.xp.where(is_alive, 1 / np.sqrt(sizes), 0)
        return cls(factors, factors, *_range(A, sizes / mass, is_alive))

    def apply(self, A: Strip) -> Array:
        """Scale the matrix in place, and return each row's sum of magnitudes."""
        sums = A.ctx.backend.xp.empty(self.left.size)
        A.csr.each_row(_scale, self.left, A.columns.extended(self.right), A.csr.values, sums)
        return sums


def _diagonal_and_sums(A: Strip) -> tuple[Array, Array]:
    xp, size = A.ctx.backend.xp, A.csr.shape[0]
    diagonal, sums = xp.empty(size, A.csr.dtype), xp.empty(size)
    A.csr.each_row(_survey, A.csr.values, diagonal, sums)
    return diagonal, sums


def _has_scaled_rows(A: Strip, factors: Array) -> bool:
    """Whether dividing the rows by the diagonal gives a more symmetric matrix than scaling both sides.

    The two are similar, so that is the one with the smaller Frobenius norm.
    """
    gains = A.ctx.backend.xp.empty(factors.size)
    A.csr.each_row(_gain_by_rows, A.csr.values, A.columns.extended(factors), gains)
    return sum(A.ctx.comm.allgather(float(gains.sum()))) > 0


def _range(A: Strip, sizes: Array, is_alive: Array) -> tuple[float, float]:
    xp, comm = A.ctx.backend.xp, A.ctx.comm
    least, most = (
        (xp.where(is_alive, sizes, np.inf).min(), xp.where(is_alive, sizes, 0).max()) if sizes.size else (np.inf, 0)
    )
    return -comm.largest(-float(least)), comm.largest(float(most))


@RowKernel
def _survey(i: int, offsets: Array, columns: Array, values: Array, diagonal: Array, sums: Array) -> None:
    own, total = zero(values), 0.0
    for k in share(offsets[i], offsets[i + 1]):
        own += values[k] if columns[k] == i else zero(values)
        total += abs(values[k])
    diagonal[i], sums[i] = team_sum(own), team_sum(total)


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

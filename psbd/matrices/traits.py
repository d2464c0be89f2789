"""What a few products tell about a square matrix or operator. All is collective."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.fusion import Buffer, SafeNorm, Value, Variable, as_value, dot, select, sqrt
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.blocks import Blocks
from psbd.utils.dtypes import DType
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.random import hashed_random

_LITTLE = 0.1  # of the diagonal
_MOST_BESIDE_DIAGONAL = 5  # times the diagonal, in the mean. Beyond it no smoother of multigrid is stable


class Traits(NamedTuple):
    is_hermitian: bool
    has_full_diagonal: bool
    has_one_sign: bool  # on the diagonal

    @property
    def may_be_definite(self) -> bool:
        return self.is_hermitian and self.has_one_sign

    @classmethod
    def of(cls, A: Blocks) -> "Traits":
        A.require_square("a test for symmetry")
        with A.ctx.comm.guard():
            diagonal = A.diag.diagonal()
            zeros, not_positive, not_negative = reductions.summed(A.ctx, _record_signs, diagonal)
            # Scaled to a unit diagonal, so that large rows do not hide the asymmetry of small ones.
            sizes = row_totals(A).imag.copy() if zeros else diagonal
            return cls(
                is_hermitian=is_hermitian(A.apply, A.row_desc, A.dtype, sizes),
                has_full_diagonal=not zeros,
                has_one_sign=not (not_positive and not_negative),
            )


def is_hermitian(multiply: Callable[[Array], Array], desc: Descriptor, dtype: DType, sizes: Array = None) -> bool:
    """Whether u* A v equals (A u)* v within rounding, for two random vectors over the roots of the rows' `sizes`."""
    u, v = hashed_random(desc, 1), desc.ctx.backend.xp.empty(desc.local_size)
    desc.ctx.routines.run(_record_probes, u, v, sizes)
    defect, *squares = reductions.summed(desc.ctx, _record_defect, u, v, multiply(u), multiply(v), sizes)
    return math.hypot(defect.real, defect.imag) <= (1e-10 + 10 * float(np.finfo(dtype).eps)) * SafeNorm.of(*squares)


def is_elliptic(A: Blocks, traits: Traits, energy: complex) -> bool:
    """Whether a matrix with a diagonal of one sign looks like diffusion, or like transport that is stably discretised.

    Then a constant has little `energy`, in A or once that is scaled to a unit diagonal, or its rows sum to little.
    Central differences of strong convection show in entries that far outweigh the diagonal.
    """
    if not traits.is_hermitian:
        with A.ctx.comm.guard():
            coupled, sums, others = reductions.summed(A.ctx, _record_rows, A.diag.diagonal(), row_totals(A))
        if others > _MOST_BESIDE_DIAGONAL * coupled:
            return False
        if sums < _LITTLE * coupled:
            return True
    return A.near_nullspace is not None or abs(energy) < _LITTLE or abs(constant_energy(A, is_scaled=True)) < _LITTLE


def constant_energy(A: Blocks, is_scaled: bool = False) -> complex:
    """Return a constant's energy over its energy in the diagonal alone, in A or once that has a unit diagonal."""
    with A.ctx.comm.guard(), np.errstate(all="ignore"):
        diagonal, x = A.diag.diagonal(), A.backend.xp.empty(A.shape[0])
        A.ctx.routines.run(_record_constant, x, diagonal if is_scaled else None)
        energy, trace = reductions.summed(A.ctx, _record_energy, x, A.apply(x), diagonal)
        return complex(np.divide(energy, trace))


def where_coupled(diagonal: Buffer, totals: Buffer) -> Value:
    """Return 0 for the rows that are empty or only fix their unknown, and 1 for the others."""
    return select(totals.imag > abs(diagonal.wide()) * (1 + 1e-15), 1.0, 0.0)


def _weights(sizes: Buffer | None) -> Value:
    if sizes is None:
        return as_value(1.0)
    size = abs(sizes.wide())
    return 1.0 / sqrt(select(size > 0.0, size, 1.0))


def _record_signs(diagonal: Buffer) -> list[Variable]:
    wide = diagonal.wide()
    exceptions = abs(wide) <= 0.0, wide.real <= 0.0, wide.real >= 0.0
    return [diagonal.program.sum(select(holds, 1.0, 0.0)) for holds in exceptions]


def _record_rows(diagonal: Buffer, totals: Buffer) -> list[Variable]:
    """Count the coupled rows. Add their sums, and the magnitudes of their other entries, each over the diagonal."""
    coupled, size = where_coupled(diagonal, totals), abs(diagonal.wide())
    ratios = abs(totals.real) / size, totals.imag / size - 1.0
    clipped = [select(coupled > 0.0, select(ratio < 100.0, ratio, 100.0), 0.0) for ratio in ratios]
    return [diagonal.program.sum(terms) for terms in (coupled, *clipped)]


def _record_probes(u: Buffer, v: Buffer, sizes: Buffer | None) -> None:
    """Any function of u that is not linear serves as a second random vector."""
    v[:] = (2.0 * u * u - 1.0) * _weights(sizes)
    u[:] = u * _weights(sizes)


def _record_defect(u: Buffer, v: Buffer, Au: Buffer, Av: Buffer, sizes: Buffer | None) -> list[Variable]:
    return [u.program.sum(u * Av - Au.conj() * v), *SafeNorm(Av.wide() * _weights(sizes)).sums]


def _record_constant(x: Buffer, sizes: Buffer | None) -> None:
    x[:] = _weights(sizes)


def _record_energy(x: Buffer, Ax: Buffer, diagonal: Buffer) -> list[Variable]:
    return [dot(x, Ax), dot(x, diagonal * x)]

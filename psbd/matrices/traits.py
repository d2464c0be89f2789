"""What a few products tell about a square matrix or operator. All is collective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.blocks import Blocks
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector, hashed_random


class Traits(NamedTuple):
    is_hermitian: bool
    has_full_diagonal: bool
    has_one_sign: bool  # on the diagonal

    @property
    def may_be_definite(self) -> bool:
        return self.is_hermitian and self.has_one_sign

    @classmethod
    def of(cls, A: Blocks) -> "Traits":
        with A.ctx.comm.guard():
            diagonal = A.diag.diagonal()
            exceptions = (diagonal == 0, diagonal.real <= 0, diagonal.real >= 0)
            zeros, not_positive, not_negative = (A.ctx.comm.sum(int(np.count_nonzero(rows))) for rows in exceptions)
            # Scaled to a unit diagonal, so that large rows do not hide the asymmetry of small ones.
            if zeros:
                sizes = row_totals(A).imag
                sizes = A.backend.xp.where(sizes > 0, sizes, 1)
            else:
                sizes = abs(diagonal).astype(np.float64, copy=False)
            return cls(
                is_hermitian=is_hermitian(A.apply, A.row_desc, A.dtype, 1 / np.sqrt(sizes)),
                has_full_diagonal=not zeros,
                has_one_sign=not (not_positive and not_negative),
            )


def is_hermitian(multiply: Callable[[Array], Array], desc: Descriptor, dtype: DType, weights: Array = 1.0) -> bool:
    """Whether u* A v equals (A u)* v within rounding, for two random vectors times the weights."""
    u, v = (Vector(hashed_random(desc, seed) * weights, desc) for seed in (1, 2))
    Au, Av = Vector(multiply(u.local), desc), Vector(multiply(v.local), desc)
    tolerance = 1e-10 + 10 * float(np.finfo(dtype).eps)
    with np.errstate(all="ignore"):
        defect = abs(u.dot(Av) - Au.dot(v))
        Av.local[:] *= weights
        return defect <= tolerance * Av.norm()


def is_elliptic(A: Blocks, traits: Traits) -> bool:
    """Whether a matrix with a diagonal of one sign looks like diffusion, with at most mild convection.

    Then a constant has little energy, either in A or once that is scaled to a unit diagonal.
    """
    desc = A.row_desc

    def energy(x: Array) -> float:
        return abs(Vector(x, desc).dot(Vector(A.apply(x), desc)))

    with A.ctx.comm.guard(), np.errstate(all="ignore"):
        diagonal = A.diag.diagonal()
        ones = np.ones_like(diagonal)
        trace = abs(Vector(ones, desc).dot(Vector(diagonal, desc)))
        has_little_energy = A.near_nullspace is not None or energy(ones) < 0.1 * trace
        if has_little_energy and traits.is_hermitian:
            return True
        weights = 1 / np.sqrt(abs(diagonal).astype(np.float64))
        if not (has_little_energy or energy(weights) < 0.1 * desc.size):
            return False

        def off_diagonal(v: Vector) -> Vector:
            x = weights * v.local
            return Vector(weights * (A.apply(x) - diagonal * x), desc)

        # For a Hermitian part H and a skew part K, the quotient is (H² - K²) / (H² + K²).
        v = Vector(hashed_random(desc, 1), desc)
        once = off_diagonal(v)
        return v.dot(off_diagonal(once)).real > 0.8 * once.dot(once).real

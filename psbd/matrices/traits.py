"""What a few products tell about a square matrix or operator."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Linear
from psbd.vectors.vector import Vector, hashed_random

_known: WeakKeyDictionary[Matrix, tuple[int, "Traits"]] = WeakKeyDictionary()  # each with the version that it is for


class Traits(NamedTuple):
    """An operator's diagonal is not known, and counts as positive."""

    is_hermitian: bool  # whether u* A v equals (A u)* v for two scrambled vectors
    has_full_diagonal: bool
    has_one_sign: bool  # on the diagonal

    @property
    def may_be_definite(self) -> bool:
        return self.is_hermitian and self.has_one_sign

    @classmethod
    def of(cls, A: Linear) -> "Traits":
        """Collective."""
        if not isinstance(A, Matrix):
            return cls(_is_hermitian(A, 1.0), True, True)
        if A not in _known or _known[A][0] != A.version:
            with A.ctx.comm.guard():
                traits = cls._probed(A)
            _known[A] = A.version, traits
        return _known[A][1]

    @classmethod
    def _probed(cls, A: Matrix) -> "Traits":
        diagonal = A.diagonal().local
        counts = (diagonal == 0, diagonal.real <= 0, diagonal.real >= 0)
        zeros, not_positive, not_negative = (A.ctx.comm.sum(int(np.count_nonzero(wrong))) for wrong in counts)
        # Scaled to a unit diagonal, so that large rows do not hide the asymmetry of small ones.
        sizes = A.row_sums(absolute=True).local if zeros else abs(diagonal).astype(np.float64, copy=False)
        weights = 1 / np.sqrt(A.ctx.backend.xp.where(sizes > 0, sizes, 1) if zeros else sizes)
        return cls(_is_hermitian(A, weights), not zeros, not (not_positive and not_negative))


def is_elliptic(A: Matrix) -> bool:
    """Whether a matrix with a diagonal of one sign looks like diffusion, with at most mild convection. Collective.

    Then a constant has little energy, either in A or once that is scaled to a unit diagonal.
    """
    with A.ctx.comm.guard(), np.errstate(all="ignore"):
        diagonal, desc = A.diagonal(), A.row_desc
        is_hermitian, ones = Traits.of(A).is_hermitian, Vector(np.ones_like(diagonal.local), desc)
        has_little_energy = bool(A.blocks.near_nullspace) or abs(ones.dot(A @ ones)) < 0.1 * abs(ones.dot(diagonal))
        if has_little_energy and is_hermitian:
            return True
        weights = Vector(1 / np.sqrt(abs(diagonal.local).astype(np.float64)), desc)
        if not (has_little_energy or abs(weights.dot(A @ weights)) < 0.1 * desc.size):
            return False

        def off_diagonal(v: Vector) -> Vector:
            x = weights.local * v.local
            return Vector(weights.local * ((A @ Vector(x, desc)).local - diagonal.local * x), desc)

        # For a Hermitian part H and a skew part K, the quotient is (H² - K²) / (H² + K²).
        once = off_diagonal(v := Vector(hashed_random(desc, 1), desc))
        return v.dot(off_diagonal(once)).real > 0.8 * once.dot(once).real


def _is_hermitian(A: Linear, weights: object) -> bool:
    u, v = (Vector(hashed_random(A.row_desc, seed), A.row_desc) for seed in (1, 2))
    u.local[:] *= weights
    v.local[:] *= weights
    if not isinstance(A, Matrix):  # a function may take its own type alone
        u, v = (Vector(x.local.astype(A.dtype), A.row_desc) for x in (u, v))
    Au, Av = A @ u, A @ v
    tolerance = 1e-10 + 10 * float(np.finfo(A.dtype).eps)
    with np.errstate(all="ignore"):
        defect = abs(u.dot(Av) - Au.dot(v))
        Av.local[:] *= weights
        return defect <= tolerance * Av.norm()

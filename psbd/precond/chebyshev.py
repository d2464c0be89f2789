"""A polynomial in the matrix, scaled by its diagonal."""

import math
from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.fusion import LinearMap, Value, as_argument
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Preconditioner, Refresh
from psbd.precond.jacobi import inverse_diagonal
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.vector import hashed_random

_ARNOLDI_STEPS = 10
_SAFETY = 1.1  # the largest Ritz value lies a few percent below the largest eigenvalue


@dataclass(frozen=True)
class Chebyshev(Preconditioner):
    """The polynomial that best inverts inv(D) A for eigenvalues within `bounds`, which by default are estimated.

    It takes `degree` products and no reduction. It suits matrices whose eigenvalues are nearly real and of one sign.
    """

    name = "chebyshev"
    degree: int = 4
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        checks.whole_number(self.degree, "degree", least=1, most=100)
        if self.bounds is not None:
            pair = self.bounds if isinstance(self.bounds, tuple | list | np.ndarray) else ()
            bounds = tuple(checks.magnitude(bound, "each of the bounds", may_be_zero=False) for bound in pair)
            if len(bounds) != 2 or bounds[0] >= bounds[1]:
                raise InputError(f"bounds must be two numbers, the smaller first, not {self.bounds!r}")
            object.__setattr__(self, "bounds", bounds)

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            inverse = inverse_diagonal(A, self.name)
            return _Polynomial(A, inverse, int(self.degree), self.bounds or self._estimated(A, inverse))

        return refresh

    def _estimated(self, A: Blocks, inverse: Array) -> tuple[float, float]:
        """A lower bound near zero would bring the polynomial near zero inside the interval, and gain nothing."""
        ritz = _ritz_values(A, inverse)
        highest = _SAFETY * (float(abs(ritz).max(initial=0)) or 1)
        return max(float(ritz.real.min(initial=highest)) / _SAFETY, highest / (4 * (self.degree + 1) ** 2)), highest


class _Polynomial(LinearMap):
    """Chebyshev's three-term recurrence. Each term is one kernel, which overwrites the term before the last."""

    def __init__(self, A: Blocks, inverse: Array, degree: int, bounds: tuple[float, float]) -> None:
        self._A, self._inverse, self._degree, self._bounds = A, inverse, degree, bounds

    def applied_to(self, r: Value) -> Value:
        (low, high), A, r = self._bounds, self._A, self.stored(r)
        centre, radius, inverse = (high + low) / 2, (high - low) / 2, r.program.constant(self._inverse)
        z, earlier = (self.temporary(r, A.shape[0], A.dtype, number) for number in range(2))
        z[:] = as_argument(1 / centre) * inverse * r
        rho = radius / centre
        for term in range(self._degree):
            before, rho = rho, 1 / (2 * centre / radius - rho)
            weight, momentum = as_argument(2 * rho / radius) * inverse, as_argument(rho * before)
            A.record(z, earlier, -weight, z + momentum * (z - earlier if term else z) + weight * r)
            z, earlier = earlier, z
        return z

    def adjoint(self) -> LinearMap:
        return _Polynomial(Matrix(self._A).H.blocks, self._inverse.conj(), self._degree, self._bounds)


def _ritz_values(A: Blocks, inverse: Array) -> Array:
    """Return estimates of the eigenvalues of inv(D) A by Arnoldi's process, in a form that keeps a symmetry."""
    ctx, right = A.ctx, np.sqrt(abs(inverse))
    left, w = inverse / right, hashed_random(A.row_desc, 0).astype(A.dtype)
    H = np.zeros((_ARNOLDI_STEPS + 1, _ARNOLDI_STEPS), complex)
    basis: list[Array] = []
    height = size = reductions.norm(ctx, w, 2)
    with np.errstate(all="ignore"):
        while len(basis) < _ARNOLDI_STEPS and 1e-3 * size < height < math.inf:
            basis.append(w / height)
            w, j = left * A.apply(right * basis[-1]), len(basis)
            products = reductions.dots(ctx, [(v, w) for v in (*basis, w)])
            for v, product in zip(basis, products.tolist(), strict=False):
                w -= product * v
            height, size = reductions.norm(ctx, w, 2), math.sqrt(abs(products[-1]))
            H[: j + 1, j - 1] = *products[:-1], height
    if not np.isfinite(H).all():
        raise InputError("chebyshev cannot estimate its bounds, since the matrix over its diagonal overflows: use ilu")
    return np.linalg.eigvals(H[: len(basis), : len(basis)])

"""A polynomial in the matrix, scaled by its diagonal."""

import math
from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.fusion import Buffer, Chain, LinearMap, Scaling, sqrt
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Preconditioner, Refresh
from psbd.precond.jacobi import inverse_diagonal
from psbd.precond.relaxation import Relaxation, Weight, chebyshev_steps
from psbd.precond.spectrum import Lanczos
from psbd.utils import checks
from psbd.utils.dtypes import real_type
from psbd.utils.errors import InputError


@dataclass(frozen=True)
class Chebyshev(Preconditioner):
    """The polynomial that best inverts inv(D) A on an interval, where D is the diagonal. It needs no reduction.

    It suits matrices whose eigenvalues are nearly real and of one sign.

    Parameters
    ----------
    degree : int, default 4
        The number of products with A, up to 100.
    bounds : (float, float), optional
        The interval. By default ten steps of Lanczos's process estimate it.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "cg", psbd.Chebyshev(degree=3)).converged
    True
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

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            inverse, count = inverse_diagonal(A, self.name), int(self.degree) + 1
            low, high = self.bounds or self._estimated_bounds(A, inverse)
            steps = A.ctx.backend.asarray(chebyshev_steps(low, high, count))
            return Relaxation(A, [Weight(steps, k, inverse) for k in range(count)])

        return refresh

    def _estimated_bounds(self, A: Matrix, inverse: Array) -> tuple[float, float]:
        """A lower bound near zero would bring the polynomial near zero inside the interval, and gain nothing."""
        xp = A.ctx.backend.xp
        right, left = xp.empty(inverse.size, real_type(inverse.dtype)), xp.empty(inverse.size, inverse.dtype)
        A.ctx.local_routines.run(_record_sides, inverse, right, left)
        spectrum = Lanczos(Chain(Scaling(right), A, Scaling(left)), A.row_desc, A.dtype).estimate()
        if not math.isfinite(high := spectrum.radius):
            raise InputError(
                "chebyshev cannot estimate its bounds, since the matrix over its diagonal overflows: use ilu"
            )
        return max(spectrum.lowest, high / (4 * (self.degree + 1) ** 2)), high


def _record_sides(inverse: Buffer, right: Buffer, left: Buffer) -> None:
    """Divide the scaling between the two sides, which keeps a symmetry."""
    right[:] = sqrt(abs(inverse))
    left[:] = inverse / right

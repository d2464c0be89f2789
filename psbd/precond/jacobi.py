"""Division by a diagonal matrix."""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.fusion import LinearMap, Scaling
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Preconditioner, Refresh
from psbd.utils import checks
from psbd.utils.dtypes import real_type
from psbd.utils.errors import InputError


@dataclass(frozen=True)
class Jacobi(Preconditioner):
    """The inverse of the diagonal, which must hold no zero.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "cg", psbd.Jacobi()).converged
    True
    """

    name = "jacobi"

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            inverse = inverse_diagonal(A, self.name)
            return Scaling(abs(inverse) if definite else inverse)

        return refresh


@dataclass(frozen=True)
class L1Jacobi(Preconditioner):
    """The inverse of each row's sum of magnitudes, with the diagonal's sign (Baker and others, 2011).

    It takes zeros on the diagonal, and with it Richardson's iteration converges on any positive definite matrix.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "minres", psbd.L1Jacobi()).converged
    True
    """

    name = "l1-jacobi"

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            sums = A.row_sums(absolute=True).local
            with A.ctx.comm.collective_errors(), np.errstate(all="ignore"):
                diagonal, sums = A.blocks.diag.diagonal(), sums.astype(real_type(A.dtype))
                signs = 1 if definite else A.ctx.backend.xp.where(diagonal != 0, diagonal / abs(diagonal), 1)
                return Scaling(
                    _inverse(A, signs * sums, f"{self.name} cannot divide by the sum", "the matrix is singular")
                )

        return refresh


def inverse_diagonal(A: Matrix, name: str) -> Array:
    """Return the diagonal's inverse for the preconditioner of this name. Collective."""
    with A.ctx.comm.collective_errors(), np.errstate(all="ignore"):
        return _inverse(
            A, A.blocks.diag.diagonal(), f"{name} cannot divide by the diagonal entry", "use ilu or l1-jacobi"
        )


def _inverse(A: Matrix, diagonal: Array, complaint: str, advice: str) -> Array:
    inverse = 1 / diagonal
    if (row := checks.first_non_finite(inverse)) is not None:
        raise InputError(
            f"{complaint} {diagonal[row].item()} of row {A.row_desc.owned[row]}, counting from 0: {advice}"
        )
    return inverse

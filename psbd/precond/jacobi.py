"""Division by a diagonal matrix."""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.fusion import LinearMap, Scaling
from psbd.matrices.algebra.norms import row_sums
from psbd.matrices.blocks import Blocks
from psbd.precond.base import Preconditioner, Refresh
from psbd.utils import checks
from psbd.utils.dtypes import real_type
from psbd.utils.errors import InputError


@dataclass(frozen=True)
class Jacobi(Preconditioner):
    """The inverse of the diagonal, which must hold no zero."""

    name = "jacobi"
    is_light = True

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            inverse = inverse_diagonal(A, self.name)
            return Scaling(abs(inverse) if definite else inverse)

        return refresh


@dataclass(frozen=True)
class L1Jacobi(Preconditioner):
    """The inverse of each row's sum of magnitudes, with the diagonal's sign (Baker and others, 2011).

    It takes zeros on the diagonal, and with it Richardson's iteration converges on any positive definite matrix.
    """

    name = "l1-jacobi"
    is_light = True

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        def refresh() -> LinearMap:
            sums = row_sums(A, absolute=True).local
            with A.ctx.comm.collective_errors(), np.errstate(all="ignore"):
                diagonal, sums = A.diag.diagonal(), sums.astype(real_type(A.dtype))
                signs = 1 if definite else A.backend.xp.where(diagonal != 0, diagonal / abs(diagonal), 1)
                return Scaling(
                    _inverse(A, signs * sums, f"{self.name} cannot divide by the sum", "the matrix is singular")
                )

        return refresh


def inverse_diagonal(A: Blocks, name: str) -> Array:
    """Return the diagonal's inverse for the preconditioner of this name. Collective."""
    with A.ctx.comm.collective_errors(), np.errstate(all="ignore"):
        return _inverse(A, A.diag.diagonal(), f"{name} cannot divide by the diagonal entry", "use ilu or l1-jacobi")


def _inverse(A: Blocks, diagonal: Array, complaint: str, advice: str) -> Array:
    inverse = 1 / diagonal
    if (row := checks.first_non_finite(inverse)) is not None:
        raise InputError(
            f"{complaint} {diagonal[row].item()} of row {A.row_desc.owned[row]}, counting from 0: {advice}"
        )
    return inverse

"""Division by a diagonal matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.formats.elementwise import assign, is_finite
from psbd.fusion import LinearMap, Scaling
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Preconditioner, Refresh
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
        return _in_place(A, definite, partial(inverse_diagonal, A, self.name, definite))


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
        def inverse() -> Array:
            sums = A.row_sums(absolute=True).local
            with A.ctx.comm.collective_errors():
                divisors = A.blocks.diag.diagonal()
                _sign_sums(A.ctx.backend, divisors.size, 1, sums, divisors)
                complaint = f"{self.name} cannot divide by the sum"
                return _inverse(A, divisors, definite, complaint, "the matrix is singular")

        return _in_place(A, definite, inverse)


def _in_place(A: Matrix, is_real: bool, new_factors: Callable[[], Array]) -> Refresh:
    """Return the refresh of one `Scaling`, so that solvers keep their recordings."""
    factors = A.ctx.backend.xp.empty(A.row_desc.local_size, real_type(A.dtype) if is_real else A.dtype)
    scaling = Scaling(factors)

    def refresh() -> LinearMap:
        assign(factors, new_factors())
        return scaling

    return refresh


def inverse_diagonal(A: Matrix, name: str, absolute: bool = False) -> Array:
    """Return the diagonal's inverse, or its magnitudes, for the preconditioner of this name. Collective."""
    with A.ctx.comm.collective_errors():
        complaint = f"{name} cannot divide by the diagonal entry"
        return _inverse(A, A.blocks.diag.diagonal(), absolute, complaint, "use ilu or l1-jacobi")


def _inverse(A: Matrix, divisors: Array, absolute: bool, complaint: str, advice: str) -> Array:
    backend, n = A.ctx.backend, divisors.size
    inverse, from_end = backend.xp.empty(n, real_type(A.dtype) if absolute else A.dtype), backend.xp.zeros(1)
    (_invert_magnitudes if absolute else _invert)(backend, n, 1, divisors, inverse, n, from_end)
    if distance := int(backend.peek(from_end)[0]):
        row = n - distance
        raise InputError(
            f"{complaint} {divisors[row].item()} of row {A.row_desc.owned[row]}, counting from 0: {advice}"
        )
    return inverse


def _note_if_not_finite(i: int, inverse: Array, n: int, from_end: Array) -> None:
    if not is_finite(inverse[i]):
        raise_to(from_end, 0, n - i)


@RowKernel
def _invert(i: int, divisors: Array, inverse: Array, n: int, from_end: Array) -> None:
    inverse[i] = 1 / divisors[i]
    _note_if_not_finite(i, inverse, n, from_end)


@RowKernel
def _invert_magnitudes(i: int, divisors: Array, inverse: Array, n: int, from_end: Array) -> None:
    inverse[i] = 1 / abs(divisors[i])
    _note_if_not_finite(i, inverse, n, from_end)


@RowKernel
def _sign_sums(i: int, sums: Array, diagonal: Array) -> None:
    """Replace each diagonal entry by its row's sum, with its own sign."""
    size = abs(diagonal[i])
    diagonal[i] = sums[i] * (diagonal[i] / size if size > 0 else 1.0)

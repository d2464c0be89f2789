"""BiCGSTAB with polynomials of a higher degree."""

from collections.abc import Sequence
from dataclasses import dataclass

from psbd.fusion import Buffer, Variable, dot, select, squared_norm
from psbd.krylov.method import Method
from psbd.krylov.workspace import Stop, Workspace
from psbd.utils import checks

_HIGHEST_DEGREE = 8  # beyond it the powers of A are too nearly parallel to gain anything


@dataclass(frozen=True)
class BiCGSTABL(Method):
    """BiCGSTAB(l) (Sleijpen and Fokkema, 1993), preconditioned on the right, with l = `degree`.

    After every l steps of BiCG it minimises the residual over a polynomial of degree l, which copes with eigenvalues
    far from the real axis. Each step is two products, and counts as an iteration.

    Parameters
    ----------
    degree : int, default 2
        That of the polynomial that each cycle minimises the residual with, up to 8.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.BiCGSTABL(degree=4), "jacobi").converged
    True
    """

    name = "bicgstabl"
    degree: int = 2

    def __post_init__(self) -> None:
        checks.whole_number(self.degree, "degree", least=1, most=_HIGHEST_DEGREE)

    @property
    def vectors(self) -> int:
        return 2 * self.degree + 6

    def record(self, work: Workspace) -> None:
        A, M, degree = work.A, work.M, int(self.degree)
        r, u = [work.r, *work.vectors(degree)], work.vectors(degree + 1)  # entry j is (A M)^j times entry 0
        shadow, y = work.vectors(2)  # x is M y
        rho, alpha, beta = (work.scalar() for _ in range(3))

        with work.start():
            shadow[:] = r[0]
            y[:] = u[0][:] = 0
            rho[:] = squared_norm(r[0])
            beta[:] = 0

        with work.iteration():
            for j in range(degree):
                for i in range(j + 1):
                    u[i][:] = r[i] - beta * u[i]
                u[j + 1][:] = A @ M.once(u[j])
                sigma = dot(shadow, u[j + 1])
                work.stop_if((abs(sigma) <= 0) | (abs(rho) <= 0), Stop.BREAKDOWN)
                alpha[:] = rho / sigma

                y += alpha * u[0]
                for i in range(j + 1):
                    r[i] -= alpha * u[i + 1]
                norms = work.norms(r[0]) if j + 1 < degree else None
                r[j + 1][:] = A @ M.once(r[j])
                if norms is not None:
                    next_rho = dot(shadow, r[j + 1])
                    work.judge(norms)
                    beta[:] = alpha * (next_rho / rho)
                    rho[:] = next_rho

            gamma = _minimising(work, r)
            for j in range(degree):
                y += gamma[j] * r[j]
            for j in range(degree):
                u[0] -= gamma[j] * u[j + 1]
                r[0] -= gamma[j] * r[j + 1]
            norms, next_rho = work.norms(r[0]), dot(shadow, r[0])
            work.judge(norms)
            work.stop_if(abs(gamma[-1]) <= 0, Stop.BREAKDOWN)
            beta[:] = -(alpha / gamma[-1]) * (next_rho / rho)
            rho[:] = next_rho

        with work.finish():
            work.x[:] = M.once(y)


def _minimising(work: Workspace, r: Sequence[Buffer]) -> list[Variable]:
    """Return the coefficients of r[1:] that come nearest to r[0]. A vector that depends on earlier ones gets zero."""
    size, let = len(r) - 1, work.program.let
    sums = {(i, j): dot(r[i + 1], r[(j + 1) % len(r)]) for i in range(size) for j in range(i, size + 1)}
    G = {place: let(total) for place, total in sums.items()}  # the normal equations, with the right side last
    inverses = []
    for k in range(size):
        pivot = G[k, k].real
        inverses.append(let(select(pivot > 4 * work.epsilon * sums[k, k].real, 1 / pivot, 0.0)))
        for i in range(k + 1, size):
            for j in range(i, size + 1):
                G[i, j] -= G[k, i].conj() * inverses[k] * G[k, j]
    gamma = [G[k, size] for k in range(size)]
    for k in reversed(range(size)):
        gamma[k][:] = gamma[k] * inverses[k]
        for i in range(k):
            gamma[i] -= G[i, k] * gamma[k]
    return gamma

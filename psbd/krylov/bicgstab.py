"""The stabilised biconjugate gradient method."""

from dataclasses import dataclass

from psbd.fusion import dot, select, squared_norm
from psbd.krylov.method import Method
from psbd.krylov.workspace import Stop, Workspace


@dataclass(frozen=True)
class BiCGSTAB(Method):
    """BiCGSTAB (van der Vorst, 1992), preconditioned on the right, for any nonsingular matrix.

    An iteration is two products, five kernels and three reductions.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.BiCGSTAB(), "ilu").converged
    True
    """

    name = "bicgstab"

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        shadow, p, v, t = work.vectors(4)
        rho, alpha, beta, omega = (work.scalar() for _ in range(4))

        with work.start():
            shadow[:] = r
            p[:] = 0
            v[:] = 0
            rho[:] = squared_norm(r)
            beta[:] = 0
            omega[:] = 0

        with work.iteration():
            p[:] = r + beta * (p - omega * v)
            y = M @ p
            v[:] = A @ y
            sigma = dot(shadow, v)
            work.stop_if(abs(sigma) <= 0, Stop.BREAKDOWN)
            alpha[:] = rho / sigma

            r -= alpha * v
            z = M @ r
            t = A.briefly(z, t)
            along, length = dot(t, r), squared_norm(t)
            omega[:] = select(length > 0, along / length, 0)  # t is zero if the half step was exact

            x += alpha * y + omega * z
            r -= omega * t
            norms, next_rho = work.norms(r), dot(shadow, r)
            work.judge(norms)
            work.stop_if((abs(omega) <= 0) | (abs(next_rho) <= work.epsilon**2 * norms.scaled), Stop.BREAKDOWN)
            beta[:] = (next_rho / rho) * (alpha / omega)
            rho[:] = next_rho

"""Biconjugate gradients, and the method that squares their polynomial."""

from dataclasses import dataclass

from psbd.fusion import dot, squared_norm
from psbd.krylov.method import Method
from psbd.krylov.workspace import Stop, Workspace


@dataclass(frozen=True)
class BiCG(Method):
    """Biconjugate gradients (Fletcher, 1976), for any nonsingular matrix. It stores the adjoints of A and of M.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.BiCG(), "ilu").converged
    True
    """

    name = "bicg"
    needs_adjoints = True

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q, shadow_r, shadow_p, shadow_q = work.vectors(5)
        rho, alpha, beta = (work.scalar() for _ in range(3))

        with work.start():
            shadow_r[:] = r
            p[:] = shadow_p[:] = 0
            rho[:] = dot(shadow_r, M @ r)
            beta[:] = 0

        with work.iteration():
            shadow_p[:] = work.MH.once(shadow_r) + beta.conj() * shadow_p
            p[:] = M @ r + beta * p
            shadow_q[:] = work.AH @ shadow_p
            q[:] = A @ p
            sigma = dot(shadow_p, q)
            work.stop_if((abs(sigma) <= 0) | (abs(rho) <= 0), Stop.BREAKDOWN)
            alpha[:] = rho / sigma

            x += alpha * p
            r -= alpha * q
            shadow_r -= alpha.conj() * shadow_q
            norms, next_rho = work.norms(r), dot(shadow_r, M @ r)
            work.judge(norms)
            beta[:] = next_rho / rho
            rho[:] = next_rho


@dataclass(frozen=True)
class CGS(Method):
    """Conjugate gradients squared (Sonneveld, 1989), preconditioned on the right, for any nonsingular matrix.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.CGS(), "ilu").converged
    True
    """

    name = "cgs"

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        shadow, p, q, u, v, z = work.vectors(6)
        rho, alpha, beta = (work.scalar() for _ in range(3))

        with work.start():
            shadow[:] = r
            p[:] = q[:] = 0
            rho[:] = squared_norm(r)
            beta[:] = 0

        with work.iteration():
            u[:] = r + beta * q
            p[:] = u + beta * (q + beta * p)
            v[:] = A @ M.once(p)
            sigma = dot(shadow, v)
            work.stop_if(abs(sigma) <= 0, Stop.BREAKDOWN)
            alpha[:] = rho / sigma

            q[:] = u - alpha * v
            z[:] = M.once(u + q)
            v[:] = A @ z
            x += alpha * z
            r -= alpha * v
            norms, next_rho = work.norms(r), dot(shadow, r)
            work.judge(norms)
            work.stop_if(abs(next_rho) <= work.epsilon**2 * norms.scaled, Stop.BREAKDOWN)
            beta[:] = next_rho / rho
            rho[:] = next_rho

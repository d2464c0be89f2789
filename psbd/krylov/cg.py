"""Conjugate gradients."""

from dataclasses import dataclass

from psbd.fusion import dot, norm
from psbd.krylov.method import Method, Stop, Workspace


@dataclass(frozen=True)
class CG(Method):
    """Conjugate gradients (Hestenes and Stiefel, 1952), for a Hermitian definite matrix and preconditioner.

    An iteration is three kernels and two reductions. Beside the product it moves 8 vectors, or 10 with Jacobi:
    x is updated together with p, so that p is read once for both.
    """

    name = "cg"

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q = work.vectors(2)
        rho, alpha, beta = work.real(), work.real(), work.real()

        with work.start():
            p[:] = M @ r
            rho[:] = dot(r, p).real
            alpha[:] = 0

        with work.iteration():
            q[:] = A @ p
            curvature = dot(p, q).real
            # Both may be negative throughout. A change of sign, or a zero, shows that A or M is not definite.
            work.stop_if((abs(curvature) <= 0) | (abs(rho) <= 0) | (alpha * (rho / curvature) < 0), Stop.INDEFINITE)
            alpha[:] = rho / curvature

            r -= alpha * q
            z = M @ r
            residual_norm, next_rho = norm(r), dot(r, z).real
            beta[:] = next_rho / rho
            rho[:] = next_rho

            x += alpha * p
            p[:] = z + beta * p
            work.judge(residual_norm)
            work.stop_if(beta < 0, Stop.INDEFINITE)

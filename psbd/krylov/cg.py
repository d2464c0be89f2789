"""Conjugate gradients."""

from dataclasses import dataclass

from psbd.fusion import dot, norm, select
from psbd.krylov.method import Method, Stop, Workspace


@dataclass(frozen=True)
class CG(Method):
    """Conjugate gradients (Hestenes and Stiefel, 1952), for a Hermitian definite matrix and preconditioner.

    An iteration is three kernels and two reductions. Beside the product it moves 8 vectors, or 10 with Jacobi:
    each step of x is taken when p is next updated, so that p is read once for both.
    """

    name = "cg"

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q = work.vectors(2)
        rho, alpha, beta = work.real(), work.real(), work.real()

        with work.start():
            p[:] = 0
            rho[:] = dot(r, M @ r).real
            alpha[:] = beta[:] = 0

        with work.iteration():
            x += alpha * p
            p[:] = M @ r + beta * p

            q[:] = A @ p
            curvature = dot(p, q).real
            # rho and the curvature may be negative. A change of sign shows that M or A is not definite.
            is_definite = (abs(curvature) > 0.0) & (alpha * (rho / curvature) >= 0.0) & (beta >= 0.0)
            alpha[:] = select(is_definite, rho / curvature, 0.0)
            work.stop_if(abs(alpha) <= 0.0, Stop.INDEFINITE)

            r -= alpha * q
            residual_norm, next_rho = norm(r), dot(r, M @ r).real
            beta[:] = next_rho / rho
            rho[:] = next_rho
            work.judge(residual_norm)

        with work.finish():
            x += alpha * p

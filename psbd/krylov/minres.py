"""The minimal residual method for Hermitian matrices."""

from dataclasses import dataclass

from psbd.fusion import dot, hypot, select, sqrt
from psbd.krylov.method import Method
from psbd.krylov.workspace import Stop, Workspace


@dataclass(frozen=True)
class MINRES(Method):
    """MINRES (Paige and Saunders, 1975), for a Hermitian matrix, definite or not, and a definite preconditioner.

    It minimises the residual in the preconditioner's norm. The residual itself is updated too, to judge its 2-norm.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.MINRES(), "l1-jacobi").converged
    True
    """

    name = "minres"
    needs_definite = True

    def record(self, work: Workspace) -> None:
        A, M, x, r, let = work.A, work.M, work.x, work.r, work.program.let
        u, earlier_u, v, t, w, earlier_w = work.vectors(6)  # u are Lanczos vectors, and w directions
        sign, beta, ratio, cosine, sine, phi, above, far_above = (work.real() for _ in range(8))

        with work.start():
            u[:] = r
            earlier_u[:] = w[:] = earlier_w[:] = 0
            size = dot(u, M @ u).real
            sign[:] = select(size < 0.0, -1.0, 1.0)  # of the preconditioner
            beta[:] = phi[:] = sqrt(abs(size))
            ratio[:] = sine[:] = above[:] = far_above[:] = 0
            cosine[:] = -1
            work.stop_if(beta <= 0.0, Stop.INDEFINITE)

        with work.iteration():
            v[:] = (M @ u) * (sign / beta)
            t[:] = A @ v
            t -= ratio * earlier_u
            alpha = let(dot(v, t).real)
            earlier_u[:] = u
            u[:] = t - (alpha / beta) * u
            squared = let(sign * dot(u, M @ u).real)
            work.stop_if(squared < 0.0, Stop.INDEFINITE)
            ratio[:] = sqrt(abs(squared)) / beta
            beta[:] = sqrt(abs(squared))

            # The new column of the tridiagonal matrix goes through the earlier rotations, and gives the next one.
            epsilon, delta = let(far_above), let(cosine * above + sine * alpha)
            pivot = let(sine * above - cosine * alpha)
            far_above[:], above[:] = sine * beta, -cosine * beta
            gamma = let(hypot(pivot, beta))
            work.stop_if(gamma <= work.epsilon * hypot(delta, epsilon), Stop.BREAKDOWN)
            cosine[:], sine[:] = pivot / gamma, beta / gamma
            step = let(cosine * phi)
            phi[:] = sine * phi

            t[:] = (v - epsilon * earlier_w - delta * w) * (1 / gamma)
            earlier_w[:] = w
            w[:] = t
            x += step * w
            r[:] = (sine * sine) * r - (step / gamma) * u
            work.judge(work.norms(r))

"""Conjugate gradients (Hestenes and Stiefel, 1952) and two variants, for Hermitian definite matrices."""

from dataclasses import dataclass

from psbd.fusion import dot, select
from psbd.krylov.method import Method
from psbd.krylov.workspace import Stop, Workspace


@dataclass(frozen=True)
class CG(Method):
    """Conjugate gradients.

    An iteration is three kernels and two reductions. Beside the product it moves 8 vectors, or 10 with Jacobi:
    each step of x is taken when p is next updated, so that p is read once for both. A multigrid cycle is applied only
    once the residual has been judged, which takes a third reduction and saves the last cycle.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.CG(), "jacobi").converged
    True
    """

    name = "cg"
    needs_definite = True

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q = work.vectors(2)
        rho, alpha, beta, pending = (work.real() for _ in range(4))

        with work.start():
            p[:] = 0
            rho[:] = 0 if M.is_costly else dot(r, M @ r).real
            alpha[:] = beta[:] = pending[:] = 0

        with work.iteration():
            z = M.once(r) if M.is_costly else M @ r
            if M.is_costly:
                next_rho = dot(r, z).real
                beta[:] = select(work.iterations > 0, next_rho / rho, 0.0)
                rho[:] = next_rho
            x += pending * p
            p[:] = z + beta * p

            q = A.briefly(p, q)
            curvature = dot(p, q).real
            # rho and the curvature may be negative. A change of sign shows that M or A is not definite.
            is_definite = (abs(curvature) > 0.0) & (alpha * (rho / curvature) >= 0.0) & (beta >= 0.0)
            alpha[:] = select(is_definite, rho / curvature, 0.0)
            pending[:] = alpha
            work.stop_if(abs(alpha) <= 0.0, Stop.INDEFINITE)

            r -= alpha * q
            norms = work.norms(r)
            if not M.is_costly:  # the next rho shares the norm's pass and its reduction
                next_rho = dot(r, M @ r).real
                beta[:] = next_rho / rho
                rho[:] = next_rho
            work.judge(norms)

        with work.finish():
            x += pending * p
            pending[:] = 0


@dataclass(frozen=True)
class CG1(Method):
    """CG with one reduction an iteration (Chronopoulos and Gear, 1989). It moves two more vectors than CG.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.CG1(), "jacobi").converged
    True
    """

    name = "cg1"
    needs_definite = True

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q, w = work.vectors(3)
        rho, alpha, beta = (work.real() for _ in range(3))

        with work.start():
            p[:] = q[:] = 0
            z = M.stored(r)
            w[:] = A @ z
            first_rho, curvature = dot(r, z).real, dot(z, w).real
            rho[:], alpha[:], beta[:] = first_rho, first_rho / curvature, 0
            work.stop_if((abs(rho) <= 0.0) | (abs(curvature) <= 0.0), Stop.INDEFINITE)

        with work.iteration():
            p[:] = z + beta * p
            q[:] = w + beta * q
            x += alpha * p
            r -= alpha * q
            w[:] = A @ M.stored(r)
            norms, next_rho, delta = work.norms(r), dot(r, z).real, dot(z, w).real
            work.judge(norms)

            # The next curvature is a difference, so rounding alone can bring it slightly to the wrong side of zero.
            beta[:] = next_rho / rho
            ratio = work.program.let(alpha * delta / next_rho - beta)  # alpha over the next alpha
            work.stop_if((beta <= 0.0) | (ratio < -(work.epsilon**0.5) * beta), Stop.INDEFINITE)
            work.stop_if(ratio <= 0.0, Stop.BREAKDOWN)
            alpha[:] = alpha / ratio
            rho[:] = next_rho


@dataclass(frozen=True)
class FCG(Method):
    """Flexible CG (Notay, 2000), for a preconditioner that varies. Each direction is conjugate to the one before.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.FCG(), psbd.Solver(A, "cg", "jacobi", maxiter=3)).converged
    True
    """

    name = "fcg"
    needs_definite = True

    def record(self, work: Workspace) -> None:
        A, M, x, r = work.A, work.M, work.x, work.r
        p, q = work.vectors(2)
        alpha, beta, curvature = work.scalar(), work.scalar(), work.real()

        with work.start():
            p[:] = M @ r
            beta[:] = curvature[:] = 0

        with work.iteration():
            p[:] = M @ r - beta * p
            q[:] = A @ p
            along, next_curvature = dot(p, r), dot(p, q).real
            is_definite = select(next_curvature > 0.0, curvature, -curvature) >= 0.0
            work.stop_if(~is_definite | (abs(next_curvature) <= 0.0), Stop.INDEFINITE)
            curvature[:] = next_curvature
            alpha[:] = along / curvature

            x += alpha * p
            r -= alpha * q
            norms, coupling = work.norms(r), dot(q, M @ r)
            beta[:] = coupling / curvature
            work.judge(norms)

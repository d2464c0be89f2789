"""The restarted methods that minimise the residual of any nonsingular matrix. All are preconditioned on the right."""

from dataclasses import dataclass
from typing import ClassVar

from psbd.fusion import Basis, Buffer, Value, dot, hypot, norm
from psbd.krylov.method import Method
from psbd.krylov.subspace import OrthonormalBasis, TriangularSystem
from psbd.krylov.workspace import ResidualNorms, Stop, Workspace
from psbd.utils import checks


@dataclass(frozen=True)
class Restarted(Method):
    """A method that goes on from the true residual every `restart` iterations."""

    is_flexible: ClassVar[bool] = False  # whether it keeps the preconditioned vectors, in a second basis
    restart: int = 30

    def __post_init__(self) -> None:
        checks.whole_number(self.restart, "restart", least=1)

    @property
    def vectors(self) -> int:
        return self.restart * (1 + self.is_flexible) + 5

    def length(self, work: Workspace) -> int:
        return max(1, min(int(self.restart), work.size))


@dataclass(frozen=True)
class GMRES(Restarted):
    """GMRES (Saad and Schultz, 1986).

    A vector is multiplied before it is normalised, and joins the basis in the product's kernel, which saves a pass.

    Parameters
    ----------
    restart : int, default 30
        The iterations of a cycle. Each keeps a vector.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.GMRES(restart=50), "ilu").converged
    True
    """

    name = "gmres"

    def record(self, work: Workspace) -> None:
        A, M, w, length = work.A, work.M, work.r, self.length(work)
        (t,), height = work.vectors(1), work.real()
        V, least_squares = OrthonormalBasis(work, length), _LeastSquares(work, length)
        Z = Basis(work.program, w, length) if self.is_flexible else None
        j = least_squares.columns

        with work.start():
            z = M.stored(w)
            height[:] = norm(w)
            j[:], least_squares.g[0] = 0, height

        with work.iteration():
            t = A.briefly(z, t)
            V.vectors[j] = w * (1 / height)
            if Z:
                Z[j] = z * (1 / height)
            size, rest = V.remove_from(t, j + 1, w)
            M.stored(w)
            least_squares.add_column(V.coefficients, size * rest, size, 1 / height)
            height[:] = rest
            work.stop_if(least_squares.is_full, Stop.RESTART)

        with work.finish():
            y = least_squares.solution()
            work.x[:] = (Z or V.vectors).combine(y, j)
            if not Z:
                work.x[:] = M.once(work.x)


@dataclass(frozen=True)
class FGMRES(GMRES):
    """Flexible GMRES (Saad, 1993), for a preconditioner that varies.

    Parameters
    ----------
    restart : int, default 30
        The iterations of a cycle. Each keeps two vectors.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.FGMRES(restart=20), psbd.Solver(A, "gmres", "jacobi", maxiter=4)).converged
    True
    """

    name = "fgmres"
    is_flexible = True


@dataclass(frozen=True)
class GCR(Restarted):
    """Generalised conjugate residuals (Eisenstat, Elman and Schultz, 1983), also for a preconditioner that varies.

    Only the products are orthogonalised. Their directions are kept as they come, and combined at a restart.

    Parameters
    ----------
    restart : int, default 30
        The iterations of a cycle. Each keeps two vectors.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.GCR(restart=20), "ilu").converged
    True
    """

    name = "gcr"
    is_flexible = True

    def record(self, work: Workspace) -> None:
        A, M, r, program, length = work.A, work.M, work.r, work.program, self.length(work)
        t, w = work.vectors(2)
        V, Z, triangle = OrthonormalBasis(work, length), Basis(program, r, length), TriangularSystem(work, length)
        j = triangle.columns

        with work.start():
            j[:] = 0

        with work.iteration():
            z = M.stored(r)
            t[:] = A @ z
            Z[j] = z
            size, rest = V.remove_from(t, j, w)
            along = dot(w, r)
            work.stop_if(rest <= work.epsilon, Stop.BREAKDOWN)
            for i in program.range(j):
                triangle[i] = V.coefficients[i]
            triangle[j], triangle.g[j] = size * rest, along / rest

            V.vectors[j] = w * (1 / rest)
            r -= (along / rest / rest) * w
            work.judge(work.norms(r))
            j += 1
            work.stop_if(triangle.is_full, Stop.RESTART)

        with work.finish():
            work.x[:] = Z.combine(triangle.solution(), j)


class _LeastSquares(TriangularSystem):
    """min |g - H y| for a Hessenberg matrix H that grows by columns, kept triangular by Givens rotations."""

    def __init__(self, work: Workspace, length: int) -> None:
        super().__init__(work, length)
        self._cosines, self._sines = work.table(length), work.table(length)

    def add_column(self, h: Buffer, below: Value, size: Value, factor: Value) -> None:
        """Append `factor` times h with `below` under it, whose norm is `size`, and judge the residual that is left."""
        work, program, j = self._work, self._work.program, self.columns
        g, cosines, sines = self.g, self._cosines, self._sines
        pivot = program.let(h[0])
        for i in program.range(j):
            self[i] = (cosines[i].conj() * pivot + sines[i] * h[i + 1]) * factor
            pivot[:] = cosines[i] * h[i + 1] - sines[i] * pivot
        diagonal = program.let(hypot(abs(pivot), below))
        is_singular = diagonal <= work.epsilon * size
        work.stop_if(is_singular, Stop.BREAKDOWN)
        with program.when(~is_singular):
            self[j] = diagonal * factor
            cosines[j] = pivot / diagonal
            sines[j] = below / diagonal
            g[j + 1] = -sines[j] * g[j]
            g[j] = cosines[j].conj() * g[j]
            j += 1
            work.judge(ResidualNorms(abs(g[j])))

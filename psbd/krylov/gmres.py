"""The restarted generalised minimal residual method."""

from dataclasses import dataclass

from psbd import checks
from psbd.fusion import Basis, Buffer, Value, as_argument, hypot, norm, select
from psbd.krylov.method import Method, Stop, Workspace


@dataclass(frozen=True)
class GMRES(Method):
    """GMRES (Saad and Schultz, 1986), preconditioned on the right, for any nonsingular matrix.

    It restarts from the true residual every `restart` iterations, and holds that many vectors.

    The orthogonalisation is modified Gram-Schmidt in block form. Its coefficients h solve (I + L) h = V* w, where L
    is the strictly lower triangle of V* V. So an iteration reads the basis twice and has two reductions, whatever
    its number.
    """

    name = "gmres"
    restart: int = 30

    def __post_init__(self) -> None:
        checks.whole_number(self.restart, "restart", least=1)

    def record(self, work: Workspace) -> None:
        A, M, x, w, program = work.A, work.M, work.x, work.r, work.program
        length = max(1, min(int(self.restart), work.size))
        V, m = Basis(program, w, length), as_argument(length)
        h, L = work.table(length), work.table(length**2)
        least_squares = _LeastSquares(work, length)
        j, height, total = least_squares.columns, work.real(), work.scalar()

        with work.start():
            height[:] = norm(w)
            least_squares.start(height)

        with work.iteration():
            v = w * (1 / height)
            V[j] = v
            w[:] = A @ (M @ v)

            projections = V.project(w, j + 1)
            for i in program.range(j + 1):
                L[j * m + i] = projections.of_last(i).conj()
            for i in program.range(j + 1):
                total[:] = projections.of_vector(i)
                for k in program.range(i):
                    total -= L[i * m + k] * h[k]
                h[i] = total

            w -= V.combine(h, j + 1)
            height[:] = norm(w)
            least_squares.add_column(h, height)
            work.stop_if(j >= m, Stop.RESTART)

        with work.finish():
            least_squares.solve(h)
            x[:] = M @ V.combine(h, j)


class _LeastSquares:
    """min |beta e1 - H y| for a Hessenberg matrix H that grows by columns, kept triangular by Givens rotations."""

    def __init__(self, work: Workspace, m: int) -> None:
        self._work, self._m = work, as_argument(m)
        self._R, self._g = work.table(m * m), work.table(m + 1)
        self._cosines, self._sines = work.table(m), work.table(m)
        self.columns = work.counter()

    def start(self, beta: Value) -> None:
        self.columns[:] = 0
        self._g[0] = beta

    def add_column(self, h: Buffer, below: Value) -> None:
        """Append the column h with `below` under it, and judge the residual that is left."""
        work, program, m, j = self._work, self._work.program, self._m, self.columns
        R, g, cosines, sines = self._R, self._g, self._cosines, self._sines
        pivot, largest = program.let(h[0]), program.let(below)
        for i in program.range(j):
            R[j * m + i] = cosines[i].conj() * pivot + sines[i] * h[i + 1]
            pivot[:] = cosines[i] * h[i + 1] - sines[i] * pivot
            largest[:] = select(abs(R[j * m + i]) > largest, abs(R[j * m + i]), largest)
        diagonal = program.let(hypot(abs(pivot), below))
        is_singular = diagonal <= work.epsilon * largest
        work.stop_if(is_singular, Stop.BREAKDOWN)
        with program.when(~is_singular):
            R[j * m + j] = diagonal
            cosines[j] = pivot / diagonal
            sines[j] = below / diagonal
            g[j + 1] = -sines[j] * g[j]
            g[j] = cosines[j].conj() * g[j]
            j += 1
            work.judge(abs(g[j]))

    def solve(self, y: Buffer) -> None:
        program, m, j = self._work.program, self._m, self.columns
        total = self._work.scalar()
        for done in program.range(j):
            i = j - 1 - done
            total[:] = self._g[i]
            for k in program.range(done):
                total -= self._R[(i + 1 + k) * m + i] * y[i + 1 + k]
            y[i] = total / self._R[i * m + i].real

"""What the methods with a growing basis share: its orthogonalisation, and a triangular matrix of coefficients."""

from psbd.fusion import Basis, Buffer, Value, Variable, as_argument, norm, select, sqrt
from psbd.krylov.workspace import Workspace


class OrthonormalBasis:
    """Up to `length` vectors, and modified Gram-Schmidt in block form.

    The coefficients h solve (I + L) h = V* w, where L is the strictly lower triangle of V* V (Świrydowicz and others,
    2021). That is as accurate as taking the vectors one by one, but reads the basis twice and has two reductions,
    whatever its length.
    """

    def __init__(self, work: Workspace, length: int) -> None:
        self._work, self._length = work, as_argument(length)
        self.vectors = Basis(work.program, work.r, length)
        self.coefficients, self._L = work.table(length), work.table(length**2)

    def remove_from(self, w: Buffer, count: Value, rest: Buffer) -> tuple[Variable, Value]:
        """Write to `rest` what the first `count` vectors leave of w, over w's norm. Return the norms of w and `rest`.

        It must be called for each count in turn.
        """
        program, m, h, L = self._work.program, self._length, self.coefficients, self._L
        projections, total = self.vectors.project(w, count), self._work.scalar()
        for i in program.range(count):
            L[(count - 1) * m + i] = projections.of_last(i).conj()
        for i in program.range(count):
            total[:] = projections.of_vector(i)
            for k in program.range(i):
                total -= L[i * m + k] * h[k]
            h[i] = total
        size = program.let(sqrt(projections.squared_norm))
        rest[:] = (w - self.vectors.combine(h, count)) * select(size > 0.0, 1 / size, 0.0)
        return size, norm(rest)


class TriangularSystem:
    """An upper triangular system R y = g that grows by columns, with a real diagonal."""

    def __init__(self, work: Workspace, length: int) -> None:
        self._work, self._length = work, as_argument(length)
        self._R, self.g = work.table(length**2), work.table(length + 1)
        self.columns = work.counter()

    def __setitem__(self, row: Value, entry: Value) -> None:
        """Set an entry of the next column."""
        self._R[self.columns * self._length + row] = entry

    @property
    def is_full(self) -> Value:
        return self.columns >= self._length

    def solution(self) -> Buffer:
        program, m, j, R = self._work.program, self._length, self.columns, self._R
        total, y = self._work.scalar(), self._work.table(self.g.cell.length)
        for done in program.range(j):
            i = j - 1 - done
            total[:] = self.g[i]
            for k in program.range(done):
                total -= R[(i + 1 + k) * m + i] * y[i + 1 + k]
            y[i] = total / R[i * m + i].real
        return y

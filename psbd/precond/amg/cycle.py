"""The multigrid cycle, recorded into a solver's program."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.fusion import Buffer, LinearMap, Value, as_argument, as_value
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.precond.amg.report import Hierarchy, LevelSummary
from psbd.precond.amg.settings import Settings


class Level(NamedTuple):
    """`A` is the level's matrix times `left` and `right`, which gives it a unit diagonal. P and R belong to `A`."""

    A: Blocks
    left: Array
    right: Array
    steps: Array  # of the smoother: a number for each, or for l1-Jacobi one vector for all
    P: Blocks | None = None
    R: Blocks | None = None
    inverse: Blocks | None = None


class Cycle(LinearMap):
    """Each smoothing step, residual and transfer is one kernel, with the vector work around it.

    So with two steps a level takes four products with A, and one each with R and P.
    """

    def __init__(self, levels: Sequence[Level], settings: Settings) -> None:
        """Collective."""
        self.levels, self._settings = levels, settings
        summaries = [LevelSummary.of(level.A, "direct" if level.inverse else settings.smoother) for level in levels]
        self.hierarchy = Hierarchy.of(summaries, settings.cycle, levels[0].A.dtype.name)

    def applied_to(self, r: Value) -> Value:
        top = self.levels[0]
        left, right = (r.program.constant(side).with_precision_of(r.dtype) for side in (top.left, top.right))
        b = self._vector(r.with_precision_of(top.A.dtype), 0, "b")
        b[:] = left * r
        return (right * self._solve(0, b)).astype(np.promote_types(r.dtype, top.A.dtype))

    def adjoint(self) -> LinearMap:
        def adjoint(level: Level) -> Level:
            A, inverse = (M and Matrix(M).H.blocks for M in (level.A, level.inverse))
            assert A
            return level._replace(A=A, inverse=inverse, left=level.right.conj(), right=level.left.conj())

        return Cycle(list(map(adjoint, self.levels)), self._settings)

    def _solve(self, depth: int, b: Buffer) -> Buffer:
        (A, _, _, steps, P, R, inverse), settings, constant = self.levels[depth], self._settings, b.program.constant
        x, spare = (self._vector(b, depth, name) for name in ("x", "spare"))
        if inverse:
            inverse.record(b, x)
            return x

        def weight(k: int) -> Value:
            return constant(steps)[as_argument(k)] if settings.smoother == "chebyshev" else constant(steps)

        def smooth(order: Sequence[int]) -> None:
            nonlocal x, spare
            for k in order:
                A.record(x, spare, -weight(k), x + weight(k) * b)
                x, spare = spare, x

        def correct() -> None:
            assert P
            assert R
            below, coarse_b = self.levels[depth + 1], self._vector(b, depth + 1, "b")
            R.record(spare, coarse_b, constant(below.left))
            coarse_b[:] = constant(below.right) * self._solve(depth + 1, coarse_b)
            P.record(coarse_b, x, None, x)

        order = range(int(settings.degree))
        x[:] = weight(0) * b
        for visit in range(2 if settings.cycle == "W" and depth else 1):
            smooth(order if visit else order[1:])
            if P:
                A.record(x, spare, as_value(-1.0), b)
                b.program.shared((id(self), x.cell), correct)
            smooth(order[::-1])
        return x

    def _vector(self, like: Value, depth: int, name: str) -> Buffer:
        A = self.levels[depth].A
        return like.program.temporary((id(self), depth, name), A.shape[0], np.promote_types(A.dtype, like.dtype))

"""The eigenvalues of a hierarchy's levels, which smoothers and smoothed prolongators need."""

import math
from collections.abc import Callable

from psbd.matrices.blocks import Blocks
from psbd.precond.spectrum import Lanczos, Spectrum

FEW_ROWS = 500_000  # of a rank, whose estimate takes little memory, and on a GPU longer to record than to run
_SAME = 0.05  # the change in a bound, within which it is taken to be as tight as before


class LevelSpectra:
    """Estimates each level's `Spectrum`, and keeps what makes that quicker for new values."""

    def __init__(self, definite: bool) -> None:
        self._definite = definite
        self._lanczos: dict[int, Lanczos] = {}
        self._tight: dict[int, float] = {}  # the levels' bounds that were as good as an estimate

    def begin(self, A: Blocks, depth: int, bound: float) -> Callable[[], Spectrum]:
        """Launch an estimate, and return the function that waits for it. Both are collective."""
        if self._definite and math.isclose(bound, self._tight.get(depth, 0.0), rel_tol=_SAME):
            return lambda: Spectrum(bound)
        lanczos = self._lanczos.pop(depth, None)
        if lanczos is None or lanczos.A is not A:
            lanczos = Lanczos(A, A.row_desc, A.dtype)
        if A.shape[0] <= FEW_ROWS:
            self._lanczos[depth] = lanczos
        wait = lanczos.begin(bound, may_be_tight=depth == 0)

        def end() -> Spectrum:
            spectrum = wait()
            self._tight[depth] = bound if spectrum.radius == bound else 0.0
            return spectrum

        return end

    def release(self, depth: int) -> None:
        """Let go of a level's matrix. Not collective."""
        self._lanczos.pop(depth, None)

    def forget(self, depth: int) -> None:
        """Drop what is known from this level down. New levels may lie on other ranks, and all must estimate alike."""
        self._lanczos = {level: kept for level, kept in self._lanczos.items() if level < depth}
        self._tight = {level: bound for level, bound in self._tight.items() if level < depth}

"""What a solver knows of its operator's present values, and of those of the adjoint. All is collective."""

from psbd.matrices.analysis import Analysis
from psbd.matrices.matrix import Matrix
from psbd.matrices.nullspace_search import SolveSingular
from psbd.matrices.operators import Operator
from psbd.solvers.guesses import Guesses
from psbd.solvers.transposes import Swapped
from psbd.utils import log
from psbd.utils.dtypes import DType


class Analyses:
    """Keeps an `Analysis` and the `Guesses` for each scalar type, and for each of the operator and its adjoint.

    `solve_singular` computes left null vectors. Without it they stay unknown.
    """

    def __init__(self, A: Operator, solve_singular: SolveSingular | None, remember: int) -> None:
        self._A, self.solve_singular, self.remember = A, solve_singular, remember
        self._analyses: dict[tuple[DType, bool], tuple[Operator, Analysis]] = {}  # by type, and whether A is meant
        self._guesses: dict[tuple[DType, bool], Guesses] = {}  # likewise

    def of(self, A: Operator, dtype: DType) -> Analysis:
        """Return that of the solver's operator, or of its adjoint."""
        key = dtype, A is self._A
        if A is not self._A:
            self._declare_nullspace_for(A, dtype)
        analysed, analysis = self._analyses.pop(key, (None, None))
        if analysis is None or analysed is not A or not analysis.is_current:
            analysed = analysis = None  # which frees their memory first
            analysis = Analysis(A, dtype)
            if not analysis.is_well_scaled:
                log.tell("the rows differ much in size")
            if analysis.nullspaces.known.right:
                log.tell("the matrix is singular, and its null space is known")
        self._analyses[key] = A, analysis
        return analysis

    def guesses(self, A: Operator, dtype: DType, analysis: Analysis) -> Guesses | None:
        """Return the earlier solutions, if any are to be remembered. `analysis` is what `of` has returned."""
        if not self.remember:
            return None
        if (key := (dtype, A is self._A)) not in self._guesses:
            self._guesses[key] = Guesses(A, dtype, self.remember)
        self._guesses[key].follow(A, analysis)
        return self._guesses[key]

    def _declare_nullspace_for(self, adjoint: Operator, dtype: DType) -> None:
        if not (isinstance(self._A, Matrix) and isinstance(adjoint, Matrix)):
            return
        declared, passed_on = self._A.declared_nullspace, adjoint.declared_nullspace
        if declared is None:
            adjoint.declared_nullspace = None
        elif not (isinstance(passed_on, Swapped) and passed_on.original is declared):
            analysis = self.of(self._A, dtype)
            if self.solve_singular:
                analysis.nullspaces.find_left(self.solve_singular)
            adjoint.declared_nullspace = Swapped(declared, analysis.nullspaces.known)


def criterion_for(name: str | None, analysis: Analysis) -> str:
    """Return a criterion's name, or what `auto` stands for."""
    if name is None or name == "auto":
        return "rhs" if analysis.is_well_scaled else "scaled"
    return name

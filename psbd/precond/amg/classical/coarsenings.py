"""Classical multigrid for diffusion, and approximate ideal restriction for transport. All is collective."""

from dataclasses import dataclass

from psbd.backend import Array
from psbd.formats.spgemm import FillError
from psbd.matrices.algebra.transposition import Adjoint
from psbd.precond.amg import fill
from psbd.precond.amg.aggregation import PetrovGalerkin, SmoothedAggregation
from psbd.precond.amg.classical.interpolation import EXTENDED, EXTENDED_I, NEUMANN, Formula, Interpolation
from psbd.precond.amg.classical.pmis import coarse_points
from psbd.precond.amg.classical.sparsification import Sparsification
from psbd.precond.amg.coarsening import AlgebraicCoarsening, Coarsener, Coarsening
from psbd.precond.amg.convection import Convection
from psbd.precond.amg.damped_jacobi import JacobiSmoother
from psbd.precond.amg.galerkin import GalerkinProduct, Transfers
from psbd.precond.amg.independent_set import numbered
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.smoothers import Smoother
from psbd.precond.amg.strength import Strength, strengths
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor

_LONGEST, _LEAST = 4, 0.1  # entries of a row of P, and their share of its largest
_NEARLY_HERMITIAN = 0.3  # `Convection.skew`, up to which a_ij may stand for a_ji

# Of AIR's splitting. It falls from level to level, since small levels take longer to set up than to iterate on
_DOMINANCE, _FALL, _LEAST_DOMINANCE = 0.4, 0.04, 0.15
_RESTRICTION, _RESTRICTION_STRENGTH = Formula(NEUMANN, longest=4, least=0.05), 0.05
_DROPPED = 0.0125  # of the diagonal


@dataclass(frozen=True)
class Classical(AlgebraicCoarsening):
    """PMIS with extended interpolation, and R = Pᴴ."""

    name = "classical"
    takes_several_modes = False

    definite: bool

    def for_level(self, problem: LevelProblem) -> Coarsening:
        if not (self.definite or problem.settled) and Convection.of(problem.A).skew > _NEARLY_HERMITIAN:
            problem.settled = _ClassicalForConvection(self.strength, self.rows_per_rank, self.coarsest, definite=False)
        return problem.settled or self

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        strength, mode = _strength(problem, self.strength)
        labels, desc = _split(self, problem, strength, mode, dominance=0.0)
        return None if desc is None else _Splitting(problem, labels, desc, strength, self.is_convective)

    def sparser(self) -> Coarsening:
        return SmoothedAggregation(self.strength, self.rows_per_rank, self.coarsest)


class _ClassicalForConvection(Classical):
    is_convective = True

    def sparser(self) -> Coarsening:
        return PetrovGalerkin(self.strength, self.rows_per_rank, self.coarsest)

    def smoother(self, problem: LevelProblem, coarsener: Coarsener | None, degree: int) -> Smoother:
        return JacobiSmoother.of(problem.A, problem.near_nullspace[:, 0], degree)


@dataclass(frozen=True)
class AIR(AlgebraicCoarsening):
    """Approximate ideal restriction by a Neumann series (Manteuffel, Münzenmaier, Ruge and Southworth, 2019).

    The series and the relaxation of the F points converge only if their block is diagonally dominant. The splitting
    sees to that, so the levels shrink more slowly than those of PMIS.
    """

    name = "air"
    last_share = 0.01  # levels of a few hundred rows cannot follow closed streamlines, and double the iterations
    needs_double = True  # on its matrices, rounding can double the iterations
    takes_several_modes = False
    is_convective = True

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        strength, mode = _strength(problem, self.strength)
        wanted = max(_DOMINANCE - _FALL * problem.depth, _LEAST_DOMINANCE)
        for dominance in (wanted, 0.7 * wanted, 0.0):  # the first that coarsens
            labels, desc = _split(self, problem, strength, mode, dominance)
            if desc is not None:
                return _IdealRestriction(problem, labels, desc, strength)
        return None

    def sparser(self) -> Coarsening:
        return PetrovGalerkin(self.strength, self.rows_per_rank, self.coarsest)

    def smoother(self, problem: LevelProblem, coarsener: Coarsener | None, degree: int) -> Smoother:
        labels = coarsener.labels if isinstance(coarsener, _IdealRestriction) else None
        return JacobiSmoother.of(problem.A, problem.near_nullspace[:, 0], degree, labels)


def _strength(problem: LevelProblem, threshold: float) -> tuple[Strength, Array]:
    """Return it, and the mode with its ghosts."""
    A = problem.A
    if problem.is_uneven():
        raise FillError  # all of a hub's neighbours are within two connections of each other
    mode = A.columns.extended(problem.near_nullspace[:, 0])
    return strengths(problem.within_components(), mode, threshold, is_signed=mode.dtype.kind != "c"), mode


def _split(
    options: AlgebraicCoarsening, problem: LevelProblem, strength: Strength, mode: Array, dominance: float
) -> tuple[Array, Descriptor | None]:
    labels, counts = numbered(problem.A.ctx, coarse_points(problem.within_components(), strength, mode, dominance))
    return labels, options.coarse_descriptor(problem, counts)


class _Splitting(Coarsener):
    """A level's C points, which `desc` divides among the ranks, and the pattern of P.

    With convection the product's small entries are dropped, which would cost a Hermitian one its symmetry.
    """

    fill_bound = fill.OF_CLASSICAL

    def __init__(
        self, problem: LevelProblem, labels: Array, desc: Descriptor, strength: Strength, is_convective: bool
    ) -> None:
        formula = Formula(EXTENDED if is_convective else EXTENDED_I, _LONGEST, _LEAST)
        self._interpolation = Interpolation(problem.A, labels, desc, strength.of_entries, formula)
        self.galerkin_product = GalerkinProduct(sparsification=Sparsification(_DROPPED) if is_convective else None)

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        P = self._interpolation(problem.within_components(), problem.near_nullspace[:, 0], dtype)
        return Transfers(P, None, None)


class _IdealRestriction(_Splitting):
    """The ideal restriction is the adjoint of the ideal interpolation for Aᴴ, so it is approximated as that."""

    has_two_prolongators = True
    fill_bound = fill.OF_AIR

    def __init__(self, problem: LevelProblem, labels: Array, desc: Descriptor, strength: Strength) -> None:
        super().__init__(problem, labels, desc, strength, is_convective=True)
        self.labels, self._desc, self._adjoint = labels, desc, Adjoint()
        self._of_adjoint: Interpolation | None = None

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        adjoint, mode = self._adjoint(problem.within_components()), problem.near_nullspace[:, 0]
        if self._of_adjoint is None:
            strong, _ = strengths(adjoint, adjoint.columns.extended(mode), _RESTRICTION_STRENGTH, is_signed=False)
            self._of_adjoint = Interpolation(adjoint, self.labels, self._desc, strong, _RESTRICTION)
        Q = self._of_adjoint(adjoint, mode, dtype)
        del adjoint
        return super().transfers(problem, dtype)._replace(Q=Q)

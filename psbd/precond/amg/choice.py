"""The coarsening `auto`: a rule on each level's matrix. scripts/benchmarks/bench_coarsening.py has the measurements."""

from dataclasses import dataclass

from psbd.precond.amg.aggregation import PetrovGalerkin, SmoothedAggregation
from psbd.precond.amg.classical import AIR
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.convection import Convection
from psbd.precond.amg.level_problem import LevelProblem

_SYMMETRIC = 1e-4  # `Convection.skew`, below which the coarser levels are not measured
_CONVECTIVE = 0.15  # the same, from which R = Pᴴ falls behind
_STRONGLY_CONVECTIVE, _FAR_FROM_UPWIND = 0.6, 0.15  # the skew and the positive share, from which AIR is needed
_MANY_CENTRAL = 0.025  # `Convection.central`, from which it is needed too


@dataclass(frozen=True)
class AutoCoarsening(Coarsening):
    """Convection grows from level to level. So once a level has a coarsening for it, the coarser ones keep that."""

    needs_only_the_matrix = True

    aggregation: SmoothedAggregation
    petrov_galerkin: PetrovGalerkin
    air: AIR

    def for_level(self, problem: LevelProblem) -> Coarsening:
        if problem.settled:
            return problem.settled
        skew, positive, central = Convection.of(problem.A)
        is_scalar = problem.near_nullspace.shape[1] == 1 and problem.nodes is None
        needs_air = central >= _MANY_CENTRAL or (skew >= _STRONGLY_CONVECTIVE and positive >= _FAR_FROM_UPWIND)
        if skew < _SYMMETRIC:
            problem.settled = self.aggregation
        elif needs_air and is_scalar and problem.depth == 0:
            problem.settled = self.air
        elif skew >= _CONVECTIVE:
            problem.settled = self.petrov_galerkin
        return problem.settled or self.aggregation

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        return self.for_level(problem).analyse(problem)

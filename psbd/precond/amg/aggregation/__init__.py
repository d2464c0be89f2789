"""Aggregation: the rows are grouped, and each group has an unknown of the next level for each near-null vector."""

from psbd.precond.amg.aggregation.petrov_galerkin import PetrovGalerkin
from psbd.precond.amg.aggregation.smoothed import SmoothedAggregation

__all__ = ["PetrovGalerkin", "SmoothedAggregation"]

"""Smoothed-aggregation multigrid (Vaněk, Mandel and Brezina, 1996), set up where the matrix is."""

from psbd.precond.amg.building import HierarchyBuilder
from psbd.precond.amg.cycle import Cycle
from psbd.precond.amg.near_nullspace import rigid_body_modes
from psbd.precond.amg.report import Hierarchy
from psbd.precond.amg.settings import Settings

__all__ = ["Cycle", "Hierarchy", "HierarchyBuilder", "Settings", "rigid_body_modes"]

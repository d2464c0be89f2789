"""Smoothed-aggregation multigrid (Vaněk, Mandel and Brezina, 1996), set up where the matrix is."""

from psbd.amg.building import Builder
from psbd.amg.cycle import Cycle
from psbd.amg.modes import rigid_body_modes
from psbd.amg.report import Hierarchy
from psbd.amg.settings import Settings

__all__ = ["Builder", "Cycle", "Hierarchy", "Settings", "rigid_body_modes"]

"""Multigrid, set up where the matrix is: a frame for a coarsening, a smoother and a coarse solver."""

from psbd.precond.amg.near_nullspace import rigid_body_modes
from psbd.precond.amg.preconditioner import AMG
from psbd.precond.amg.prolongators import Prolongators

__all__ = ["AMG", "Prolongators", "rigid_body_modes"]

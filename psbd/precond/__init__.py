"""Preconditioners."""

from psbd.precond.base import Identity, Preconditioner
from psbd.precond.jacobi import Jacobi

__all__ = ["PRECONDITIONERS", "Identity", "Jacobi", "Preconditioner"]

PRECONDITIONERS: dict[str, type[Preconditioner]] = {kind.name: kind for kind in (Identity, Jacobi)}

"""Krylov methods, and the driver that runs them and checks their claims."""

from psbd.krylov.bicgstab import BiCGSTAB
from psbd.krylov.cg import CG
from psbd.krylov.driver import Driver, Reason
from psbd.krylov.gmres import GMRES
from psbd.krylov.method import Method

__all__ = ["CG", "GMRES", "METHODS", "BiCGSTAB", "Driver", "Method", "Reason"]

METHODS: dict[str, type[Method]] = {method.name: method for method in (CG, BiCGSTAB, GMRES)}

"""Krylov methods, and the driver that runs them and checks their claims."""

from psbd.krylov.bicg import CGS, BiCG
from psbd.krylov.bicgstab import BiCGSTAB
from psbd.krylov.bicgstabl import BiCGSTABL
from psbd.krylov.cg import CG, CG1, FCG
from psbd.krylov.driver import Driver
from psbd.krylov.gmres import FGMRES, GCR, GMRES
from psbd.krylov.joint_driver import JointDriver
from psbd.krylov.joint_recurrence import JointRecurrence
from psbd.krylov.method import Method
from psbd.krylov.minres import MINRES
from psbd.krylov.progress import Callback, NoFiniteStartError, Progress
from psbd.krylov.recording import Recipe
from psbd.krylov.recurrence import Recurrence
from psbd.krylov.richardson import Richardson
from psbd.krylov.stopping import CRITERIA, Reason, StoppingCriterion
from psbd.krylov.system import System
from psbd.krylov.workspace import Operators, Workspace

__all__ = [
    "CG",
    "CG1",
    "CGS",
    "CRITERIA",
    "FCG",
    "FGMRES",
    "GCR",
    "GMRES",
    "METHODS",
    "MINRES",
    "BiCG",
    "BiCGSTAB",
    "BiCGSTABL",
    "Callback",
    "Driver",
    "JointDriver",
    "JointRecurrence",
    "Method",
    "NoFiniteStartError",
    "Operators",
    "Progress",
    "Reason",
    "Recipe",
    "Recurrence",
    "Richardson",
    "StoppingCriterion",
    "System",
    "Workspace",
]

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (CG, CG1, FCG, MINRES, BiCG, CGS, BiCGSTAB, BiCGSTABL, GMRES, FGMRES, GCR, Richardson)
}

"""Preconditioners."""

from psbd.precond.amg.preconditioner import AMG
from psbd.precond.base import PRECONDITIONERS, Identity, Inverse, Preconditioner
from psbd.precond.chebyshev import Chebyshev
from psbd.precond.fieldsplit import FieldSplit
from psbd.precond.hierarchy import Hierarchy
from psbd.precond.incomplete import AINV, IC, ILU, ILUT
from psbd.precond.jacobi import Jacobi, L1Jacobi
from psbd.precond.lu import LU
from psbd.precond.schwarz import Schwarz

__all__ = [
    "AINV",
    "AMG",
    "IC",
    "ILU",
    "ILUT",
    "LU",
    "PRECONDITIONERS",
    "Chebyshev",
    "FieldSplit",
    "Hierarchy",
    "Identity",
    "Inverse",
    "Jacobi",
    "L1Jacobi",
    "Preconditioner",
    "Schwarz",
]

PRECONDITIONERS.update(
    (kind.name, kind)
    for kind in (Identity, Jacobi, L1Jacobi, Chebyshev, ILU, IC, ILUT, AINV, Schwarz, LU, AMG, FieldSplit)
)

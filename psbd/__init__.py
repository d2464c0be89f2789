"""Distributed sparse matrices and Krylov solvers on GPUs, after the design of PSBLAS.

Importing psbd starts neither MPI nor CUDA; the first `Context` does.
"""

import importlib
import sys
from types import ModuleType

from psbd import formats, gallery, io, linalg
from psbd.backend.codegen.compile_timer import COMPILE_TIMER
from psbd.comm import end_job_on_failure
from psbd.comm.terminal import say_compiling
from psbd.context import Context
from psbd.entries import wrap_entries
from psbd.gradients.adjoint import Gradient, gradient
from psbd.gradients.kept import keep_solvers
from psbd.io import read_matrix, read_system, read_vector, write_matrix, write_vector
from psbd.krylov import (
    CG,
    CG1,
    CGS,
    FCG,
    FGMRES,
    GCR,
    GMRES,
    MINRES,
    BiCG,
    BiCGSTAB,
    BiCGSTABL,
    Method,
    Reason,
    Richardson,
    Workspace,
)
from psbd.matrices.builder import MatrixBuilder, VectorBuilder
from psbd.matrices.linear_operator import LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond import (
    AINV,
    AMG,
    IC,
    ILU,
    ILUT,
    LU,
    Chebyshev,
    FieldSplit,
    Hierarchy,
    Identity,
    Inverse,
    Jacobi,
    L1Jacobi,
    Preconditioner,
    Schwarz,
)
from psbd.precond.amg import Prolongators, rigid_body_modes
from psbd.solvers.attempts import Attempt
from psbd.solvers.auto import Auto
from psbd.solvers.result import Result
from psbd.solvers.solve import solve
from psbd.solvers.solver import Solver
from psbd.utils.errors import ConvergenceError, InputError, PerformanceWarning
from psbd.utils.version import __version__
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector, dots

__all__ = [
    "AINV",
    "AMG",
    "CG",
    "CG1",
    "CGS",
    "FCG",
    "FGMRES",
    "GCR",
    "GMRES",
    "IC",
    "ILU",
    "ILUT",
    "LU",
    "MINRES",
    "Attempt",
    "Auto",
    "BiCG",
    "BiCGSTAB",
    "BiCGSTABL",
    "Chebyshev",
    "Context",
    "ConvergenceError",
    "Descriptor",
    "FieldSplit",
    "Gradient",
    "Halo",
    "Hierarchy",
    "Identity",
    "InputError",
    "Inverse",
    "Jacobi",
    "L1Jacobi",
    "LinearOperator",
    "Matrix",
    "MatrixBuilder",
    "Method",
    "MultiVector",
    "Operator",
    "PerformanceWarning",
    "Preconditioner",
    "Prolongators",
    "Reason",
    "Result",
    "Richardson",
    "Schwarz",
    "Solver",
    "Vector",
    "VectorBuilder",
    "Workspace",
    "__version__",
    "dots",
    "formats",
    "gallery",
    "gradient",
    "keep_solvers",
    "linalg",
    "read_matrix",
    "read_system",
    "read_vector",
    "rigid_body_modes",
    "solve",
    "write_matrix",
    "write_vector",
]


def __getattr__(name: str) -> ModuleType:
    """Import the modules for other libraries at their first use."""
    if name not in ("jax", "petsc", "torch"):
        raise AttributeError(f"module 'psbd' has no attribute '{name}'")
    return importlib.import_module(f"psbd.{name}")


wrap_entries([sys.modules[__name__], formats, gallery, io, linalg])
end_job_on_failure()
COMPILE_TIMER.listener = say_compiling

"""Distributed sparse matrices and Krylov solvers on GPUs, after the design of PSBLAS.

Importing psbd starts neither MPI nor CUDA; the first `Context` does.
"""

from psbd import formats, gallery
from psbd.builder import MatrixBuilder
from psbd.comm import end_job_on_uncaught_exception
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import ConvergenceError, InputError
from psbd.io import read_matrix, read_vector, write_matrix, write_vector
from psbd.krylov import CG, GMRES, BiCGSTAB, Reason
from psbd.matrix import Matrix
from psbd.precond import Identity, Jacobi
from psbd.solver import Result, Solver, solve
from psbd.vector import Vector

__all__ = [
    "CG",
    "GMRES",
    "BiCGSTAB",
    "Context",
    "ConvergenceError",
    "Descriptor",
    "Identity",
    "InputError",
    "Jacobi",
    "Matrix",
    "MatrixBuilder",
    "Reason",
    "Result",
    "Solver",
    "Vector",
    "formats",
    "gallery",
    "read_matrix",
    "read_vector",
    "solve",
    "write_matrix",
    "write_vector",
]

end_job_on_uncaught_exception()

"""Distributed sparse matrices and Krylov solvers on GPUs, after the design of PSBLAS.

Importing psbd starts neither MPI nor CUDA; the first `Context` does.
"""

from psbd import formats, gallery
from psbd.builder import MatrixBuilder, VectorBuilder
from psbd.comm import end_job_on_uncaught_exception
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import ConvergenceError, InputError
from psbd.ghosts import Halo
from psbd.io import read_matrix, read_vector, write_matrix, write_vector
from psbd.krylov import CG, GMRES, BiCGSTAB, Reason
from psbd.matrix import Matrix
from psbd.multivector import MultiVector
from psbd.precond import Identity, Jacobi
from psbd.solver import Result, Solver, solve
from psbd.vector import Vector, dots

__all__ = [
    "CG",
    "GMRES",
    "BiCGSTAB",
    "Context",
    "ConvergenceError",
    "Descriptor",
    "Halo",
    "Identity",
    "InputError",
    "Jacobi",
    "Matrix",
    "MatrixBuilder",
    "MultiVector",
    "Reason",
    "Result",
    "Solver",
    "Vector",
    "VectorBuilder",
    "dots",
    "formats",
    "gallery",
    "read_matrix",
    "read_vector",
    "solve",
    "write_matrix",
    "write_vector",
]

end_job_on_uncaught_exception()

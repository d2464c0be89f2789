"""PETSc's objects for SciPy's matrices, which every rank holds whole. Importing this skips without petsc4py."""

import itertools
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from scipy.sparse.linalg import spsolve

import psbd
from tests import saddle_points, solids
from tests.support import convection, without_garbage_collector

PETSc = pytest.importorskip("petsc4py.PETSc")

WORLD = MPI.COMM_WORLD
REASONS = PETSc.KSP.ConvergedReason
AS_PC = "-pc_type python -pc_python_type psbd.petsc.PC"
AS_KSP = "-ksp_type python -ksp_python_type psbd.petsc.KSP"
IS_COMPLEX = np.dtype(PETSc.ScalarType).kind == "c"

either_way = pytest.mark.parametrize("way", [f"{AS_PC} -ksp_type fgmres", AS_KSP], ids=["PC", "KSP"])

_numbers = itertools.count()


def poisson(n=24):
    return convection(n, speed=0.0)


def beam():
    """Return the matrix and the points of a slender body that is held at one end."""
    body = solids.elastic(60, 4).clamped()
    return body.S, body.points[::2]


def stokes_blocks(n=14):
    return saddle_points.momentum(n, n), sp.csr_array(saddle_points.gradient(n, n)[:, 1:])


def own(size, comm=WORLD, block_size=1):
    first, end = (block_size * (size // block_size * rank // comm.size) for rank in (comm.rank, comm.rank + 1))
    return slice(first, end)


def to_mat(S, comm=WORLD, block_size=1, rows=None):
    S = sp.csr_array(S).sorted_indices()
    rows, columns = (rows or own(size, comm, block_size) for size in S.shape)
    sizes = [(part.stop - part.start, size) for part, size in zip((rows, columns), S.shape, strict=True)]
    return PETSc.Mat().createAIJ(sizes, bsize=block_size, csr=_csr(S[rows]), comm=comm)


def refill(mat, S):
    mat.setOption(PETSc.Mat.Option.NEW_NONZERO_ALLOCATION_ERR, False)
    mat.setOption(PETSc.Mat.Option.NEW_NONZERO_LOCATION_ERR, False)
    mat.setValuesCSR(*_csr(sp.csr_array(S)[slice(*mat.getOwnershipRange())]))
    mat.assemble()


def _csr(rows):
    return rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data.astype(PETSc.ScalarType)


def to_vec(array, mat):
    vec = mat.createVecRight()
    vec.setArray(array[slice(*mat.getOwnershipRange())])
    return vec


def to_array(vec):
    return np.concatenate(vec.getComm().tompi4py().allgather(np.array(vec.getArray(readonly=True))))


def to_scipy(mat):
    offsets, columns, values = mat.convert("aij", PETSc.Mat()).getValuesCSR()
    rows = sp.csr_array((values, columns, offsets), shape=(offsets.size - 1, mat.getSize()[1]))
    return sp.vstack(mat.getComm().tompi4py().allgather(rows), format="csr")


@contextmanager
def options(owner, text):
    """Put options into the database under a new prefix, and remove them afterwards, as frameworks do."""
    prefix, database = f"test{next(_numbers)}_", PETSc.Options()
    owner.setOptionsPrefix(prefix)
    database.prefixPush(prefix)
    database.insertString(text)
    database.prefixPop()
    try:
        owner.setFromOptions()
        yield owner
    finally:
        for name in [name for name in database.getAll() if name.startswith(prefix)]:
            database.delValue(name)


def new_ksp(text, A, P=None):
    ksp = PETSc.KSP().create(A.getComm())
    ksp.setOperators(A, P)
    ksp.setTolerances(rtol=1e-10, max_it=300)
    with options(ksp, text):
        return ksp


def context_of(ksp):
    return (ksp if ksp.getType() == "python" else ksp.getPC()).getPythonContext()


def inverse_of(ksp):
    """Return what stays the same object for as long as the analysis is kept."""
    context = context_of(ksp)
    return context.solver if ksp.getType() == "python" else context.inverse


def right_hand_side(size):
    real, imaginary = np.random.default_rng(5).standard_normal((2, size))
    return real + 1j * imaginary if IS_COMPLEX else real


def solved(ksp, b, transposed=False):
    A = ksp.getOperators()[0]
    x = A.createVecRight()
    (ksp.solveTranspose if transposed else ksp.solve)(to_vec(b, A), x)
    return to_array(x)


def assert_solves(ksp, S, transposed=False, tolerance=1e-7):
    """Compare with SuperLU's solution, and return the iterations."""
    b = right_hand_side(S.shape[0])
    x, expected = solved(ksp, b, transposed), spsolve(sp.csc_array(S.T if transposed else S, dtype=b.dtype), b)
    assert ksp.getConvergedReason() > 0
    assert np.linalg.norm(x - expected) <= tolerance * np.linalg.norm(expected)
    return ksp.getIterationNumber()


def viewed(ksp, folder):
    path = folder / f"view{next(_numbers)}.txt"
    viewer = PETSc.Viewer().createASCII(str(path), comm=ksp.getComm())
    ksp.view(viewer)
    viewer.destroy()
    WORLD.Barrier()
    return path.read_text()


@contextmanager
def refused(message):
    """petsc4py raises its own error, with ours as the cause. Its 3.23 drops that if the collector runs meanwhile."""
    with without_garbage_collector(), pytest.raises((PETSc.Error, psbd.InputError)) as caught:
        yield
    error = caught.value.__cause__ or caught.value
    assert isinstance(error, psbd.InputError)
    assert message in str(error)

"""Test data, and answers that do not come from psbd."""

import csv
import gc
import itertools
import os
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("PSBD_TEST_DATA", ROOT.parent / "shared"))


MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
COMMON_METHODS = ["cg", "bicgstab", "gmres"]
COMMON_IN_EVERY_TYPE = list(itertools.product(COMMON_METHODS, ["none", "jacobi"], psbd.utils.dtypes.SCALAR_TYPES))


def mostly_serial(cases, on_any_ranks):
    """Parameters for a test whose kernels take too long to compile for every case on every rank count."""
    return [pytest.param(case, marks=[] if case in on_any_ranks else pytest.mark.serial) for case in cases]


METHODS_MOSTLY_SERIAL = mostly_serial(psbd.krylov.METHODS, COMMON_METHODS)
FORMATS_MOSTLY_SERIAL = mostly_serial(psbd.formats.FORMATS, ["csr", "hdia", "hll"])


def collection(name, keep):
    """Return the rows of an optional collection's index as test parameters."""
    index = DATA / name / "INDEX.tsv"
    if not index.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no collection of test data at {index.parent}"))]
    rows = csv.DictReader(index.read_text().splitlines(), delimiter="\t")
    return [pytest.param(row, id=next(iter(row.values()))) for row in rows if keep(row)]


def random_values(rng, size, dtype):
    values = rng.standard_normal(size)
    return (values + 1j * rng.standard_normal(size) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def random_triplets(rng, shape, count, dtype):
    """Entries in no order, some of them duplicates."""
    return rng.integers(shape[0], size=count), rng.integers(shape[1], size=count), random_values(rng, count, dtype)


def random_matrix(rng, shape, count, dtype):
    rows, columns, values = random_triplets(rng, shape, count, dtype)
    return sp.csr_array((values, (rows, columns)), shape)


def random_descriptor(ctx, n, rng):
    """Blocks, uneven counts with empty ranks, or scrambled lists."""
    kind, owners, order = rng.integers(3), rng.integers(rng.integers(ctx.size) + 1, size=n), rng.permutation(n)
    mine = order[owners == ctx.size - 1 - ctx.rank]
    if kind == 0:
        return psbd.Descriptor.block(n, ctx)
    return psbd.Descriptor.from_counts(mine.size, ctx) if kind == 1 else psbd.Descriptor.from_owned(mine, ctx)


def scrambled_descriptor(ctx, n, rng):
    owners = rng.integers(ctx.size, size=n)
    order = rng.permutation(n)
    return psbd.Descriptor.from_owned(order[owners == ctx.rank], ctx)


def distributed(S, row_desc, col_desc=None, format="auto"):
    """A SciPy matrix on the descriptors given, assembled by the last rank."""
    ctx, coo = row_desc.ctx, S.tocoo()
    builder = psbd.MatrixBuilder(row_desc, S.dtype, col_desc)
    if ctx.rank == ctx.size - 1:
        builder.add(coo.row, coo.col, coo.data)
    return builder.assemble(format)


def random_pair(ctx, rng, dtype=float, format="auto", square=False):
    """A small matrix of any shape and density, on any descriptors, and the same in SciPy."""
    height, width = (int(size) for size in rng.integers(1, 70, 2))
    S = random_matrix(rng, (height, height if square else width), rng.integers(300), dtype)
    row_desc = random_descriptor(ctx, height, rng)
    return distributed(S, row_desc, row_desc if square else random_descriptor(ctx, width, rng), format), S


def definite_matrix(rng, n, dtype):
    """Hermitian and positive definite, with an uneven diagonal."""
    B = random_matrix(rng, (n, n), 3 * n, dtype)
    return sp.csr_array(B @ B.conj().T + sp.diags_array(1 + 4 * rng.random(n))).astype(dtype)


def general_matrix(rng, n, dtype):
    return sp.csr_array(random_matrix(rng, (n, n), 4 * n, dtype) + sp.diags_array(5 + 4 * rng.random(n))).astype(dtype)


def matrix_for(method, rng, n, dtype):
    """One that the method solves with Jacobi."""
    if psbd.krylov.METHODS[method].needs_definite:
        return definite_matrix(rng, n, dtype)
    return general_matrix(rng, n, dtype)


def convection(n, speed=0.5):
    """On an n x n grid. Its ILU(0) is not exact."""
    line = sp.diags_array([-1 - speed, 2.0, -1 + speed], offsets=[-1, 0, 1], shape=(n, n))
    return sp.csr_array(sp.kronsum(line, line))


def dense_form(M):
    """The matrix of a preconditioner that is set up, on every rank."""
    units = np.eye(M.row_desc.size, dtype=M.dtype)
    return np.column_stack([whole(M @ psbd.Vector.from_global(unit, M.row_desc)) for unit in units])


def assert_honest(S, b, result):
    """Recompute what the criterion judges, and check that the outcome follows from it. x0 must have been zero."""
    x, residual, rtol = whole(result.x), true_residual(S, b, result.x), result.rtol
    assert np.isfinite(x).all()
    assert result.converged == (result.reason == "converged") == (result.error <= rtol)
    assert len(result.history) == result.iterations + 1
    assert result.converged or residual <= 1 + 1e-6
    if result.criterion == "rhs":
        assert residual <= 1.01 * rtol if result.converged else residual > 0.99 * rtol
    elif result.converged:
        sizes, noise = abs(S) @ np.ones(x.size), 4 * np.finfo(x.dtype).eps * (abs(S) @ abs(x))
        r, b, noise = (np.stack([v, v / np.where(sizes, sizes, 1)]) for v in (b - S @ x, np.asarray(b), noise))
        r, b, noise = (np.linalg.norm(v, axis=1) for v in (r, b, noise))
        assert (r <= 1.01 * rtol * b + noise / 8).any()  # r itself has been rounded
        assert (r <= np.maximum(1.01 * rtol * b, noise)).all()


def neumann(n, speed=0.0):
    """On an n x n grid. Its rows sum to zero, and without convection so do its columns."""
    line = sp.diags_array([-1 - speed, 2.0, -1 + speed], offsets=[-1, 0, 1], shape=(n, n)).tolil()
    line[0, 0], line[-1, -1] = 1 - speed, 1 + speed
    return sp.csr_array(sp.kronsum(line, line))


def laplacian(n):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def grid(*sizes, shift=0.0):
    """The Laplacian of a box of points, less `shift` on the diagonal."""
    S = reduce(sp.kronsum, map(laplacian, sizes))
    return sp.csr_array(S - shift * sp.eye_array(S.shape[0]))


def stiff_beam(n=400):
    """Far beyond CG with Jacobi in n iterations, but banded."""
    return sp.csr_array(laplacian(n) @ laplacian(n))


def shuffled(S, rng):
    """Return the matrix with its rows and columns in a random order, and that order."""
    order = rng.permutation(S.shape[0])
    return sp.csr_array(S)[order][:, order], order


def system(ctx, S, b, format="auto"):
    A = psbd.Matrix.from_global(S, ctx, format)
    return A, psbd.Vector.from_global(b, A.row_desc)


def host(array):
    return array.get() if hasattr(array, "get") else array


def whole(item):
    """A vector or matrix, gathered on every rank."""
    return MPI.COMM_WORLD.bcast(item.gather())


def true_residual(S, b, x):
    """Relative to b. x is a distributed vector, or a whole array on either device."""
    b, x = np.asarray(b, complex), whole(x) if isinstance(x, psbd.Vector) else host(x)
    return np.linalg.norm(b - S.astype(complex) @ x) / np.linalg.norm(b)


def assert_close(actual, expected, dtype):
    """Equal to within the rounding of `dtype`, measured against the largest entry."""
    tolerance = 50 * np.finfo(dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(host(actual), expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_same_matrix(A, S):
    """The same pattern, and values within rounding."""
    G, S = whole(A), sp.csr_array(S).sorted_indices()
    assert (A.shape, A.nnz, A.dtype) == (S.shape, S.nnz, S.dtype)
    assert (G.indptr.tolist(), G.indices.tolist()) == (S.indptr.tolist(), S.indices.tolist())
    assert_close(G.data, S.data, S.dtype)


def assert_refused(cases):
    """Each call raises InputError with its message, on this rank as on all others."""
    for call, message in cases:
        with pytest.raises(psbd.InputError, match=message):
            call()


def environment(**variables):
    """For a child that imports what this process does, and may start more ranks than there are cores."""
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "PYTHONDONTWRITEBYTECODE": "",  # or each of some 200 children would compile psbd's source anew
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "MPIEXEC_TIMEOUT": "240",
        **variables,
    }


def python_command(*arguments, ranks=None):
    return [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, arguments)]


def launch(*arguments, ranks=None, cwd=ROOT, **variables):
    """Run Python, under mpiexec if `ranks` is given."""
    command, variables = python_command(*arguments, ranks=ranks), environment(**variables)
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=300, check=False)


@contextmanager
def without_garbage_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def peak_host_memory():
    """Yield a function that afterwards returns the most bytes that the enclosed code took at once."""
    peak = 0
    tracemalloc.start()
    try:
        yield lambda: peak
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()


@contextmanager
def peak_memory(ctx):
    """Yield a function that returns the most bytes that the enclosed code's arrays took at once."""
    if ctx.device == "cpu":
        with peak_host_memory() as on_host:
            yield on_host
        return
    peak = 0
    pool = ctx.backend.xp.cuda.MemoryPool()

    def allocate(size):
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with ctx.backend.xp.cuda.using_allocator(allocate):
        yield lambda: peak

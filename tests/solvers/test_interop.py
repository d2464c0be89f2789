"""Other libraries' matrices and arrays in our calls, and ours in SciPy's and CuPy's."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import psbd
from tests.support import (
    assert_close,
    assert_refused,
    convection,
    dense_form,
    distributed,
    general_matrix,
    laplacian,
    random_matrix,
    random_values,
    system,
    true_residual,
)

serial = pytest.mark.serial


def contents(*items):
    """Of a compressed matrix its arrays, since SciPy caches flags beside them."""
    return [pickle.dumps((item.data, item.indices, item.indptr) if hasattr(item, "indptr") else item) for item in items]


def assert_solves(S, b, x, rtol):
    assert true_residual(S, b, x) <= 1.001 * rtol


@serial
@pytest.mark.parametrize(
    ("of_matrix", "of_b", "of_x"),
    [
        ("int8", "int64", "float64"),
        ("uint8", "bool", "float64"),
        ("float32", "float16", "float32"),
        ("float32", ">f8", "float64"),
        ("float64", "float32", "float64"),
        ("float64", "complex64", "complex128"),
        ("complex128", "int32", "complex128"),
    ],
)
def test_mixed_types_give_the_right_answer(of_matrix, of_b, of_x, rng, device):
    # Each diagonal entry is given three times, and their sum does not fit into 8 bits.
    i = np.arange(30)
    rows, columns = np.r_[i, i, i, i], np.r_[i, i, i, rng.permutation(30)]
    values = np.r_[np.full(90, 100), abs(random_values(rng, 30, float)) * 20] * (
        1 + 1j if "complex" in of_matrix else 1
    )
    S = sp.coo_array((values.astype(of_matrix), (rows, columns)))
    b = (random_values(rng, 30, of_b if "complex" in of_b else float) * 9).astype(of_b)
    result = psbd.solve(S, b, "bicgstab", "none", device=device)
    assert (type(result.x), result.x.dtype) == (np.ndarray, of_x)
    assert_solves(sp.coo_array((S.data.astype(complex), (rows, columns))), b, result.x, result.rtol)


@serial
def test_any_layout_is_read_rightly_and_nothing_is_changed(rng, device):
    S = general_matrix(rng, 20, float)
    jumbled = sp.csr_array((S.data[::-1].copy(), S.indices[::-1].copy(), S.nnz - S.indptr[::-1]))[::-1]
    twice = sp.csr_array((np.repeat(S.data / 2, 2), np.repeat(S.indices, 2), 2 * S.indptr))
    dense = np.repeat(S.toarray(), 2, axis=1)[:, ::2]
    table = rng.standard_normal((40, 3))
    frozen, unaligned = table[:20, 0].copy(), np.zeros(161, np.uint8)[1:].view(float)
    frozen.flags.writeable, unaligned[:] = False, frozen
    sides = [
        table[::2, 1],
        table[::-2, 0],
        frozen,
        unaligned,
        np.broadcast_to(2.0, 20),
        frozen.tolist(),
        table[:20, :1],
    ]
    matrices = [jumbled, twice, dense, S.tolil(), sp.csc_matrix(S), S.todok(), dense.tolist()]
    for A, b in zip(matrices, sides, strict=True):
        x0 = table[20:, 2]
        before = contents(A, b, x0)
        x = psbd.solve(A, b, "bicgstab", "none", x0=x0, device=device).x
        assert contents(A, b, x0) == before
        assert x.shape == np.shape(b)
        assert_solves(S, b, x, 1e-8)


@serial
def test_a_solver_takes_columns_and_keeps_its_own_copy(rng, device):
    S, B = general_matrix(rng, 20, float), rng.standard_normal((20, 3))
    given = S.copy()
    solver = psbd.Solver(given, device=device)
    given.data[:] = 0
    results = solver.solve(B)
    X = np.column_stack([result.x for result in results])
    assert_solves(S, B, X, 1e-8)
    assert [result.iterations for result in solver.solve(B, x0=X)] == [0, 0, 0]
    with pytest.raises(psbd.ConvergenceError) as failure:
        solver.solve(B[:, 0], maxiter=0)
    assert failure.value.result.x.tolist() == [0] * 20


@serial
def test_operators_and_functions_are_given_arrays():
    S, b = convection(5), np.ones(25)
    factors = sla.splu(S.tocsc())
    for M in (factors.solve, sla.LinearOperator(S.shape, factors.solve), np.linalg.inv(S.toarray())):
        result = psbd.solve(sla.aslinearoperator(S), b, "bicgstab", M)
        assert result.iterations == 1
        assert_solves(S, b, result.x, 1e-8)
    assert_solves(S, b, psbd.solve(sla.aslinearoperator(S), b, "bicg").x, 1e-8)


def test_mixing_whole_arrays_with_distributed_objects_is_refused(ctx):
    S = laplacian(6)
    A = psbd.Matrix.from_global(S, ctx)
    x, other = psbd.Vector.zeros(A.row_desc), "cuda" if ctx.device == "cpu" else "cpu"
    assert_refused(
        [
            (lambda: psbd.solve(S, x, "cg", "none"), "make one with psbd.Matrix.from_global"),
            (lambda: psbd.solve(S, np.ones(5), "cg", "none"), r"b must have the shape \(6,\) or \(6, k\)"),
            (lambda: psbd.solve("matrix.mtx", np.ones(6)), "A must be a matrix"),
            (lambda: psbd.solve(A, x, device=other), "but the matrix is on"),
            (lambda: psbd.Vector.from_local(x, A.row_desc), "not a psbd.Vector"),
        ]
    )
    if ctx.size > 1:
        M, b = psbd.Jacobi().set_up(A), np.ones(6)
        calls = [
            lambda: sla.cg(A, b),
            lambda: sla.cg(S, b, M=M),
            lambda: A.rmatvec(b),
            lambda: psbd.solve(S, b, "cg", M),
        ]
        if ctx.rank == 0:  # none of them communicates
            assert_refused([(call, f"only on one rank, but the matrix is spread over {ctx.size}") for call in calls])


def test_our_matrix_takes_scipys_preconditioner_on_one_rank(ctx):
    S, b = convection(4), np.ones(16)
    A, B = system(ctx, S, b)
    M = sla.LinearOperator(S.shape, sla.splu(S.tocsc()).solve)
    if ctx.size > 1:
        assert_refused([(lambda: psbd.solve(A, B, "bicgstab", M if ctx.rank else "none"), "only on one rank")])
    else:
        assert_solves(S, b, psbd.solve(A, B, "bicgstab", M, maxiter=1).x.local, 1e-8)


@serial
def test_a_matrix_is_a_linear_operator_in_the_users_numbering(ctx, rng):
    S = random_matrix(rng, (7, 11), 40, complex)
    A = distributed(S, *(psbd.Descriptor.from_owned(rng.permutation(n), ctx) for n in S.shape))
    operator, X, Y = sla.aslinearoperator(A), rng.standard_normal((11, 3)), random_values(rng, (7, 2), complex)
    assert (operator.shape, operator.dtype) == (S.shape, S.dtype)
    assert_close(operator @ X[:, 0], S @ X[:, 0], complex)
    assert_close(operator @ X, S @ X, complex)
    assert_close(operator.H @ Y, S.conj().T @ Y, complex)
    assert_close(operator.T @ Y[:, 0], S.T @ Y[:, 0], complex)


@serial
@pytest.mark.parametrize("name", ["jacobi", "ilu"])
def test_scipys_solvers_take_our_matrices_and_preconditioners(name, ctx):
    S, b = convection(5), np.ones(25)
    A = psbd.Matrix.from_global(S, ctx)
    M = psbd.precond.PRECONDITIONERS[name]().set_up(A)
    for solve in (sla.gmres, sla.bicg):
        x, info = solve(A, b, M=M, rtol=1e-10)
        assert info == 0
        assert_solves(S, b, x, 1e-9)
    A.scale(2.0)
    assert_close(M.rmatmat(np.eye(25)), dense_form(M).T, float)


@serial
def test_cupys_matrices_and_solvers_work_with_ours(ctx):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    import cupy
    import cupyx.scipy.sparse as csp
    import cupyx.scipy.sparse.linalg as cla

    S, b = laplacian(30), cupy.arange(60.0)[::2]
    C, D = (csp.csr_matrix(sp.csr_matrix(T)) for T in (S, sp.eye_array(30) / 2))
    for A, M in ((C, D), (cupy.asarray(S.toarray()), None), (cla.aslinearoperator(C), cla.aslinearoperator(D)), (S, D)):
        iterates = []
        x, info = psbd.linalg.cg(A, b, M=M, rtol=1e-9, callback=iterates.append)
        assert (type(x), type(iterates[0]), info) == (cupy.ndarray, cupy.ndarray, 0)
        assert_solves(S, b.get(), x, 1e-9)
    assert type(psbd.solve(C, b.get()).x) is np.ndarray
    assert (C.get() != S).nnz == 0

    A = psbd.Matrix.from_global(C, ctx)
    x, info = cla.cg(A, b, M=psbd.Jacobi().set_up(A), rtol=1e-10)
    assert info == 0
    assert_solves(S, b.get(), x, 1e-9)

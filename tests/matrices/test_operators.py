"""Users' own operators and preconditioners."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import (
    assert_refused,
    convection,
    definite_matrix,
    general_matrix,
    laplacian,
    matrix_for,
    random_values,
    system,
    true_residual,
    whole,
)


def careless(function):
    """The function, for finite vectors, which it then destroys."""

    def call(x):
        assert np.isfinite(whole(x)).all()
        result = function(x)
        x.local[:] = np.nan
        return result

    return call


def test_functions_give_the_iterates_of_their_matrices(ctx, method, rng):
    A, b = system(ctx, matrix_for(method, rng, 50, float), rng.random(50))
    diagonal = A.diagonal()
    operator = psbd.LinearOperator(A.row_desc, careless(A.apply), adjoint=careless(A.H.apply))
    M = psbd.LinearOperator(A.row_desc, *[careless(lambda r: r.local / diagonal.local), float, lambda r: r / diagonal])
    free, stored = psbd.solve(operator, b, method, M, rtol=1e-4), psbd.solve(A, b, method, "jacobi", rtol=1e-4)
    np.testing.assert_allclose(free.history, stored.history, rtol=1e-6)
    np.testing.assert_allclose(whole(free.x), whole(stored.x), atol=1e-10)


@pytest.mark.parametrize(("make", "method"), [(definite_matrix, "cg"), (general_matrix, "gmres")])
def test_auto_probes_an_operator(ctx, make, method, rng):
    S, b = make(rng, 40, "complex64"), random_values(rng, 40, "complex64")
    A, B = system(ctx, S, b)
    result = psbd.solve(psbd.LinearOperator(A.row_desc, A.apply, A.dtype), B)
    assert (result.method, result.preconditioner, result.x.dtype) == (method, "none", A.dtype)
    assert true_residual(S, b, result.x) <= 2e-5


@pytest.mark.parametrize("method", ["auto", "fcg", "fgmres", "gcr"])
def test_flexible_methods_take_an_inner_solve_as_their_preconditioner(ctx, method, rng):
    S, b = convection(8, speed=0), rng.random(64)
    A, B = system(ctx, S, b)
    result = psbd.solve(A, B, method, lambda r: psbd.solve(A, r, "cg", "jacobi", rtol=0.05).x, rtol=1e-6)
    assert (result.method, result.preconditioner) == (method.replace("auto", "fgmres"), "function")
    assert true_residual(S, b, result.x) <= 1e-6
    assert result.iterations <= 5


def test_a_matrix_as_the_preconditioner_is_followed(ctx, rng):
    S, b = general_matrix(rng, 20, float), rng.random(20)
    A, B = system(ctx, S, b)
    M = psbd.Matrix.from_global(np.linalg.inv(S.toarray()), ctx, "csr")
    solver = psbd.Solver(A, "bicg", M)
    assert solver.solve(B).iterations == 1
    M.scale(psbd.Vector.from_global(np.resize([1.0, 2], 20), M.row_desc))
    assert solver.solve(B).iterations == 2  # two distinct eigenvalues


def test_an_operator_takes_a_preconditioner_that_was_set_up_on_a_matrix(ctx, rng):
    S, b = convection(6), rng.random(36)
    A, B = system(ctx, S, b)
    shifted = psbd.LinearOperator(A.row_desc, lambda x: A @ x + 0.01 * x)
    result = psbd.solve(shifted, B, preconditioner=psbd.LU().set_up(A))
    assert (result.preconditioner, result.iterations < 6) == ("lu", True)
    assert true_residual(S + 0.01 * sp.eye_array(36), b, result.x) <= 1e-8


def test_a_function_that_gives_nan_ends_the_solve_with_a_finite_x(ctx):
    A, b = system(ctx, laplacian(6), np.ones(6))
    result = psbd.solve(A, b, "bicgstab", lambda r: r.local * (np.nan if ctx.rank == 0 else 1), check=False)
    assert (result.reason, whole(result.x).tolist()) == ("diverged", [0] * 6)


def test_bad_functions_are_refused_on_every_rank(ctx):
    A, b = system(ctx, laplacian(6), np.ones(6))
    operator, last = psbd.LinearOperator(A.row_desc, A.apply), ctx.rank == ctx.size - 1
    assert_refused(
        [
            (lambda: psbd.LinearOperator(A.row_desc, A if last else A.apply), "must be functions"),
            (lambda: psbd.solve(A, b, "cg", lambda r: r.local[1:] if last else r), "has shape"),
            (lambda: psbd.solve(A, b, "cg", lambda r: None), "must be an array of numbers, not NoneType"),
            (lambda: psbd.solve(A, b, "cg", lambda r: 1j * r), "is complex, but the system is real"),
            (lambda: psbd.solve(operator, b, "bicg"), "needs the adjoint"),
            (lambda: psbd.solve(operator, b, preconditioner="ilu"), r"psbd.ILU\(\).set_up\(B\)"),
            (lambda: psbd.solve(operator, b, criterion="backward"), "needs the norm of a matrix"),
            (lambda: psbd.solve(psbd.LinearOperator(A.row_desc, lambda x: np.nan * x), b), "operator gave NaN"),
        ]
    )

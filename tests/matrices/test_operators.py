"""Sums, multiples and products of operators, against the same of their dense forms."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import (
    assert_refused,
    definite_matrix,
    dense_form,
    general_matrix,
    laplacian,
    random_matrix,
    random_values,
    system,
    true_residual,
    whole,
)

EXPRESSIONS = {
    "sum": lambda A, M, F: A + 2 * M - F,
    "product": lambda A, M, F: M @ A @ F,
    "repeated": lambda A, M, F: 2 * M - M @ A @ M + (F @ F) * 0.5,
    "complex factor": lambda A, M, F: np.complex128(1 + 0.5j) * (F + M) @ (A - M) - (-F),
}


def parts(ctx, rng, dtype):
    """A matrix, a preconditioner and a function, and their dense forms."""
    S, T = general_matrix(rng, 24, dtype), general_matrix(rng, 24, dtype)
    A, B = psbd.Matrix.from_global(S, ctx), psbd.Matrix.from_global(T, ctx)
    M, F = psbd.ILU().set_up(A), psbd.LinearOperator(A.row_desc, B.apply, dtype, B.H.apply, variable=False)
    return (A, M, F), (S.toarray(), dense_form(M), T.toarray())


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_is_applied_and_solved_with(ctx, name, rng):
    operators, dense = parts(ctx, rng, float)
    E, expected, b = EXPRESSIONS[name](*operators), EXPRESSIONS[name](*dense), rng.random(24)
    B = psbd.Vector.from_global(b, E.row_desc)
    assert E.dtype == expected.dtype
    np.testing.assert_allclose(whole(E @ B), expected @ b, rtol=1e-11)
    result = psbd.solve(E, B, "gmres", rtol=1e-12)
    np.testing.assert_allclose(whole(result.x), np.linalg.solve(expected, b), rtol=1e-7)


@pytest.mark.serial
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_has_an_adjoint(ctx, name, rng):
    operators, dense = parts(ctx, rng, complex)
    E, x = EXPRESSIONS[name](*operators), random_values(rng, 24, complex)
    np.testing.assert_allclose(
        whole(E.H @ psbd.Vector.from_global(x, E.row_desc)), x @ EXPRESSIONS[name](*dense).conj()
    )


def test_an_expression_follows_the_values_of_its_parts(ctx, rng):
    S, b = definite_matrix(rng, 30, float), rng.random(30)
    A, B = system(ctx, S, b)
    solver = psbd.Solver(A + psbd.Jacobi().set_up(A), rtol=1e-12)
    for factor in (1, 3):
        A.scale(factor)
        expected = np.linalg.solve(factor * S.toarray() + np.diag(1 / S.diagonal() / factor), b)
        np.testing.assert_allclose(whole(solver.solve(B).x), expected)


@pytest.mark.parametrize("maxiter", [None, 30])
def test_a_schur_complement_holds_a_solver(ctx, maxiter, rng):
    S, T = laplacian(40) + 2 * sp.eye_array(40), random_matrix(rng, (12, 40), 30, float) + sp.eye_array(12, 40)
    A, B, g = psbd.Matrix.from_global(S, ctx), psbd.Matrix.from_global(T, ctx), rng.random(12)
    schur = B @ psbd.Solver(A, "cg", "jacobi", rtol=1e-14, maxiter=maxiter) @ B.T
    result = psbd.solve(schur, psbd.Vector.from_global(g, B.row_desc), rtol=1e-10)
    assert result.method == "cg"
    np.testing.assert_allclose(whole(result.x), np.linalg.solve(T @ np.linalg.solve(S.toarray(), T.T.toarray()), g))


def test_auto_asks_a_preconditioner_for_its_properties(ctx, rng):
    S = definite_matrix(rng, 30, float)
    A, b = system(ctx, S, rng.random(30))
    D, skewed = psbd.Matrix.from_global(sp.diags_array(1 / S.diagonal()), ctx), general_matrix(rng, 30, float)
    expected = [
        (D, "cg"),
        (D + psbd.IC().set_up(A), "cg"),
        (psbd.Matrix.from_global(skewed, ctx), "gmres"),
        (D.apply, "fgmres"),
        (psbd.LinearOperator(A.row_desc, D.apply, definite=True), "fcg"),
        (psbd.LinearOperator(A.row_desc, D.apply, definite=True, variable=False), "cg"),
    ]
    for M, method in expected:
        result = psbd.solve(A, b, preconditioner=M, rtol=1e-10)
        assert [attempt.method for attempt in result.attempts] == [method]
        np.testing.assert_allclose(whole(result.x), np.linalg.solve(S.toarray(), whole(b)), atol=1e-8)


def test_operators_that_do_not_fit_are_refused(ctx):
    M, N = (psbd.Jacobi().set_up(psbd.Matrix.from_global(laplacian(n), ctx)) for n in (8, 9))
    assert_refused(
        [
            (lambda: M + N, "second operator"),
            (lambda: M @ N, "second operator"),
            (lambda: M + 1, "second operand"),
            (lambda: M * M, "factor"),
            (lambda: M @ psbd.Vector.from_global(np.ones(9), N.row_desc), "x"),
        ]
    )


@pytest.mark.parametrize("method", ["cg", "bicgstab", "gmres"])
def test_functions_may_keep_and_change_their_operands_and_share_a_result(ctx, method):
    S = laplacian(30) + sp.eye_array(30) / 4
    A, b = system(ctx, S, np.arange(30.0))
    shared, kept = psbd.Vector.zeros(A.row_desc), []

    def product(x):
        A.apply(x, shared)
        x.local[:] = len(kept)
        kept.append(x)
        return shared

    def halve(r):
        return shared.axpby(0.5, r, beta=0)

    operator, M = (psbd.LinearOperator(A.row_desc, function) for function in (product, halve))
    result = psbd.solve(operator, b, method, M)
    assert true_residual(S, np.arange(30.0), result.x) <= 1e-8
    assert result.iterations == pytest.approx(psbd.solve(A, b, method, "jacobi").iterations, abs=1)
    assert all((x.local == number).all() for number, x in enumerate(kept))
    assert len(kept) == result.iterations * (2 if method == "bicgstab" else 1) + 1  # none after the stop, but the check


def test_a_rectangular_operator_is_neither_hermitian_nor_definite(ctx):
    A = psbd.Matrix.from_global(sp.eye_array(4, 6), ctx)
    composed = A @ psbd.LinearOperator(A.col_desc, lambda x: x)
    assert [A.is_hermitian, A.is_definite, composed.is_hermitian, composed.is_definite] == [False] * 4
    with pytest.raises(psbd.InputError, match="needs a square matrix, but this one is 4 x 6"):
        _ = A.traits


def test_symmetry_is_not_judged_from_rows_and_columns_that_are_divided_differently(ctx):
    A = psbd.Matrix.from_global(laplacian(6), ctx)
    A = A.redistribute(A.row_desc, psbd.Descriptor.from_owned(A.row_desc.owned[::-1], ctx))
    for operator in (A, A @ psbd.LinearOperator(A.col_desc, lambda x: x)):
        with pytest.raises(psbd.InputError, match="divided among the ranks alike"):
            _ = operator.is_hermitian

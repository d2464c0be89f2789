"""Singular systems, against the pseudo-inverse."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import psbd
from psbd import linalg
from tests.support import (
    assert_refused,
    grid,
    laplacian,
    neumann,
    system,
    true_residual,
    whole,
)

AMG = psbd.AMG(coarsest=20)
WEIGHTS = sp.diags_array(np.random.default_rng(0).uniform(1, 3, 144))
SYMMETRIC = {
    "one part": neumann(16),
    "several parts": sp.block_diag([neumann(12), 0.3 * neumann(9), neumann(2)]),
    "a part that is held": sp.block_diag([neumann(12), grid(8, 8), neumann(2)]),
}
NONSYMMETRIC = {"rows": neumann(12, 0.1), "columns": neumann(12, 0.1).T, "scaled rows": WEIGHTS @ neumann(12)}


def sides(S, rng):
    """Return a vector of norm 1 in the range, and one that is orthogonal to the range."""
    Y, b = scipy.linalg.null_space(S.toarray().conj().T), rng.standard_normal(S.shape[0])
    b, y = b - Y @ (Y.conj().T @ b), Y.sum(axis=1)
    return b / np.linalg.norm(b), y / np.linalg.norm(y)


def assert_least_squares(S, b, x, is_shortest=False):
    pseudo_inverse = np.linalg.pinv(S.toarray(), rcond=1e-12)
    expected = pseudo_inverse @ b
    x = x if is_shortest else pseudo_inverse @ (S @ x)
    assert np.linalg.norm(x - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("name", SYMMETRIC)
def test_a_b_that_is_off_by_less_than_rtol_converges_as_fast_as_a_consistent_one(ctx, name, rng):
    S, (b, y) = SYMMETRIC[name], sides(SYMMETRIC[name], rng)
    consistent = psbd.solve(*system(ctx, S, b, "csr"), "cg", AMG)
    for size in (1e-9, 9e-9):
        result = psbd.solve(*system(ctx, S, b + size * y, "csr"), "cg", AMG)
        assert true_residual(S, b + size * y, result.x) <= 1e-8
        assert result.iterations <= consistent.iterations + 1
        assert_least_squares(S, b, whole(result.x))


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("name", SYMMETRIC | NONSYMMETRIC)
@pytest.mark.parametrize("choices", [("auto", "auto"), ("gmres", "jacobi")], ids=["auto", "gmres"])
def test_the_tolerance_is_met_if_it_can_be_and_else_the_inconsistency_is_named(ctx, name, choices, rng):
    S = (SYMMETRIC | NONSYMMETRIC)[name]
    b, y = sides(S, rng)
    assert true_residual(S, b + 8e-9 * y, psbd.solve(*system(ctx, S, b + 8e-9 * y, "csr"), *choices).x) <= 1e-8
    with pytest.raises(psbd.ConvergenceError, match=r"inconsistent: 1\.00e-03 of b") as caught:
        psbd.solve(*system(ctx, S, b + 1e-3 * y, "csr"), *choices)
    result = caught.value.result
    assert (result.reason, result.inconsistency) == ("inconsistent", pytest.approx(1e-3, rel=1e-4))
    assert result.iterations < 400
    assert_least_squares(S, b, whole(result.x))


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("criterion", psbd.krylov.CRITERIA)
def test_no_criterion_accepts_an_x_that_has_blown_up(ctx, criterion, rng):
    for S in (neumann(12), WEIGHTS @ neumann(12) @ WEIGHTS):  # the second's null space is not found
        b, y = sides(S, rng)
        for choices in (("cg", "jacobi"), ("gmres", "lu")):
            result = psbd.solve(*system(ctx, S, b + 0.01 * y, "csr"), *choices, criterion=criterion, check=False)
            assert not result.converged
            assert result.relative_residual <= 1


def test_a_b_that_lies_in_the_null_space_gives_zero(ctx):
    A, b = system(ctx, neumann(6), np.full(36, 0.1), "csr")
    result = psbd.solve(A, b, check=False)
    assert (result.reason, result.iterations, result.x.norm()) == ("inconsistent", 0, 0)
    A.set_nullspace()
    result = psbd.solve(A, b, x0=b)
    assert (result.inconsistency, result.x.norm()) == (pytest.approx(1), 0)


def test_a_small_shift_is_no_null_space(ctx, rng):
    S, b = neumann(8) + 1e-7 * sp.eye_array(64), rng.random(64)
    result = psbd.solve(*system(ctx, S, b, "csr"), rtol=1e-6)
    assert result.inconsistency is None
    np.testing.assert_allclose(whole(result.x), np.linalg.solve(S.toarray(), b), rtol=1e-5)


def test_x_keeps_the_constant_of_x0(ctx, rng):
    A, b = system(ctx, neumann(8), sides(neumann(8), rng)[0], "csr")
    assert whole(psbd.solve(A, b, "cg", "lu", x0=0 * b + 5).x).mean() == pytest.approx(5)


@pytest.mark.parametrize("name", SYMMETRIC | {"rows": None, "scaled rows": None})
def test_with_a_declared_null_space_b_is_projected_and_x_is_the_shortest(ctx, name, rng):
    S = (SYMMETRIC | NONSYMMETRIC)[name]
    b, y = sides(S, rng)
    A, B = system(ctx, S, 4 * b + 3 * y, "csr")
    A.set_nullspace()
    for matrix, factor in ((A, 1), (2 * A.copy(), 2)):
        result = psbd.solve(matrix, B, x0=0 * B + 7)
        assert (result.is_projected, result.inconsistency) == (True, pytest.approx(0.6))
        assert "removed 6.00e-01 of b" in result.message
        assert_least_squares(S, 4 * b, factor * whole(result.x), is_shortest=True)
    A.set_nullspace([])
    assert psbd.solve(A, B, check=False).reason == "inconsistent"


@pytest.mark.parametrize("gives_left", [True, False])
def test_any_vectors_can_be_declared(ctx, gives_left, rng):
    U, V = (np.linalg.qr(rng.standard_normal((20, 20)))[0] for _ in range(2))
    S, b = sp.csr_array(U * np.r_[0, 0, 1 + rng.random(18)] @ (U + 0.1 * V).T), rng.random(20)
    A, B = system(ctx, S, b, "csr")
    right, left = (scipy.linalg.null_space(M) @ rng.random((2, 3)) for M in (S.toarray(), S.toarray().T))  # dependent
    right, left = (psbd.MultiVector.from_global(vectors, A.row_desc) for vectors in (right, left))
    A.set_nullspace(right, left if gives_left else None)
    assert_least_squares(S, b, whole(psbd.solve(A, B, "gmres", "jacobi").x), is_shortest=True)


@pytest.mark.serial
@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.1), ("complex128", 1 + 0.5j)])
def test_other_types(ctx, dtype, factor, rng):
    S, (b, y) = (factor * neumann(10)).astype(dtype), sides(neumann(10), rng)
    A, B = system(ctx, S, (b + 0.01 * y).astype(dtype), "csr")
    assert psbd.solve(A, B, check=False).reason == "inconsistent"
    A.set_nullspace()
    for preconditioner in ("auto", "lu"):
        x = whole(psbd.solve(A, B, preconditioner=preconditioner).x)
        np.testing.assert_allclose(x, np.linalg.pinv(neumann(10).toarray(), rcond=1e-12) @ b / factor, atol=1e-3)


def test_what_is_no_null_space_is_refused(ctx):
    A, ones = system(ctx, neumann(4), np.ones(16))
    held, ramp = psbd.Matrix.from_global(laplacian(16), ctx), psbd.Vector.from_global(np.arange(16), A.row_desc)
    assert_refused(
        [
            (held.set_nullspace, "rows do not sum to zero"),
            (lambda: A.set_nullspace([ones, ramp]), "does not map vector 1"),
            (lambda: A.set_nullspace(ones, ramp), "adjoint does not map"),
            (lambda: A.set_nullspace(0 * ones), "is zero"),
            (lambda: A.set_nullspace(np.ones(16)), "must be a psbd.Vector"),
        ]
    )
    A.set_nullspace(ones)
    A.scale(right=ramp + 1)
    assert_refused([(lambda: psbd.solve(A, ramp), "call set_nullspace again")])


@pytest.mark.serial
def test_minres_ends_near_the_least_residual_of_any_singular_matrix(device, rng):
    S = WEIGHTS @ neumann(12) @ WEIGHTS
    for A, matrix in ((neumann(12),) * 2, (aslinearoperator(neumann(12)), neumann(12)), (S, S)):
        b, y = sides(matrix, rng)
        x, info = linalg.minres(A, b + 1e-3 * y, device=device)
        assert info != 0
        assert np.linalg.norm(b + 1e-3 * y - matrix @ x) < 1.3e-3

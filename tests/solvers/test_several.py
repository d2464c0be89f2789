"""Right-hand sides that advance together: each must get what it would get alone."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import psbd
from psbd.krylov import Driver
from psbd.krylov.progress import Pace
from psbd.solvers.agenda import Agenda
from tests.support import (
    FORMATS_MOSTLY_SERIAL,
    assert_honest,
    convection,
    definite_matrix,
    distributed,
    general_matrix,
    matrix_for,
    neumann,
    random_descriptor,
    random_values,
    whole,
)


@contextmanager
def alone():
    """Yield a mock that counts the attempts for one right-hand side."""
    with mock.patch.object(Driver, "solve", autospec=True, side_effect=Driver.solve) as solve:
        yield solve


def sides(rng, S, count):
    """Of very different sizes."""
    sizes = 10.0 ** rng.integers(-9, 9, count)
    return (random_values(rng, (S.shape[0], count), S.dtype) * sizes).astype(S.dtype)


def check_together(ctx, rng, S, *choice, count=4, format="auto", tolerance=1e-5, stragglers=0, **options):
    A, B = distributed(S, random_descriptor(ctx, S.shape[0], rng), format=format), sides(rng, S, count)
    solver, several = psbd.Solver(A, *choice), psbd.MultiVector.from_global(B, A.row_desc)
    with alone() as attempts:
        results = solver.solve(several, **options)
    assert attempts.call_count <= stragglers
    assert np.array_equal(whole(several), B)
    exact = np.linalg.solve((S.T if options.get("transpose") == "T" else S).toarray().astype(complex), B)
    for k, result in enumerate(results):
        assert (result.converged, result.x.dtype, len(result.attempts)) == (True, S.dtype, 1)
        assert np.linalg.norm(whole(result.x) - exact[:, k]) <= tolerance * np.linalg.norm(exact[:, k])
        assert len(result.history) == result.iterations + 1
    single = solver.solve(several[1], **options)
    assert abs(single.iterations - results[1].iterations) <= 1 + single.iterations // 10
    return solver, several, results


@pytest.mark.parametrize("method", ["cg", "minres", "bicg", "bicgstabl", "gcr"])
def test_methods(ctx, rng, method):
    check_together(ctx, rng, matrix_for(method, rng, 90, np.dtype(float)), method, "jacobi")


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("method", "dtype"), [("cg", "float32"), ("gmres", "complex128")])
def test_other_types(ctx, rng, method, dtype):
    check_together(ctx, rng, matrix_for(method, rng, 90, np.dtype(dtype)), method, "jacobi", tolerance=1e-3)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("format", FORMATS_MOSTLY_SERIAL)
def test_every_format(ctx, rng, format):
    check_together(ctx, rng, definite_matrix(rng, 300, float), "cg", "none", format=format)


@pytest.mark.parametrize("preconditioner", ["ilu", "schwarz", "lu"])
def test_preconditioners_with_restarts(ctx, rng, preconditioner):
    check_together(ctx, rng, convection(12), psbd.GMRES(restart=7), preconditioner, stragglers=1)


@pytest.mark.two_ranks_suffice
def test_multigrid_in_groups_repeats_and_follows_new_values(ctx, rng):
    solver, several, results = check_together(ctx, rng, convection(45, 0), "cg", "amg", count=27)
    for first, again in zip(results, solver.solve(list(several)), strict=True):
        assert np.array_equal(whole(first.x), whole(again.x))
    solver.A.scale(4.0)
    for first, scaled in zip(results, solver.solve(several), strict=True):
        assert (first.x - 4 * scaled.x).norm() <= 1e-6 * first.x.norm()


def test_the_transpose(ctx, rng):
    check_together(ctx, rng, general_matrix(rng, 90, float), "bicgstab", "jacobi", transpose="T")


@pytest.mark.two_ranks_suffice
def test_an_inner_solver(ctx, rng):
    S = definite_matrix(rng, 90, float)
    A, B = psbd.Matrix.from_global(S, ctx), sides(rng, S, 4)
    with alone() as attempts:
        results = psbd.solve(
            A, psbd.MultiVector.from_global(B, A.row_desc), "fcg", psbd.Solver(A, "cg", "jacobi", maxiter=3)
        )
    assert attempts.call_count == 0
    for b, result in zip(B.T, results, strict=True):
        assert_honest(S, b, result)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_rows_of_different_sizes(ctx, rng, method):
    D = sp.diags_array(10.0 ** rng.integers(-3, 3, 90))
    S = sp.csr_array(D @ definite_matrix(rng, 90, float) @ D)
    A, X = psbd.Matrix.from_global(S, ctx), sla.inv(D.tocsc()) @ sides(rng, S, 4)
    results = psbd.solve(A, psbd.MultiVector.from_global(S @ X, A.row_desc), method, "jacobi")
    for x, result in zip(X.T, results, strict=True):
        assert result.criterion == "scaled"
        assert_honest(S, S @ x, result)
        assert np.linalg.norm(D @ (whole(result.x) - x)) <= 1e-4 * np.linalg.norm(D @ x)


def test_each_stops_by_itself_from_its_own_guess(ctx, rng):
    S = convection(12, 0)
    A, X = psbd.Matrix.from_global(S, ctx), rng.standard_normal((144, 4))
    X[:, 0], X[:, 1] = 0, np.linalg.eigh(S.toarray())[1][:, 0]
    guesses = X * [1, 0, 1, 0] + rng.standard_normal(X.shape) * [1, 0, 0, 1]
    B, x0 = (psbd.MultiVector.from_global(each, A.row_desc) for each in (S @ X, guesses))
    results = psbd.solve(A, B, "cg", "jacobi", x0=x0)
    assert [result.iterations for result in results[:3]] == [0, 1, 0]
    assert results[3].iterations > 20
    np.testing.assert_allclose(np.column_stack([whole(result.x) for result in results]), X, atol=1e-5)
    assert np.array_equal(whole(x0), guesses)


def test_one_that_fails_does_not_spoil_the_others(ctx, rng):
    """Only the second reaches the part of the matrix that is not definite."""
    S = sp.csr_array(sp.block_diag([convection(10, 0), convection(6, 0) - 3.3 * sp.eye_array(36)]))
    A, B = psbd.Matrix.from_global(S, ctx), rng.standard_normal((136, 4))
    B[100:, [0, 2, 3]] = 0
    with pytest.raises(psbd.ConvergenceError, match="right-hand side 1") as caught:
        psbd.solve(A, psbd.MultiVector.from_global(B, A.row_desc), "cg", "none")
    assert [str(result.reason) for result in caught.value.results] == ["converged", "indefinite", *["converged"] * 2]
    for b, result in zip(B.T, caught.value.results, strict=True):
        assert_honest(S, b, result)
        assert sum(attempt.iterations for attempt in result.attempts) == result.iterations


def test_one_that_the_host_stops_goes_on_alone_from_its_x(ctx, rng):
    S, verdicts = convection(12, 0), iter([False, True])
    A, B = psbd.Matrix.from_global(S, ctx), rng.standard_normal((144, 4))
    solver, several = psbd.Solver(A, "cg", "jacobi"), psbd.MultiVector.from_global(B, A.row_desc)
    with mock.patch.object(Agenda, "pace_of", return_value=Pace(10, lambda *_: next(verdicts, False))):
        results = solver.solve(several)
    for k, result in enumerate(results):
        assert_honest(S, B[:, k], result)
        undisturbed = solver.solve(several[k])
        np.testing.assert_allclose(result.history[:11], undisturbed.history[:11], rtol=1e-8)
        assert (result.iterations > undisturbed.iterations + 1) == (k == 1)


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_singular_system(ctx, rng, is_declared):
    S = neumann(12)
    A, B = psbd.Matrix.from_global(S, ctx), rng.standard_normal((144, 4))
    B[:, 1:] -= B[:, 1:].mean(axis=0)
    if is_declared:
        A.set_nullspace()
    with alone() as attempts:
        results = psbd.solve(A, psbd.MultiVector.from_global(B, A.row_desc), "cg", "jacobi", check=False)
    assert attempts.call_count == 0
    assert [result.converged for result in results] == [is_declared, True, True, True]
    assert results[0].inconsistency > 1e-3
    np.testing.assert_allclose(
        np.column_stack([whole(r.x) for r in results]), np.linalg.pinv(S.toarray(), 1e-10) @ B, atol=1e-5
    )


def test_limits_and_bad_input(ctx, rng):
    S = convection(12, 0)
    A, B = psbd.Matrix.from_global(S, ctx), rng.standard_normal((144, 4))
    solver, several = psbd.Solver(A, "cg", "jacobi"), psbd.MultiVector.from_global(B, A.row_desc)
    for b, result in zip(several, solver.solve(several, maxiter=5, check=False), strict=True):
        assert (result.reason, result.iterations) == ("iteration_limit", 5)
        np.testing.assert_allclose(result.history, solver.solve(b, maxiter=5, check=False).history, rtol=1e-9)
    assert {result.reason for result in solver.solve(several, time_limit=0, check=False)} == {"time_limit"}
    several[1] = several[1] * np.inf
    with pytest.raises(psbd.InputError, match="of b, counting from 0, is"):
        solver.solve(several)


def test_what_takes_one_vector_goes_in_turn(ctx, rng):
    S = definite_matrix(rng, 60, float)
    A, B = psbd.Matrix.from_global(S, ctx), sides(rng, S, 4)
    results = psbd.solve(A, psbd.MultiVector.from_global(B, A.row_desc), "cg", lambda r: 0.5 * r)
    for b, result in zip(B.T, results, strict=True):
        assert_honest(S, b, result)


def test_groups_are_narrower_in_little_memory(ctx, rng):
    S = definite_matrix(rng, 90, float)
    with mock.patch.object(ctx.backend, "memory_share", return_value=2 * 5 * 18 * 8 * 90):
        solver, *_ = check_together(ctx, rng, S, "cg", "jacobi", count=12)
    assert [columns for _, columns in solver._runner.held._joint] == [4] or ctx.size > 1


def test_messages_are_shared(ctx, rng):
    solver, several, _ = check_together(ctx, rng, convection(12, 0), "cg", "jacobi")
    counts = [ctx.comm.communications]
    for b in several[0], several:
        solver.solve(b)
        counts.append(ctx.comm.communications)
    assert counts[2] - counts[1] <= 1.3 * (counts[1] - counts[0])

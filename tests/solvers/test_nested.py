"""A solver as the preconditioner of another."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import psbd
from psbd.krylov import Operators, Workspace
from tests.support import METHODS_MOSTLY_SERIAL, convection, laplacian, matrix_for, system, whole

pytestmark = pytest.mark.two_ranks_suffice


def recorded_application(M):
    work = Workspace(M.row_desc, M.dtype, Operators(M.A, M))
    M.refresh()
    psbd.Richardson().record(work)
    return work.steps["iteration"]


@pytest.mark.parametrize("method", METHODS_MOSTLY_SERIAL)
def test_an_inner_solver_takes_the_steps_that_it_takes_alone(ctx, method, rng):
    S, b = matrix_for(method, rng, 60, float), 1e-30 * rng.random(60)
    A, B = system(ctx, S, b)
    inner = psbd.Solver(A, method, "jacobi", maxiter=2, rtol=0)
    first = whole(inner @ B)
    second = first + whole(inner @ psbd.Vector.from_global(b - S @ first, A.row_desc))
    result = psbd.solve(A, B, "richardson", inner, maxiter=2, check=False)
    assert result.relative_residual < 0.5
    np.testing.assert_allclose(whole(result.x), second, rtol=1e-9, atol=1e-42)


@pytest.mark.serial
def test_few_inner_iterations_stay_in_the_graph(ctx):
    A, _ = psbd.gallery.problem("poisson3d:8", ctx)
    assert all(step.capturable for step in recorded_application(psbd.Solver(A, "cg", "amg", maxiter=3)))
    assert not all(step.capturable for step in recorded_application(psbd.Solver(A, "cg", "amg", rtol=0.1)))


@pytest.mark.parametrize("limits", [{"maxiter": 2}, {"maxiter": 20, "rtol": 1e-2}, {"rtol": 1e-2}], ids=str)
def test_an_inner_solver_keeps_its_set_up_and_follows_new_values(ctx, limits, rng, monkeypatch):
    S, b = convection(20, speed=0).tocoo(), rng.random(400)
    A, B = system(ctx, S, b)
    outer = psbd.Solver(A, preconditioner=psbd.Solver(A, "cg", "amg", **limits), rtol=1e-10)
    monkeypatch.setattr(psbd.AMG, "analyse", None)
    for shift in (0, 0.3):
        A.updater(S.row, S.col, "overwrite").set(S.data + shift * (S.row == S.col))
        result = outer.solve(B)
        assert (result.method, result.preconditioner) == ("fcg", "solver")
        assert result.iterations <= 8
        np.testing.assert_allclose(whole(result.x), spla.spsolve((S + shift * sp.eye_array(400)).tocsc(), b))


def test_solvers_nest_twice_and_in_mixed_precision(ctx, rng):
    S, b = convection(12), rng.random(144)
    A, B = system(ctx, S, b)
    innermost = psbd.Solver(A.copy(dtype="float32"), "richardson", "ilu", maxiter=2)
    result = psbd.solve(A, B, preconditioner=psbd.Solver(A, "fgmres", innermost, maxiter=3), rtol=1e-11)
    assert result.method == "fgmres"
    assert result.iterations < psbd.solve(A, B, "gmres", "ilu", rtol=1e-11).iterations / 2
    np.testing.assert_allclose(whole(result.x), spla.spsolve(S.tocsc(), b))


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_an_inner_solve_that_ends_early_leaves_its_answer_alone(ctx, method):
    A, b = system(ctx, sp.diags_array(np.arange(1.0, 21)), np.ones(20))
    result = psbd.solve(A, b, "fgmres", psbd.Solver(A, method, "jacobi", maxiter=10))
    assert result.iterations == 1
    np.testing.assert_allclose(whole(result.x), 1 / np.arange(1, 21))


def test_a_solver_without_maxiter_does_not_pass_a_failure_on_as_a_product(ctx):
    A, b = system(ctx, laplacian(20) - sp.eye_array(20), np.arange(20.0))
    with pytest.raises(psbd.ConvergenceError, match="serves as an operator"):
        psbd.Solver(A, "cg", "none") @ b

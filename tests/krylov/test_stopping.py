import numpy as np
import pytest

import psbd
from tests.support import definite_matrix, grid, laplacian, matrix_for, system, true_residual, whole

pytestmark = pytest.mark.two_ranks_suffice


def backward_error(S, b, x):
    x = whole(x)
    return abs(b - S @ x).max() / (abs(S).sum(axis=1).max() * abs(x).max() + abs(b).max())


def test_the_first_residual_can_be_the_yardstick(ctx, rng):
    S, b = definite_matrix(rng, 80, float), rng.random(80)
    A, B = system(ctx, S, b)
    x0 = psbd.Vector.from_global(np.linalg.solve(S.toarray(), b) + 1e-4, A.col_desc)
    result = psbd.solve(A, B, rtol=1e-3, x0=x0, criterion="initial")
    assert result.error == pytest.approx(true_residual(S, b, result.x) / true_residual(S, b, x0))
    assert result.history[-1] <= 1e-3 * result.history[0] < result.history[-2]


def test_an_absolute_tolerance_ends_the_solve_if_it_is_the_looser(ctx, rng):
    S, b = definite_matrix(rng, 80, float), 1e4 * rng.random(80)
    solver = psbd.Solver(psbd.Matrix.from_global(S, ctx), atol=2.0)
    B = psbd.Vector.from_global(b, solver.A.row_desc)
    result = solver.solve(B)
    assert np.linalg.norm(b - S @ whole(result.x)) <= 2 < result.history[-2] * np.linalg.norm(b)
    assert solver.solve(B, rtol=0.1).iterations < result.iterations < solver.solve(B, atol=0).iterations


def test_the_backward_error_is_watched_without_disturbing_the_method(ctx, method, rng):
    S, b = matrix_for(method, rng, 80, float), rng.random(80)
    A, B = system(ctx, S, b)
    solver = psbd.Solver(A, method, "jacobi", rtol=1e-6)
    backward, usual = solver.solve(B, criterion="backward"), solver.solve(B)
    assert backward.error == pytest.approx(backward_error(S, b, backward.x), rel=1e-6)
    assert backward.error <= 1e-6
    assert 0 < backward.iterations <= usual.iterations
    assert np.array_equal(backward.history[:-1], usual.history[: backward.iterations])


def test_the_backward_error_stops_early_where_x_is_large(ctx):
    S, b = grid(30, 30), np.ones(900)
    result = psbd.solve(*system(ctx, S, b), "cg", "jacobi", rtol=1e-6, criterion="backward")
    assert 1e-7 < backward_error(S, b, result.x) <= 1e-6
    assert result.relative_residual > 1e-5
    assert "backward error" in result.message


def test_the_callback_sees_every_iteration_and_can_stop_them(ctx, method, rng):
    S, b, seen = matrix_for(method, rng, 80, float), rng.random(80), []
    A, B = system(ctx, S, b)
    solver = psbd.Solver(A, method, "jacobi", rtol=1e-4)
    result = solver.solve(B, callback=lambda *pair: seen.append(pair))
    assert seen[:-1] == list(enumerate(result.history))[1:-1]
    assert seen[-1] == (result.iterations, pytest.approx(result.relative_residual))

    stopped = solver.solve(B, callback=lambda iteration, _: iteration == 2 and ctx.rank == ctx.size - 1)
    assert (stopped.converged, stopped.reason, stopped.iterations) == (False, "stopped", 2)
    assert true_residual(S, b, stopped.x) == pytest.approx(result.history[2])


def test_a_callback_may_solve_too_and_may_raise(ctx):
    A, b = system(ctx, laplacian(6), np.ones(6))
    inner = []
    outer = psbd.solve(A, b, callback=lambda *_: inner.append(psbd.solve(A, 2 * b).x))
    np.testing.assert_allclose([whole(x) for x in inner], [2 * whole(outer.x)] * outer.iterations)
    with pytest.raises(OverflowError):
        psbd.solve(A, b, callback=lambda *_: 2.0**10_000)
    assert np.array_equal(psbd.solve(A, b).history, outer.history)


def test_a_watcher_on_one_rank_sees_the_history(ctx, monkeypatch):
    monkeypatch.setattr(psbd.krylov.recurrence, "BETWEEN_GLANCES", -1)
    seen = []
    ctx.watcher = None if ctx.rank else lambda *pair: seen.append(pair)
    result = psbd.solve(*psbd.gallery.problem("poisson3d:16", ctx, "csr"), "cg", "jacobi")
    assert ctx.rank or seen[-1][0] == result.iterations
    for iteration, residual in seen:
        assert residual == pytest.approx(result.history[iteration], rel=1e-3)

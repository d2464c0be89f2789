"""Multigrid after the matrix's values have changed."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.precond.amg.aggregation import smoothed
from tests import solids
from tests.precond.support import DEEP, dense_levels, plane, without_boundary
from tests.support import (
    distributed,
    laplacian,
    random_descriptor,
    system,
    true_residual,
    whole,
)


def test_new_values_reuse_the_aggregates_the_patterns_and_the_recording(ctx, rng, monkeypatch):
    S, options = plane().tocoo(), psbd.AMG(**DEEP)
    A, b = system(ctx, S, rng.random(576), "csr")
    solver, M, updater = psbd.Solver(A, "cg", options), options.set_up(A), A.updater(S.row, S.col, "overwrite")
    before = whole(M @ b)
    monkeypatch.delattr(smoothed, "aggregate")
    shifted = S.data * 7 + (S.row == S.col) * rng.random(S.nnz)
    for values, is_recorded_again in [(shifted, False), (S.data * 1e40, True)]:
        with monkeypatch.context() as patch:
            if not is_recorded_again:
                patch.delattr(psbd.solvers.preparation, "Recurrence")
            updater.set(values)
            result = solver.solve(b)
        assert true_residual(sp.csr_array((values, S.coords)), whole(b), result.x) <= 1e-8
        assert result.iterations <= 13
        assert result.hierarchy.dtype == ("float64" if is_recorded_again else "float32")
        if not is_recorded_again:
            (fine, _, P, _), (coarse, factors, _, _) = dense_levels(M)[:2]
            np.testing.assert_allclose(coarse, factors[:, None] * (P.T @ fine @ P) * factors, atol=1e-5)
            updater.set(S.data * 4)
            np.testing.assert_allclose(4 * whole(M @ b), before, rtol=1e-5)


def test_a_refresh_filters_weak_entries_as_a_set_up_does(ctx, rng):
    S = sp.csr_array(sp.kronsum(laplacian(20), laplacian(20) / 50) + sp.diags_array(99.0 * (rng.random(400) < 0.05)))
    A = distributed(S, random_descriptor(ctx, 400, rng), format="csr")
    M = psbd.AMG(precision="double", **DEEP).set_up(A)
    before = dense_levels(M)
    A.scale(4)
    for old, new in zip(before[:-1], dense_levels(M), strict=False):
        np.testing.assert_allclose(new[2], old[2], atol=1e-12)


def test_a_matrix_that_grows_elliptic_gets_the_levels_that_it_needs(ctx):
    S = plane().tocoo()
    A, b = system(ctx, S, np.ones(576), "csr")
    updater, solver, depths = A.updater(S.row, S.col, "overwrite"), None, []
    for step in (1e-3, 1e-2, 1e3):
        updater.set((S.row == S.col) + step * S.data)
        solver = solver or psbd.Solver(A, "cg", psbd.AMG(**DEEP))
        depths.append(len(solver.solve(b, maxiter=13).hierarchy.levels))
    assert depths[0] == depths[1] == 1 < depths[2]


def test_a_refresh_follows_a_change_in_a_few_rows(ctx, rng):
    """The stiff spot gives the coarse levels a few larger eigenvalues, which their smoothers must not miss."""
    edges = sp.triu(plane(60), 1).tocoo()
    is_in_spot = (abs(edges.row // 60 - 30) < 4) & (abs(edges.row % 60 - 30) < 4)

    def matrix(stiffness):
        W = sp.csr_array((edges.data * np.where(is_in_spot, stiffness, 1), edges.coords), edges.shape)
        return sp.coo_array(without_boundary(W + W.T) + sp.eye_array(3600) / 1000)

    S, b = matrix(1), rng.random(3600)
    A, B = system(ctx, S, b, "csr")
    solver, S = psbd.Solver(A, "cg", psbd.AMG(**DEEP)), matrix(10 ** rng.uniform(0, 3, edges.nnz))
    A.updater(S.row, S.col, "overwrite").set(S.data)
    assert true_residual(S, b, solver.solve(B, maxiter=80).x) <= 1e-8


def with_mass(body):
    """Return a body's stiffness and a mass matrix on its pattern, which joins the rows of one component."""
    K = body.S.tocoo()
    joined = sp.csr_array((1.0 * (body.components[K.row] == body.components[K.col]), K.coords))
    return K, (joined + sp.diags_array(joined.sum(axis=1)))[K.coords] / 16


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("dtype", "method", "coarsening", "weight"),
    [("d", "cg", "auto", 1e4), ("d", "cg", "auto", 3), ("f", "cg", "auto", 1e4), ("d", "gmres", "air", 1e4)],
)
def test_a_solid_whose_time_step_grows_is_solved_like_a_fresh_one(ctx, rng, dtype, method, coarsening, weight):
    K, mass = with_mass(solids.elastic(30, 30).clamped())
    short, long = (sp.csr_array(((K.data + w * mass).astype(dtype), K.coords)) for w in (weight, 1e-4))
    b = long @ rng.random(K.shape[0]).astype(dtype)
    (A, B), (fresh, _) = (system(ctx, S, b, "csr") for S in (short, long))
    kept, new = (psbd.Solver(M, method, psbd.AMG(coarsening=coarsening), rtol=1e-5) for M in (A, fresh))
    kept.solve(B)
    A.updater(K.row, K.col, "overwrite").set(long[K.coords])
    result = kept.solve(B)
    assert [attempt.reason for attempt in result.attempts] == ["converged"]
    assert result.iterations <= new.solve(B).iterations + 1
    assert true_residual(long, b, result.x) <= 2e-5


def test_many_fixed_values_and_a_growing_mass_do_not_make_a_refresh_aggregate(ctx, rng, monkeypatch):
    free = sp.diags_array(1.0 * (np.arange(576) > 200))
    S = sp.coo_array(free @ plane() @ free + sp.eye_array(576) - free)
    A, b = system(ctx, S, rng.random(576), "csr")
    solver = psbd.Solver(A, "cg", psbd.AMG(**DEEP))
    monkeypatch.delattr(smoothed, "aggregate")
    for shift in (0, 10, 0):
        A.updater(S.row, S.col, "overwrite").set(S.data + shift * (S.row == S.col))
        assert solver.solve(b).iterations <= 13


def test_a_swinging_time_step_leaves_the_levels_below_a_dominant_one_alone(ctx, rng, monkeypatch):
    S = plane().tocoo()
    A, b = system(ctx, S, rng.random(576), "csr")
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsest=4))
    monkeypatch.delattr(smoothed, "aggregate")
    for shift in (12, 0, 20, 0):
        A.updater(S.row, S.col, "overwrite").set(S.data + shift * (S.row == S.col))
        assert solver.solve(b).iterations <= 13


def test_a_level_that_one_rank_had_alone_can_be_shared_after_new_values(ctx, rng, monkeypatch):
    S = sp.coo_array(plane() + 0.2 * sp.eye_array(576))
    A, b = system(ctx, S, rng.random(576), "csr")
    least_rows = f"psbd.precond.amg.coarsening._{'GPU' if ctx.backend.asynchronous else 'CPU'}_ROWS"
    monkeypatch.setattr(least_rows, 10)
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsest=2))
    monkeypatch.setattr(least_rows, 1)
    monkeypatch.setattr("psbd.precond.amg.drift.Dominance.has_drifted", lambda _, problem: problem.depth == 1)
    A.scale(2.0)
    assert true_residual(2 * S, whole(b), solver.solve(b).x) <= 1e-8

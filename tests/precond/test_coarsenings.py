"""Classical coarsening, the coarsenings for convection, and the choice among them."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.utils.dtypes import SCALAR_TYPES
from tests.precond.support import DEEP, dense, dense_levels, of_each_level, plane, solved
from tests.support import distributed, laplacian, mostly_serial, random_descriptor, system, true_residual, whole

TWO_SIDED = ["petrov-galerkin", "air"]


def vortex(n, peclet, central=0.0):
    """A closed flow on n x n points, with upwind differences or with a share of central ones."""
    y, x = np.meshgrid(*[np.pi * (np.arange(n) + 1) / (n + 1)] * 2, indexing="ij")
    S, eye = sp.kronsum(laplacian(n), laplacian(n)) / peclet, sp.eye_array(n)
    for axis, speed in enumerate([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)]):
        for sign in (1, -1):
            behind, ahead = sp.eye_array(n, k=-sign), sp.eye_array(n, k=sign)
            line = (1 - central) * (eye - behind) + central * (ahead - behind) / 2
            S = S + sp.diags_array(np.maximum(sign * speed.ravel(), 0)) @ sp.kron(*[eye, line][:: 1 - 2 * axis])
    return sp.csr_array(S)


def first_level(ctx, S, rng, coarsening):
    """Return the scaled matrix, its factors, P, R and the next level before its scaling."""
    A = distributed(S, random_descriptor(ctx, S.shape[0], rng), format="csr")
    M = psbd.AMG(coarsening=coarsening, precision="double", **DEEP).set_up(A)
    (fine, factors, P, _), (coarse, coarse_factors, _, _) = dense_levels(M)[:2]
    Q = of_each_level(M, lambda level: level.Q and dense(level.Q()))[0]
    return fine, factors, P, (P if Q is None else Q).conj().T, coarse / np.outer(coarse_factors, coarse_factors)


def test_classical_interpolation_is_ext_i_on_a_maximal_independent_set(ctx, rng):
    fine, factors, P, R, coarse = first_level(ctx, plane(12), rng, "classical")
    np.testing.assert_allclose(coarse, R @ fine @ P, atol=1e-12)
    W = P * factors[:, None]
    W /= W.max()
    points = W.argmax(axis=0)
    is_coarse, beside = np.isin(np.arange(144), points), fine - np.eye(144)
    np.testing.assert_allclose(W[points], np.eye(points.size), atol=1e-14)
    assert not beside[np.ix_(points, points)].any()
    assert beside[np.ix_(~is_coarse, points)].any(axis=1).all()
    for i in np.flatnonzero(~is_coarse):
        weights, diagonal = beside[i, points], 1.0
        for j in np.flatnonzero(beside[i] * ~is_coarse):
            share = beside[i, j] / (beside[j, points].sum() + beside[j, i])
            weights, diagonal = weights + share * beside[j, points], diagonal + share * beside[j, i]
        kept = W[i] != 0
        assert kept.sum() <= 4
        assert abs(weights[kept]).min() >= abs(weights[~kept]).max() - 1e-6
        expected = -weights[kept] / diagonal * weights.sum() / weights[kept].sum()
        np.testing.assert_allclose(W[i, kept], expected, atol=1e-12)


def test_air_restricts_a_line_of_advection_ideally(ctx, rng):
    """R A has nothing in the columns of the F points, since no two of them are neighbours."""
    speeds = rng.uniform(1, 1.2, 200)
    S = sp.csr_array(sp.diags_array([speeds, -speeds[1:]], offsets=[0, -1]))
    fine, _, P, R, coarse = first_level(ctx, S, rng, "air")
    assert 99 <= R.shape[0] <= 135
    assert (abs(R @ fine).max(axis=0) > 1e-13).sum() == R.shape[0]
    np.testing.assert_allclose(coarse, R @ fine @ P, atol=1e-12)


def test_petrov_galerkin_keeps_the_sums_of_rows_and_columns_and_the_upwinding(ctx, rng):
    eye, shift = sp.eye_array(20), sp.eye_array(20, k=-1) + sp.eye_array(20, k=19)
    S = sp.csr_array(sp.kronsum(eye - shift, (eye - shift) / 2) + 1e-9 * sp.eye_array(400))
    fine, _, P, R, coarse = first_level(ctx, S, rng, "petrov-galerkin")
    np.testing.assert_allclose(coarse, R @ fine @ P, atol=1e-12)
    for axis in (0, 1):
        np.testing.assert_allclose(coarse.sum(axis=axis), 0, atol=1e-7)
    central = P.T @ fine @ P
    assert np.trace(coarse) / abs(coarse).sum() > 1.1 * np.trace(central) / abs(central).sum()


def test_air_drops_small_entries_and_keeps_the_sums_of_rows(ctx, rng):
    fine, _, P, R, coarse = first_level(ctx, vortex(16, 100), rng, "air")
    exact = R @ fine @ P
    assert (coarse != 0).sum() < 0.95 * (exact != 0).sum()
    np.testing.assert_allclose(coarse.sum(axis=1), exact.sum(axis=1), atol=1e-12)
    assert (abs(coarse - exact).max(axis=1) < 0.1 * exact.diagonal()).all()


@pytest.mark.parametrize("dtype", mostly_serial(SCALAR_TYPES, ["float64", "complex128"]))
@pytest.mark.parametrize("coarsening", ["classical", *TWO_SIDED])
def test_each_scalar_type_is_solved_on_any_partition(ctx, rng, coarsening, dtype):
    S = vortex(24, 3 if coarsening == "classical" else 100)
    if np.dtype(dtype).kind == "c":
        S = (0.6 + 0.8j) * (S + 0.01j * sp.eye_array(576))
    S, x, desc = S.astype(dtype), rng.random(576).astype(dtype), random_descriptor(ctx, 576, rng)
    A, b = distributed(S, desc, format="csr"), psbd.Vector.from_global(S @ x, desc)
    results = [psbd.solve(A, b, "gmres", psbd.AMG(coarsening=coarsening, **DEEP), 1e-5) for _ in range(2)]
    assert results[0].iterations <= 14
    assert len(results[0].hierarchy.levels) >= 3
    assert abs(whole(results[0].x) - x).max() < 1e-3
    np.testing.assert_array_equal(*(whole(result.x) for result in results))


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("coarsening", "most"), [("classical", 14), ("petrov-galerkin", 27), ("air", 20)])
def test_iterations_stay_few_on_a_finer_mesh(ctx, coarsening, most):
    S, method = (plane(96), "cg") if coarsening == "classical" else (vortex(96, 100), "gmres")
    assert solved(ctx, S, method=method, coarsening=coarsening).iterations <= most


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("coarsening", ["classical", *TWO_SIDED])
def test_fixed_values_scaled_rows_and_hubs_do_no_harm(ctx, rng, coarsening):
    S, is_free = vortex(30, 3), rng.random(900) > 0.05
    fixed = sp.diags_array(1.0 * is_free) @ S + sp.diags_array(1.0 * ~is_free)
    scaled = sp.diags_array(10 ** rng.uniform(-3, 3, 900)) @ S
    border = np.full((900, 1), -0.01)
    hub = sp.block_array([[S + 0.01 * sp.eye_array(900), border], [border.T, [[9.1]]]])
    for matrix in (fixed, scaled, hub):
        assert solved(ctx, sp.csr_array(matrix), method="gmres", coarsening=coarsening).iterations <= 30


@pytest.mark.parametrize(("coarsening", "peclet"), [("classical", 0.01), ("classical", 6), *product(TWO_SIDED, [3])])
def test_new_values_keep_the_splitting_and_the_recording(ctx, rng, monkeypatch, coarsening, peclet):
    S, options = vortex(24, peclet).tocoo(), psbd.AMG(coarsening=coarsening, **DEEP)
    A, b = system(ctx, S, rng.random(576), "csr")
    solver, M, updater = psbd.Solver(A, "gmres", options), options.set_up(A), A.updater(S.row, S.col, "overwrite")
    before = whole(M @ b)
    monkeypatch.delattr(psbd.solvers.preparation, "Recurrence")
    other = vortex(24, 0.7 * peclet) + sp.diags_array(rng.random(576) / 100)
    updater.set(other[S.row, S.col])
    assert true_residual(other, whole(b), solver.solve(b, maxiter=20).x) <= 1e-8
    assert abs(whole(M @ b) - before).max() > 0.05 * abs(before).max()
    updater.set(4 * S.data)
    np.testing.assert_allclose(4 * whole(M @ b), before, rtol=1e-4)


@pytest.mark.two_ranks_suffice
def test_auto_follows_a_flow_that_sets_in_and_turns_round(ctx, rng):
    S = vortex(24, 1).tocoo()
    A, b = system(ctx, S, rng.random(576), "csr")
    updater, solver, chosen = A.updater(S.row, S.col, "overwrite"), None, []
    for matrix in (plane(24), vortex(24, 100), sp.csr_array(vortex(24, 100).T)):
        updater.set(sp.csr_array(matrix)[S.row, S.col])
        solver = solver or psbd.Solver(A, "gmres", psbd.AMG(**DEEP))
        result = solver.solve(b, maxiter=90)
        assert true_residual(matrix, whole(b), result.x) <= 1e-8
        chosen.append(result.hierarchy.levels[0].coarsening)
    assert chosen == ["aggregation", "petrov-galerkin", "petrov-galerkin"]


@pytest.mark.parametrize("coarsening", TWO_SIDED)
def test_the_cycle_has_an_adjoint(ctx, rng, coarsening):
    S = vortex(16, 100)
    A, u = system(ctx, S, rng.random(256), "csr")
    v = psbd.Vector.from_global(rng.random(256), A.row_desc)
    M = psbd.AMG(coarsening=coarsening, precision="double", **DEEP).set_up(A)
    assert whole(M @ u) @ whole(v) == pytest.approx(whole(u) @ whole(M.adjoint() @ v), rel=1e-10)


@pytest.mark.two_ranks_suffice
def test_auto_chooses_level_by_level(ctx):
    def chosen(S):
        levels = psbd.AMG(**DEEP).set_up(system(ctx, S, np.ones(S.shape[0]), "csr")[0], definite=False).hierarchy.levels
        return [level.coarsening for level in levels[:-1]]

    is_free = np.arange(1600) % 7 > 0
    assert set(chosen(sp.diags_array(1.0 * is_free) @ plane(40) + sp.diags_array(1.0 * ~is_free))) == {"aggregation"}
    mild = chosen(vortex(40, 0.3))
    assert (mild[0], mild[-1]) == ("aggregation", "petrov-galerkin")
    assert set(chosen(vortex(40, 100))) == {"petrov-galerkin"}
    assert set(chosen(vortex(40, 100, central=0.7))) == {"air"}
    jet = sp.diags_array(1.0 * (np.arange(1600) % 40 < 4))
    assert set(chosen(plane(40) / 10 + jet @ vortex(40, np.inf, central=1))) == {"air"}


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("coarsening", "taken"), [("auto", "petrov-galerkin"), ("classical", "classical")])
def test_a_system_of_several_species_is_carried_along(ctx, coarsening, taken):
    S = sp.csr_array(sp.kron(vortex(24, 10), np.eye(4) + 0.1))
    result = solved(ctx, S, method="gmres", coarsening=coarsening, block_size=4, coarsest=40)
    assert result.hierarchy.levels[0].coarsening == taken
    assert result.iterations <= 36


@pytest.mark.two_ranks_suffice
def test_finite_volumes_on_a_graded_mesh_keep_the_constant_as_their_mode(ctx):
    faces = 1 - np.cos(np.pi * np.arange(81) / 80)
    widths, points = sp.diags_array(np.diff(faces)), np.r_[0, (faces[1:] + faces[:-1]) / 2]
    gradient = sp.eye_array(80) - sp.eye_array(80, k=-1)
    line = gradient.T @ sp.diags_array(1 / np.diff(points)) @ gradient
    assert solved(ctx, sp.csr_array(sp.kron(line, widths) + sp.kron(widths, line))).iterations <= 14


@pytest.mark.two_ranks_suffice
def test_a_deep_hierarchy_takes_no_more_iterations(ctx):
    few, many = (solved(ctx, vortex(n, 100), method="gmres", coarsest=150, rows_per_rank=None) for n in (280, 560))
    assert many.iterations <= few.iterations


@pytest.mark.parametrize("coarsening", TWO_SIDED)
def test_a_wind_that_has_turned_gets_a_new_hierarchy(ctx, rng, coarsening):
    S, options = vortex(24, 100).tocoo(), psbd.AMG(coarsening=coarsening, **DEEP)
    A, b = system(ctx, S, rng.random(576), "csr")
    M = options.set_up(A)
    A.updater(S.col, S.row, "overwrite").set(S.data)
    np.testing.assert_array_equal(whole(M @ b), whole(options.set_up(A) @ b))


def test_cg_refuses_a_cycle_that_is_not_hermitian(ctx):
    A, b = system(ctx, plane(), np.ones(576))
    for coarsening in TWO_SIDED:
        with pytest.raises(psbd.InputError, match="Hermitian cycle"):
            psbd.solve(A, b, "cg", psbd.AMG(coarsening=coarsening))
        assert psbd.solve(A, b, preconditioner=psbd.AMG(coarsening=coarsening)).method == "gmres"

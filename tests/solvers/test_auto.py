import time

import numpy as np
import pytest
import scipy.sparse as sp
import skfem

import psbd
from tests import solids
from tests.support import (
    assert_honest,
    convection,
    definite_matrix,
    general_matrix,
    laplacian,
    random_matrix,
    stiff_beam,
    system,
    true_residual,
    whole,
)


def tried(result):
    return [(attempt.method, attempt.preconditioner, attempt.reason) for attempt in result.attempts]


def test_the_first_choice_suits_the_matrix(ctx, rng):
    definite = definite_matrix(rng, 50, float)
    for S, expected in [
        (definite, ("cg", "jacobi")),
        (-definite, ("cg", "jacobi")),
        (definite_matrix(rng, 50, complex), ("cg", "jacobi")),
        (sp.block_diag([definite, -definite]), ("minres", "jacobi")),
        (general_matrix(rng, 50, float), ("bicgstab", "ilu")),
        (sp.block_diag([1e9 * definite, general_matrix(rng, 50, float)]), ("bicgstab", "ilu")),
        (sp.csr_array([[0.0, 1], [1, 0]]), ("bicgstab", "ilu")),
        (sp.block_diag([sp.csr_array([[0.0, 1], [1, 0]])] * 6), ("bicgstab", "ilu")),
    ]:
        b = rng.random(S.shape[0])
        result = psbd.solve(*system(ctx, S, b), rtol=1e-6)
        assert tried(result) == [(*expected, "converged")]
        assert_honest(S, b, result)


def test_an_indefinite_matrix_goes_from_cg_to_minres(ctx, rng):
    S, b = laplacian(20) - 1.5 * sp.eye_array(20), rng.random(20)
    result = psbd.solve(*system(ctx, S, b))
    assert tried(result) == [("cg", "jacobi", "indefinite"), ("minres", "jacobi", "converged")]
    assert sum(attempt.iterations for attempt in result.attempts) == result.iterations
    assert "2 attempts" in result.message
    assert_honest(S, b, result)


def test_a_slow_choice_gives_way_and_the_solver_remembers_what_worked(ctx, rng):
    S, numbers = stiff_beam(), []
    b = S @ np.sin(np.linspace(0, np.pi, 400)) ** 2
    A, B = system(ctx, S, b)
    solver = psbd.Solver(A, rtol=1e-6)
    first, second = solver.solve(B, callback=lambda number, _: numbers.append(number)), solver.solve(B)
    assert tried(first)[0] == ("cg", "jacobi", "too_slow")
    assert tried(second) == tried(first)[-1:]
    assert numbers == list(range(1, first.iterations + 1))
    assert true_residual(S, b, second.x) <= 1e-6


def test_the_users_choices_and_limit_stand(ctx, rng):
    S, b = stiff_beam(), rng.random(400)
    A, B = system(ctx, S, b)
    with_jacobi = psbd.solve(A, B, preconditioner="jacobi", maxiter=130, check=False)
    assert {attempt.preconditioner for attempt in with_jacobi.attempts} == {"jacobi"}
    assert (with_jacobi.reason, with_jacobi.iterations) == ("iteration_limit", 130)
    assert len(with_jacobi.attempts) > 1
    with_gmres = psbd.solve(A, B, "gmres", rtol=1e-5, maxiter=200)
    assert {attempt.method for attempt in with_gmres.attempts} == {"gmres"}
    assert len(with_gmres.attempts) > 1
    assert tried(psbd.solve(A, B, "cg", "jacobi", maxiter=130, check=False)) == [("cg", "jacobi", "iteration_limit")]


def test_lu_can_be_ruled_out(ctx, rng):
    S = sp.block_diag([np.array([[1.0, 2], [2, 4]]), general_matrix(rng, 8, float)])  # singular, so that all is tried
    A, b = system(ctx, S, np.ones(10))
    results = [psbd.solve(A, b, psbd.Auto(lu=lu), maxiter=250, check=False) for lu in (True, False)]
    assert [any(attempt.preconditioner == "lu" for attempt in result.attempts) for result in results] == [True, False]


def test_what_would_pass_the_bound_on_memory_is_left_out(ctx):
    S, b = convection(12), np.ones(144)
    A, B = system(ctx, S, b)
    result = psbd.solve(A, B, preconditioner=psbd.Auto(memory=17 * 8 * max(A.row_desc.counts)))
    assert {attempt.reason for attempt in result.attempts[:-1]} == {"not_set_up"}
    assert "bound on a rank's memory" in str(result.attempts[0])
    assert tried(result)[-1] == ("bicgstabl", "jacobi", "converged")
    with pytest.raises(psbd.InputError, match="bound on a rank's memory"):
        psbd.solve(A, B, psbd.Auto(memory=0))


def test_a_set_up_that_runs_out_of_memory_on_one_rank_is_passed_over_on_all(ctx, monkeypatch):
    def failing(*_):
        raise MemoryError("none left")

    if ctx.rank == ctx.size - 1:
        monkeypatch.setattr(psbd.factorization.patterns, "with_levels_of_fill", failing)
    result = psbd.solve(*system(ctx, convection(5), np.ones(25)))
    assert tried(result) == [("bicgstab", "ilu", "not_set_up"), ("gcr", "lu", "converged")]


def test_new_values_get_a_new_look(ctx):
    S = convection(5).tocoo()
    A, b = system(ctx, convection(5, speed=0), np.ones(25))
    solver = psbd.Solver(A)
    assert solver.solve(b).method == "cg"
    A.updater(S.row, S.col, "overwrite").set(S.data)
    assert tried(solver.solve(b)) == [("bicgstab", "ilu", "converged")]


@pytest.mark.two_ranks_suffice
def test_a_time_step_that_outgrows_jacobi_goes_on_to_multigrid(ctx, rng):
    L, b = convection(150, speed=0).tocoo(), rng.random(150**2)
    A, B = system(ctx, sp.eye_array(150**2) + 0.01 * L, b)
    solver = psbd.Solver(A)
    assert tried(solver.solve(B)) == [("cg", "jacobi", "converged")]
    A.updater(L.row, L.col, "overwrite").set((L.row == L.col) + 1e6 * L.data)
    result = solver.solve(B, maxiter=400)
    assert tried(result) == [("cg", "amg", "converged")]
    assert_honest(sp.eye_array(150**2) + 1e6 * L, b, result)


def test_random_systems_of_any_kind_are_solved(ctx, rng):
    for n in rng.integers(1, 30, 12):
        S = random_matrix(rng, (n, n), 2 * n, float) + sp.eye_array(n, format="csr")[rng.permutation(n)]
        S = sp.diags_array(10.0 ** rng.uniform(-2, 2, n)) @ S
        S = [S, S + S.T, S @ S.T][rng.integers(3)]
        b = S @ rng.random(n)
        assert true_residual(S, b, psbd.solve(*system(ctx, S, b)).x) <= 1e-8


def along_axes(n=150):
    line, identity = laplacian(n), sp.eye_array(n)
    return sp.csr_array(sp.kron(identity, line)), sp.csr_array(sp.kron(line, identity))


def give_values(A, S):
    S, mine = S.tocoo(), slice(None if A.ctx.rank == 0 else 0)
    A.updater(S.row[mine], S.col[mine]).set(S.data[mine])


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("preconditioner", ["auto", "amg"])
def test_a_kept_solver_aggregates_anew_once_the_strong_direction_has_turned(ctx, rng, preconditioner):
    X, Y = along_axes()
    A, b = system(ctx, X + 1e-4 * Y, rng.random(X.shape[0]), "csr")
    solver = psbd.Solver(A, "auto", preconditioner)
    first = solver.solve(b)
    for S, reasons in [(X + 2e-4 * Y, []), (1e-4 * X + Y, ["stale"]), (2e-4 * X + Y, [])]:
        give_values(A, S)
        result = solver.solve(b)
        assert tried(result) == [("cg", "amg", reason) for reason in (*reasons, "converged")]
        assert result.iterations <= first.iterations + 3 + 20 * len(reasons)
        assert true_residual(S, b.gather(root=None), result.x) <= 1e-8


@pytest.mark.two_ranks_suffice
def test_a_residual_that_always_stands_still_at_first_does_not_make_a_set_up_stale(ctx):
    plate = solids.elastic(20, 20, 1).clamped()
    A, load = system(ctx, plate.S, 1.0 * (plate.components == 2))
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsest=100), rtol=1e-7)
    assert solver.solve(load).history[:21].min() > 0.1
    A.scale(2)
    assert tried(solver.solve(load)) == [("cg", "amg", "converged")]


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("pinned", "keeps_columns"), [(1.0, True), (1.0, False), (0.0, False)])
@pytest.mark.parametrize(("rows", "size"), [([777], 1), (range(150), 1e9)])
def test_pinned_or_empty_rows_do_not_cost_multigrid(ctx, rng, rows, size, pinned, keeps_columns):
    is_pinned = np.isin(np.arange(22500), rows)
    free = sp.diags_array(1.0 * ~is_pinned)
    S = -size * free @ sum(along_axes())
    S = sp.csr_array((S if keeps_columns else S @ free) + sp.diags_array(pinned * is_pinned))
    x = rng.random(22500) * (pinned + ~is_pinned)
    result = psbd.solve(*system(ctx, S, S @ x, "csr"), rtol=1e-10)
    assert tried(result) == [("bicgstab", "amg", "converged")]
    assert result.iterations <= 15
    np.testing.assert_allclose(result.x.gather(root=None), x, atol=1e-5)


@pytest.mark.two_ranks_suffice
def test_multigrid_at_the_rounding_floor_is_the_only_attempt(ctx):
    result = psbd.solve(*system(ctx, sum(along_axes()).astype("float32"), np.ones(22500, "float32")), check=False)
    assert tried(result) == [("cg", "amg", "stagnated")]
    assert "rounding of x" in result.advice


@pytest.mark.two_ranks_suffice
def test_multigrid_that_converges_slowly_is_not_dropped_for_a_weaker_method(ctx, rng):
    """A plate's bending is far beyond Jacobi and IC, and takes multigrid many iterations."""
    S, x = sp.csr_array(sum(along_axes()) @ sum(along_axes())), rng.random(22500)
    result = psbd.solve(*system(ctx, S, S @ x, "csr"), psbd.Auto(lu=False), rtol=1e-13)
    assert tried(result) == [("cg", "amg", "converged")]
    assert result.iterations > 250
    np.testing.assert_allclose(result.x.gather(root=None), x, atol=1e-5)


def test_a_set_up_that_would_outlast_the_time_limit_is_not_begun(ctx, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
    result = psbd.solve(*system(ctx, stiff_beam(), np.ones(400)), time_limit=1e-3, maxiter=600, check=False)
    begun = {attempt.preconditioner for attempt in result.attempts if attempt.iterations}
    assert begun <= {"jacobi", "l1-jacobi"}
    assert any("outlast the time limit" in str(attempt) for attempt in result.attempts)


@pytest.mark.two_ranks_suffice
def test_transport_gets_multigrid_unless_its_differences_are_unstable(ctx):
    for problem, expected in [
        (psbd.gallery.problem("upwind3d:28", ctx), "amg"),
        (system(ctx, convection(150, speed=40), np.ones(22500), "csr"), "ilu"),
    ]:
        assert psbd.solve(*problem, maxiter=20, check=False).attempts[0].preconditioner == expected


@pytest.mark.two_ranks_suffice
def test_a_graph_with_hubs_keeps_jacobi_unless_its_weights_make_that_slow(ctx, rng):
    n, x = 21000, rng.random(21000)
    ends = rng.integers(n, size=4 * n), (n * rng.random(4 * n) ** 4).astype(int)
    for decades, expected in [(0, ["jacobi"]), (7, ["jacobi", "amg"])]:
        W = sp.csr_array((10 ** rng.uniform(0, decades, 4 * n), ends), (n, n))
        S = sp.diags_array((W + W.T).sum(axis=1) + 1) - W - W.T
        result = psbd.solve(*system(ctx, S, x, "csr"), rtol=1e-6)
        assert [attempt.preconditioner for attempt in result.attempts] == expected
        assert result.iterations < 300
        assert_honest(S, x, result)


@pytest.mark.two_ranks_suffice
def test_pagerank_with_hubs_starts_with_jacobi(ctx, rng):
    n, x = 21000, rng.random(21000)
    W = sp.csr_array((np.ones(4 * n), ((n * rng.random(4 * n) ** 4).astype(int), np.arange(4 * n) % n)), (n, n))
    S = sp.csr_array(sp.eye_array(n) - 0.85 / 4 * W)
    result = psbd.solve(*system(ctx, S, S @ x, "csr"))
    assert tried(result) == [("bicgstab", "jacobi", "converged")]
    np.testing.assert_allclose(whole(result.x), x, atol=1e-4)


@pytest.mark.two_ranks_suffice
def test_discontinuous_elements_for_transport_are_no_saddle_point(ctx, rng):
    def inflow(sign, w):
        return np.maximum(sign * (w.n[0] + 0.6 * np.cos(5 * w.x[0]) * w.n[1]), 0)

    mesh, element = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, 61)] * 2), skfem.ElementTriDG(skfem.ElementTriP1())
    within = skfem.BilinearForm(lambda u, v, w: (u.grad[0] + 0.6 * np.cos(5 * w.x[0]) * u.grad[1]) * v)
    forms = [skfem.BilinearForm(lambda u, v, w, sign=sign: inflow(sign, w) * u * v) for sign in (-1, 1)]
    S = within.assemble(skfem.Basis(mesh, element)) + forms[0].assemble(skfem.FacetBasis(mesh, element))
    sides = [skfem.InteriorFacetBasis(mesh, element, side=side) for side in (0, 1)]
    for form, own, other in zip(forms, sides, sides[::-1], strict=True):
        S = S + form.assemble(own, own) - form.assemble(other, own)
    x = rng.random(S.shape[0])
    result = psbd.solve(*system(ctx, S, S @ x, "csr"))
    assert tried(result) == [("bicgstab", "amg", "converged")]
    np.testing.assert_allclose(whole(result.x), x, atol=1e-4)


def test_a_kept_solver_notices_each_turn_of_the_strong_direction(ctx, rng):
    X, Y = along_axes()
    A, b = system(ctx, X + 1e-4 * Y, rng.random(X.shape[0]), "csr")
    solver = psbd.Solver(A, "cg", "amg")
    first = solver.solve(b)
    for S in [1e-4 * X + Y, X + 1e-4 * Y] * 3:
        give_values(A, S)
        result = solver.solve(b)
        assert [attempt.reason for attempt in result.attempts] == ["stale", "converged"]
        assert result.iterations <= first.iterations + 43


def test_a_slow_start_after_a_quick_first_solve_does_not_renew_the_set_up_for_ever(ctx, rng):
    plate = solids.elastic(40, 40, 1).clamped()
    A, load = system(ctx, plate.S, 1.0 * (plate.components == 2))
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsest=100), rtol=1e-6)
    solver.solve(A @ psbd.Vector.from_global(rng.standard_normal(A.shape[0]), A.row_desc))
    for _ in range(3):
        A.scale(1.1)
        result = solver.solve(load)
    assert tried(result) == [("cg", "amg", "converged")]

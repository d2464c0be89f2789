"""Preconditioners as parts of others: on the subdomains of Schwarz, and in multigrid's frame."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import psbd
from tests.support import assert_refused, convection, dense_form, laplacian, system, whole


class InnerCG(psbd.Preconditioner):
    """A user's own, which takes sums."""

    is_variable = True

    def analyse(self, A, definite):
        inner = psbd.Solver(A, "cg", "jacobi", maxiter=25, rtol=1e-14)
        return lambda: inner


def interpolation(n):
    """Linear, from n points of a line to 2 n + 1."""
    return sp.csr_array(abs(laplacian(2 * n + 1)).tocsc()[:, 1::2] / 2)


def assert_solves(S, A, b, method, M, most):
    result = psbd.solve(A, b, method, M, rtol=1e-11)
    assert result.iterations <= most
    np.testing.assert_allclose(whole(result.x), spla.spsolve(sp.csc_array(S), whole(b)), rtol=1e-7)
    return result


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("definite", [False, True])
@pytest.mark.parametrize("overlap", [0, 2])
def test_schwarz_with_an_exact_preconditioner_equals_schwarz_with_lu(ctx, overlap, definite):
    A = psbd.Matrix.from_global(convection(6, speed=0), ctx)
    exact, other = (psbd.Schwarz(overlap, solver).set_up(A, definite) for solver in (psbd.LU(), "amg"))
    for _ in range(2):
        np.testing.assert_allclose(dense_form(other), dense_form(exact), atol=1e-12)
        A.scale(3)


def test_a_subdomains_sums_stay_on_its_rank(ctx, rng):
    S = convection(5, speed=0)
    A, b = system(ctx, S, rng.random(25))
    own, exact = (psbd.Schwarz(1, solver) for solver in (InnerCG(), psbd.LU()))
    np.testing.assert_allclose(whole(own.set_up(A) @ b), whole(exact.set_up(A) @ b), rtol=1e-9)
    assert assert_solves(S, A, b, "auto", own, 20).method == "fcg"


@pytest.mark.parametrize(("method", "solver"), [("cg", "amg"), ("gmres", "chebyshev"), ("bicg", "amg")])
def test_schwarz_takes_any_preconditioner(ctx, method, solver, rng):
    S = convection(24, speed=0 if method == "cg" else 0.1)
    assert_solves(S, *system(ctx, S, rng.random(576)), method, psbd.Schwarz(2, solver), 45)


def test_a_subdomain_gets_the_near_null_space(ctx):
    A, b = psbd.gallery.problem("elasticity3d:7", ctx)
    M = psbd.Schwarz(1, psbd.AMG())
    with_modes = psbd.solve(A, b, "cg", M).iterations
    A.set_near_nullspace()
    assert with_modes < psbd.solve(A, b, "cg", M).iterations


@pytest.mark.parametrize(
    "options",
    [
        psbd.AMG(smoother="ilu", degree=1, coarsest=120),
        psbd.AMG(smoother=psbd.Schwarz(1, psbd.AINV()), degree=1, coarsest=120),
        psbd.AMG(smoother="jacobi", coarse_solver="lu", coarsest=120),
        psbd.AMG(smoother="chebyshev", coarse_solver=psbd.Chebyshev(8), coarsest=120),
    ],
    ids=["ilu", "schwarz", "jacobi-lu", "chebyshev-last"],
)
def test_any_preconditioner_smooths_or_solves_the_last_level(ctx, options, rng):
    S = convection(24, speed=0)
    A, b = system(ctx, S, rng.random(576))
    M = options.set_up(A)
    u, v = b, psbd.Vector.from_global(rng.random(576), A.row_desc)
    assert u.dot(M @ v) == pytest.approx(v.dot(M @ u), rel=1e-5)
    assert_solves(S, A, b, "cg", M, 22)
    changed = (S + sp.eye_array(576) / 3).tocoo()
    A.updater(changed.row, changed.col, "overwrite").set(changed.data)
    np.testing.assert_allclose(whole(M @ b), whole(options.set_up(A) @ b), rtol=1e-4)
    names = [getattr(choice, "name", choice) for choice in (options.smoother, options.coarse_solver)]
    assert [level.solver for level in M.hierarchy.levels] == [names[0]] * (len(M.hierarchy.levels) - 1) + names[1:]


def test_a_cycle_can_take_sums_on_its_last_level(ctx, rng):
    S = convection(24, speed=0)
    A, b = system(ctx, S, rng.random(576))
    direct, inner = (psbd.AMG(coarsest=25, coarse_solver=last, precision="double") for last in ("direct", InnerCG()))
    np.testing.assert_allclose(whole(inner.set_up(A) @ b), whole(direct.set_up(A) @ b), rtol=1e-9)
    assert assert_solves(S, A, b, "auto", inner, 20).method == "fcg"


@pytest.mark.parametrize("has_restriction", [False, True])
def test_given_transfers_make_the_two_grid_cycle(ctx, has_restriction, rng):
    scale = sp.diags_array(1 + rng.random(15))
    S, P = sp.csr_array(scale @ laplacian(15) @ scale), interpolation(7)
    R = sp.csr_array(P.T.multiply(1 + rng.random((7, 15)))) if has_restriction else P.T
    A, transfers = psbd.Matrix.from_global(S, ctx), [[psbd.Matrix.from_global(T, ctx)] for T in (P, R)]
    coarsening = psbd.Prolongators(*transfers[: 1 + has_restriction])
    M = psbd.AMG("l1-jacobi", 1, coarsest=7, precision="double", coarsening=coarsening).set_up(A, definite=False)

    S, root, identity = S.toarray(), np.sqrt(S.diagonal()), np.eye(15)
    smoothing = identity - S / (root * (abs(S) @ (1 / root)))[:, None]
    correction = identity - P @ np.linalg.solve(R @ S @ P, R @ S)
    expected = (identity - smoothing @ correction @ smoothing) @ np.linalg.inv(S)
    np.testing.assert_allclose(dense_form(M), expected, atol=1e-11)
    np.testing.assert_allclose(dense_form(M.H), expected.T, atol=1e-11)


def test_geometric_multigrid_takes_few_iterations(ctx, rng):
    S = convection(31, speed=0)
    prolongators = [psbd.Matrix.from_global(sp.kron(interpolation(n), interpolation(n)), ctx) for n in (15, 7, 3)]
    M = psbd.AMG(coarsening=psbd.Prolongators(prolongators), coarsest=9)
    result = assert_solves(S, *system(ctx, S, rng.random(961)), "cg", M, 12)
    assert [level.rows for level in result.hierarchy.levels] == [961, 225, 49, 9]


def test_the_levels_count_every_ranks_entries_if_a_prolongator_has_its_own_context(ctx):
    S, P, other = laplacian(255), interpolation(127), psbd.Context(device=ctx.device)
    M = psbd.AMG(coarsening=psbd.Prolongators([psbd.Matrix.from_global(P, other)]))
    levels = M.set_up(psbd.Matrix.from_global(S, ctx)).hierarchy.levels
    assert [level.nonzeros for level in levels] == [S.nnz, (P.T @ S @ P).nnz] == [763, 379]


def test_parts_that_do_not_fit_are_refused(ctx):
    A, P = (psbd.Matrix.from_global(S, ctx) for S in (laplacian(200), interpolation(7)))

    class Wrong(psbd.Preconditioner):
        def analyse(self, A, definite):
            return lambda: A.apply

    assert_refused(
        [
            (lambda: psbd.AMG(coarsening=psbd.Prolongators([P])).set_up(A), "prolongator 0"),
            (lambda: psbd.Prolongators(P), "list of matrices"),
            (lambda: psbd.Prolongators([P], []), "1 prolongators, but 0 restrictions"),
            (lambda: psbd.AMG(coarse_solver="exact"), "coarse solver"),
            (lambda: psbd.Schwarz(solver="best"), "subdomain solver"),
            (lambda: Wrong().set_up(A), "must build a psbd.Operator"),
        ]
    )

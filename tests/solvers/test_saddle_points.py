"""What `auto` makes of saddle points, from the matrix alone."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests import saddle_points as models
from tests.support import convection, distributed, random_descriptor, shuffled, system, whole

N = 42  # cells along an edge, which gives just enough rows for a field split


def in_other_units(S):
    factors = sp.diags_array(np.where(S.diagonal() == 0, 1e-9, 1e7))
    return factors @ S @ factors


def with_scaled_rows(S, rng):
    return sp.diags_array(10 ** rng.uniform(-2, 2, S.shape[0])) @ S


def with_walls_as_rows(S):
    """Rows of the identity, whose columns stay."""
    is_fixed = np.arange(S.shape[0]) < N - 1
    return sp.diags_array(1.0 * ~is_fixed) @ S + sp.diags_array(1.0 * is_fixed)


CASES = {
    "stokes": (lambda _: models.stokes(N), 30),
    "negated": (lambda _: -models.stokes(N), 30),
    "shuffled": (lambda rng: shuffled(models.stokes(N), rng)[0], 30),
    "units": (lambda _: in_other_units(models.stokes(N)), 45),
    "rows": (lambda rng: with_scaled_rows(models.stokes(N), rng), 40),
    "complex": (lambda _: models.stokes(N, mass=0.1j), 35),
    "walls": (lambda _: with_walls_as_rows(models.stokes(N)), 35),
    "channel": (lambda _: models.stokes(300, 7), 30),
    "time step": (lambda _: models.stokes(N, mass=1.0), 30),
    "convection": (lambda _: models.stokes(N, speed=1.0), 55),
    "darcy": (lambda rng: models.darcy(N, rng), 30),
    "stabilised": (lambda _: models.stabilised(N, 0.05), 30),
    "skew": (lambda _: models.stabilised(N, 0.05, sign=-1), 30),
    "poroelastic": (lambda _: models.stabilised(N, 10.0), 35),
    "mean": (lambda _: models.with_mean_pressure(N), 35),
    "multipliers": (lambda _: models.with_boundary_multipliers(72), 45),
}


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("name", CASES)
def test_the_first_attempt_solves_it_in_few_iterations(ctx, rng, name):
    make, most = CASES[name]
    S = sp.csr_array(make(rng))
    units = np.where(S.diagonal() == 0, 1e16, 1) if name == "units" else 1
    x = rng.random(S.shape[0])
    result = psbd.solve(*system(ctx, S, S @ (units * x), "csr"), rtol=1e-10)
    assert [(attempt.preconditioner, attempt.reason) for attempt in result.attempts] == [("fieldsplit", "converged")]
    assert result.iterations <= most
    np.testing.assert_allclose(whole(result.x) / units, x, atol=1e-5)


def test_constraints_are_found_on_any_partition(ctx, rng):
    G = models.gradient(12, 12)
    is_pressure = np.arange(408) >= 264
    for S in (
        models.saddle(models.momentum(12, 12), G),
        -models.stabilised(12, 0.05),
        models.stabilised(12, 0.05, sign=-1),
        models.saddle(models.momentum(12, 12), G, -1e-9 * sp.eye_array(144)),
        models.saddle(models.momentum(12, 12), G, sp.diags_array(rng.uniform(-1e-18, 1e-18, 144))),
    ):
        mixed, order = shuffled(S, rng)
        A = distributed(mixed, random_descriptor(ctx, 408, rng))
        assert ctx.backend.to_host(A.constraints.flags).tolist() == is_pressure[order][A.row_desc.owned].tolist()
    for S in (convection(20, speed=8), convection(20, speed=0) - 3.999 * sp.eye_array(400)):
        assert not psbd.Matrix.from_global(S, ctx).constraints.size


@pytest.mark.two_ranks_suffice
def test_iterations_hardly_grow_with_the_mesh(ctx):
    results = [psbd.solve(*psbd.gallery.problem(f"stokes3d:{n}", ctx)) for n in (12, 24)]
    assert results[1].iterations <= 1.3 * results[0].iterations < 40


def test_a_free_pressure_gets_a_mean_of_zero_and_a_net_flux_is_named(ctx, rng):
    S = models.saddle(models.momentum(N, N), models.gradient(N, N))
    x, is_pressure = rng.random(S.shape[0]), S.diagonal() == 0
    x[is_pressure] -= x[is_pressure].mean()
    solver = psbd.Solver(psbd.Matrix.from_global(S, ctx, "csr"), rtol=1e-10)
    for flux, reason in [(0, "converged"), (1e-3, "inconsistent")]:
        result = solver.solve(psbd.Vector.from_global(S @ x + flux * is_pressure, solver.row_desc), check=False)
        assert (result.reason, len(result.attempts)) == (reason, 1)
        np.testing.assert_allclose(whole(result.x), x, atol=1e-6)


def test_minres_gets_the_definite_form(ctx, rng):
    S = models.stokes(N)
    x = rng.random(S.shape[0])
    result = psbd.solve(*system(ctx, S, S @ x, "csr"), "minres", rtol=1e-10)
    assert (result.preconditioner, len(result.attempts)) == ("fieldsplit", 1)
    assert result.iterations <= 70
    np.testing.assert_allclose(whole(result.x), x, atol=1e-5)


@pytest.mark.two_ranks_suffice
def test_a_bound_on_memory_shortens_the_restart(ctx, rng):
    S = models.stokes(N)
    A, b = system(ctx, S, rng.random(S.shape[0]), "csr")
    most = ctx.comm.max(0.8 * 88 * A.blocks.diag.nnz + 60 * 8 * A.row_desc.local_size)
    assert psbd.solve(A, b, psbd.Auto(memory=most)).preconditioner == "fieldsplit"

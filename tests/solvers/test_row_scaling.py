"""Matrices whose rows differ in size, judged by the error in x against a direct solve."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import psbd
from psbd import linalg
from tests.support import (
    METHODS_MOSTLY_SERIAL,
    assert_honest,
    grid,
    random_matrix,
    system,
    true_residual,
    whole,
)

pytestmark = pytest.mark.two_ranks_suffice

SIDE = 12
L = grid(SIDE, SIDE)
RIM = np.pad(np.zeros((SIDE - 2, SIDE - 2)), 1, constant_values=1).ravel()
EDGE, INSIDE = sp.diags_array(RIM), sp.diags_array(1 - RIM)
VALUES = 1 + np.sin(np.arange(SIDE**2) / 40)  # for the boundary
UNITS = sp.diags_array(np.where(np.arange(SIDE**2) % 2, 1e5, 1))
ROWS = sp.diags_array(10 ** np.random.default_rng(0).uniform(-8, 8, SIDE**2))

HERMITIAN = {
    "penalty 1e8": (L + 1e8 * EDGE, 1e8 * RIM * VALUES),
    "penalty 1e30": (L + 1e30 * EDGE, 1e30 * RIM * VALUES),
    "penalty 1e30 on zeros": (L + 1e30 * EDGE, 1 - RIM),
    "Robin": (1e-6 * L + 50 * EDGE, 50 * RIM * VALUES + 1e-6),
    "eliminated beside 1e-9": (1e-9 * INSIDE @ L @ INSIDE + EDGE, RIM * VALUES + 1e-9),
    "mixed units": (UNITS @ L @ UNITS, UNITS @ VALUES),
}
GENERAL = {
    "identity beside 1e-9": (1e-9 * INSIDE @ L + EDGE, RIM * VALUES),
    "identity beside 2e11": (2e11 * INSIDE @ L + EDGE, RIM * VALUES),
    "each row its own size": (ROWS @ L, ROWS @ VALUES),
}


def error(S, b, x):
    """The largest error of any unknown, against its own size or a little of the largest."""
    sizes = abs(S) @ np.ones(b.size)
    exact = spsolve(sp.csc_array(sp.diags_array(1 / sizes) @ S).astype(complex), b / sizes)
    return (abs(x - exact) / (abs(exact) + 1e-9 * abs(exact).max())).max()


def assert_right(ctx, problems, *choices, bound=1e-5, dtype=float):
    for name, (S, b) in problems.items():
        S, b = S.astype(dtype), b.astype(dtype)
        result = psbd.solve(*system(ctx, S, b, "csr"), *choices)
        assert (name, result.criterion) == (name, "scaled")
        assert error(S, b, whole(result.x)) < bound, name
        assert_honest(S, b, result)


def test_the_default_is_right(ctx):
    assert_right(ctx, HERMITIAN | GENERAL)


@pytest.mark.parametrize("method", METHODS_MOSTLY_SERIAL)
def test_every_method_is_right(ctx, method):
    problems = HERMITIAN | GENERAL
    if psbd.krylov.METHODS[method].needs_definite:  # Dirichlet rows alone do not keep these from working
        del problems["each row its own size"]
    assert_right(ctx, problems, method, "jacobi")


@pytest.mark.parametrize(("method", "problems"), [("cg", HERMITIAN), ("bicgstab", HERMITIAN | GENERAL)])
def test_no_preconditioner_is_right_too(ctx, method, problems):
    assert_right(ctx, problems, method, None)


@pytest.mark.serial
def test_every_preconditioner_is_right(ctx, preconditioner):
    assert_right(ctx, HERMITIAN, "gmres", preconditioner)


@pytest.mark.serial
def test_single_precision_is_right(ctx):
    assert_right(ctx, HERMITIAN | GENERAL, bound=3e-3, dtype="float32")


@pytest.mark.serial
def test_complex_systems_are_right(ctx):
    shift = sp.diags_array(0.3j * np.ones(SIDE**2))
    problems = {
        "penalty": (L + shift + 1e30 * EDGE, (1 + 2j) * 1e30 * RIM * VALUES),
        "identity": (1e-9 * INSIDE @ (L + shift) + EDGE, 1j * RIM * VALUES),
    }
    assert_right(ctx, problems, dtype=complex)


def test_random_row_sizes_change_nothing(ctx, rng):
    for _ in range(8):
        n = int(rng.integers(5, 60))
        S, x = random_matrix(rng, (n, n), 4 * n, float) + 6 * sp.eye_array(n), 1 + rng.random(n)
        S = sp.diags_array(10.0 ** rng.choice([-20, -6, 0, 9, 30], n)) @ S
        np.testing.assert_allclose(whole(psbd.solve(*system(ctx, S, S @ x, "csr")).x), x, rtol=1e-6)


def test_a_well_scaled_matrix_is_solved_as_by_the_plain_residual(ctx):
    A, b = system(ctx, INSIDE @ L @ INSIDE + EDGE, VALUES)
    default, plain = (psbd.solve(A, b, criterion=criterion) for criterion in (None, "rhs"))
    assert (default.criterion, default.scaled_residual) == ("rhs", None)
    assert np.array_equal(default.history, plain.history)


def test_the_result_says_what_was_judged_and_rhs_keeps_its_meaning(ctx):
    S, b = HERMITIAN["penalty 1e30"]
    solver, B = psbd.Solver(psbd.Matrix.from_global(S, ctx, "csr")), system(ctx, S, b)[1]
    result, sizes = solver.solve(B, rtol=1e-4), abs(S).sum(axis=1)
    scaled = np.linalg.norm((b - S @ whole(result.x)) / sizes) / np.linalg.norm(b / sizes)
    assert result.error == result.scaled_residual == pytest.approx(scaled)
    assert f"{scaled:.2e} with the rows scaled" in result.message
    plain = solver.solve(B, criterion="rhs")
    assert (plain.criterion, plain.iterations) == ("rhs", 1)

    S, b = GENERAL["identity beside 2e11"]
    result = psbd.solve(*system(ctx, S, b, "csr"))
    assert result.relative_residual > result.rtol > result.error
    assert "rounding floor" in result.message
    assert not psbd.solve(*system(ctx, S, b, "csr"), criterion="rhs", check=False).converged


def test_new_values_are_looked_at_again(ctx):
    (S, b), pattern = HERMITIAN["penalty 1e8"], L.tocoo()
    A, B = system(ctx, L, b, "csr")
    solver = psbd.Solver(A)
    assert solver.solve(B).criterion == "rhs"
    A.updater(pattern.row, pattern.col, "overwrite").set(S.toarray()[pattern.row, pattern.col])
    assert error(S, b, whole(solver.solve(B).x)) < 1e-5


@pytest.mark.parametrize("coupling", [INSIDE, sp.eye_array(SIDE**2)], ids=["symmetric", "rows only"])
def test_cg_takes_identity_rows_beside_a_negative_laplacian(ctx, coupling):
    S = EDGE - INSIDE @ L @ coupling
    assert error(S, VALUES, whole(psbd.solve(*system(ctx, S, VALUES, "csr"), "cg", None).x)) < 1e-5


@pytest.mark.serial
@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres"])
def test_linalg_is_right_and_keeps_scipys_inequality(ctx, name):
    S, b = HERMITIAN["penalty 1e30"]
    x, info = getattr(linalg, name)(S, b, rtol=1e-8, device=ctx.device)
    assert (info, error(S, b, x) < 1e-5) == (0, True)
    S, b = GENERAL["identity beside 2e11"]
    x, info = getattr(linalg, name)(S, b, rtol=1e-8, device=ctx.device)
    assert true_residual(S, b, x) > 1e-8
    assert (info > 0, error(S, b, x) < 1e-5) == (True, True)

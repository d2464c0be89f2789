"""Systems on which solvers have lied, hung or returned NaN."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import psbd
from tests.support import (
    COMMON_IN_EVERY_TYPE,
    COMMON_METHODS,
    METHODS_MOSTLY_SERIAL,
    assert_honest,
    laplacian,
    launch,
    matrix_for,
    random_matrix,
    random_values,
    system,
    true_residual,
    whole,
)

EACH_ONCE = [
    *((method, "none") for method in psbd.krylov.METHODS),
    *(("cg", preconditioner) for preconditioner in psbd.precond.PRECONDITIONERS if preconditioner != "none"),
]


def test_the_iteration_limit_is_not_success(ctx):
    S, b = scipy.linalg.hilbert(48), np.ones(48)
    with pytest.raises(psbd.ConvergenceError, match="Raise maxiter") as caught:
        psbd.solve(*system(ctx, S, b), psbd.GMRES(restart=2), "none", maxiter=3)
    result = caught.value.result
    assert (result.converged, result.reason, result.iterations) == (False, "iteration_limit", 3)
    assert result.relative_residual == pytest.approx(true_residual(S, b, result.x))


def test_auto_does_not_claim_nine_digits_of_single_precision_nor_climb_for_them(ctx):
    A, b = psbd.gallery.problem("poisson3d:10", ctx, dtype="float32")
    result = psbd.solve(A, b, rtol=1e-9, check=False)
    assert [attempt.reason for attempt in result.attempts] == ["stagnated"] * 2
    assert result.relative_residual == pytest.approx(true_residual(whole(A), whole(b), result.x), rel=1e-6)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("method", METHODS_MOSTLY_SERIAL)
def test_single_precision_does_not_claim_nine_digits(ctx, method):
    side = 3 if method == "richardson" else 10  # its iterations grow with the square of the side
    A, b = psbd.gallery.problem(f"poisson3d:{side}", ctx, "csr", "float32")
    result = psbd.solve(A, b, method, "jacobi", rtol=1e-9, check=False)
    assert result.reason == "stagnated"
    assert result.iterations < 500
    assert result.relative_residual == pytest.approx(true_residual(whole(A), whole(b), result.x), rel=1e-6)


@pytest.mark.two_ranks_suffice
def test_a_zero_tolerance_ends(ctx, method, rng):
    S, b = matrix_for(method, rng, 40, float), rng.random(40)
    result = psbd.solve(*system(ctx, S, b), method, "jacobi", rtol=0, check=False)
    assert result.reason == "stagnated"
    assert true_residual(S, b, result.x) < 1e-14


def test_nothing_to_do_takes_no_iteration(ctx, method):
    A, x = system(ctx, laplacian(8), np.arange(8.0))
    exact = psbd.solve(A, A @ x, method, "none", x0=x)
    zero = psbd.solve(A, psbd.Vector.zeros(A.row_desc), method, "none", x0=x)
    assert [(r.converged, r.iterations, r.relative_residual) for r in (exact, zero)] == [(True, 0, 0)] * 2
    assert (whole(exact.x).tolist(), whole(zero.x).tolist()) == (list(range(8)), [0] * 8)
    assert psbd.solve(A, x, method, "none", maxiter=0, check=False).reason == "iteration_limit"


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("method", "preconditioner", "dtype"), sorted({*COMMON_IN_EVERY_TYPE, *((*pair, "float64") for pair in EACH_ONCE)})
)
def test_the_identity_takes_one_iteration(ctx, method, preconditioner, dtype, rng):
    b = random_values(rng, 9, dtype)
    result = psbd.solve(*system(ctx, sp.eye_array(9, dtype=dtype), b), method, preconditioner)
    assert result.iterations == 1
    np.testing.assert_allclose(whole(result.x), b, rtol=1e-5)


@pytest.mark.two_ranks_suffice
def test_a_swap_is_solved_or_named_as_a_breakdown(ctx, method):
    S, b = np.array([[0.0, 1], [1, 0]]), [1.0, 0]
    result = psbd.solve(*system(ctx, S, b), method, "none", maxiter=200, check=False)
    others = dict.fromkeys(["cg", "cg1", "fcg"], "indefinite") | dict.fromkeys(
        ["minres", "gmres", "fgmres"], "converged"
    )
    assert result.reason == (others | {"richardson": "diverged"}).get(method, "breakdown")
    assert_honest(S, b, result)


@pytest.mark.parametrize("kind", [psbd.GMRES, psbd.FGMRES, psbd.GCR])
def test_full_gmres_ends_within_n_steps(ctx, kind, rng):
    S, b = random_values(rng, (20, 20), complex), random_values(rng, 20, complex)
    result = psbd.solve(*system(ctx, S, b), kind(restart=10**6), "none")
    assert result.iterations <= 20
    assert_honest(S, b, result)


def test_restarted_gmres_reports_that_it_stands_still(ctx):
    result = psbd.solve(
        *system(ctx, np.roll(np.eye(10), 1, 0), np.eye(10)[0]), psbd.GMRES(restart=3), "none", check=False
    )
    assert (result.reason, result.relative_residual) == ("stagnated", 1)


def assert_tiny_systems_solve(ctx, method, preconditioner, format):
    for n in range(3):
        A, b = system(ctx, np.eye(n) / 2 + np.ones((n, n)) / 4, np.full(n, 0.5 + n / 4), format)
        assert whole(psbd.solve(A, b, method, preconditioner).x).tolist() == pytest.approx([1] * n)


@pytest.mark.parametrize("choices", sorted({*EACH_ONCE, *((name, "jacobi") for name in COMMON_METHODS)}), ids="-".join)
def test_more_ranks_than_rows_with_every_method_and_preconditioner(ctx, choices):
    assert_tiny_systems_solve(ctx, *choices, "auto")


@pytest.mark.serial
def test_three_rows_on_four_ranks_with_every_preconditioner(device):
    program = f"""if True:
        import numpy as np, psbd
        A = psbd.Matrix.from_global(np.eye(3) + 1, psbd.Context(device="{device}"))
        for name in psbd.precond.PRECONDITIONERS:
            x = psbd.solve(A, psbd.Vector.from_global([7, 8, 9], A.row_desc), "cg", name).x.gather()
            x is None or print(name, *x.round(6))
    """
    run = launch("-c", program, ranks=4)
    assert run.returncode == 0, run.stderr
    lines = run.stdout.splitlines()
    assert {f"{name} 1.0 2.0 3.0" for name in psbd.precond.PRECONDITIONERS} <= set(lines)


def test_more_ranks_than_rows_in_every_format(ctx, format):
    assert_tiny_systems_solve(ctx, "cg", "jacobi", format)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("method", METHODS_MOSTLY_SERIAL)
@pytest.mark.parametrize(("size", "dtype"), [(1e-290, "float64"), (1e290, "float64"), (1e-30, "float32")])
def test_the_size_of_b_does_not_matter(ctx, method, size, dtype):
    result = psbd.solve(*system(ctx, laplacian(6).astype(dtype), np.full(6, 2 * size, dtype)), method, "jacobi")
    np.testing.assert_allclose(whole(result.x) / size, [6, 10, 12, 12, 10, 6], rtol=1e-4)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("S", "b"),
    [
        (np.zeros((3, 3)), [1.0, 2, 3]),
        (np.diag([1.0, 1, 0]), [1.0, 2, 3]),
        (np.diag([1e-300, 1, 2]), [1e100, 1, 1]),
        (np.eye(3, dtype="float32") * 1e10, np.full(3, 1e-42, "float32")),
    ],
    ids=["zero", "singular", "x overflows", "x underflows"],
)
@pytest.mark.parametrize("method", ["auto", *METHODS_MOSTLY_SERIAL])
def test_a_system_without_a_solution_fails_with_a_finite_x(ctx, method, S, b):
    light = "jacobi" if np.diag(S).all() else "none"
    result = psbd.solve(*system(ctx, S, b), method, "auto" if method == "auto" else light, maxiter=300, check=False)
    assert not result.converged
    assert np.isfinite(whole(result.x)).all()
    assert np.isfinite(result.relative_residual)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("method", METHODS_MOSTLY_SERIAL)
def test_no_claim_is_false_on_random_hard_systems(ctx, method, rng):
    outcomes = set()
    for low, high in [(-6, 2)] * 25 + [(low, 3) for low in range(-7, 3)]:
        n = int(rng.integers(2, 25))
        S = random_matrix(rng, (n, n), 2 * n, float) + sp.diags_array(10.0 ** rng.uniform(low, high, n))
        S, b = (S + S.T if rng.random() < 0.5 else S), rng.random(n)
        result = psbd.solve(*system(ctx, S, b), method, "jacobi", maxiter=30, rtol=1e-6, check=False)
        assert_honest(S, b, result)
        outcomes.add(result.converged)
    assert outcomes == {True, False}


def test_a_missing_diagonal_on_one_rank_is_one_error_on_all(ctx, format):
    S = laplacian(9).tolil()
    S[8, 8] = 0
    with pytest.raises(psbd.InputError, match="of row 8"):
        psbd.solve(*system(ctx, S, np.ones(9), format), preconditioner="jacobi")


@pytest.mark.parametrize("preconditioner", ["l1-jacobi", "ilu", "ic", "ilut", "ainv", "schwarz", "lu"])
def test_a_missing_diagonal_on_one_rank_is_no_obstacle_to_the_others(ctx, preconditioner):
    S = laplacian(9).tolil()
    S[0, 0] = S[8, 8] = 0
    result = psbd.solve(*system(ctx, S, np.ones(9)), "gmres", preconditioner)
    assert true_residual(S.tocsr(), np.ones(9), result.x) <= 1e-8


def test_bad_arguments_are_refused_on_every_rank(ctx):
    A, b = system(ctx, laplacian(6), np.ones(6))
    last = ctx.rank == ctx.size - 1
    with_nan, with_inf = (psbd.Vector.from_global([1, 1, 1, 1, 1, bad], A.row_desc) for bad in (np.nan, np.inf))
    for arguments, message in [
        ({"b": with_nan}, "entry 5 of b, counting from 0, is nan"),
        ({"x0": with_inf}, "entry 5 of x0, counting from 0, is inf"),
        ({"x0": 1j * b}, "x0 are complex"),
        ({"b": 1e308 * b}, "overflows"),
        ({"b": psbd.Vector.zeros(psbd.Descriptor.block(7, ctx))}, "b has 7 entries"),
        ({"b": "ones" if last else b}, "b must be a"),
        ({"A": psbd.Matrix.from_global(np.ones((6, 5)), ctx)}, "square matrix, but this one is 6 x 5"),
        ({"method": "bicgstap" if last else "cg"}, "unknown method 'bicgstap': choose from auto, cg"),
        ({"preconditioner": psbd.CG()}, "unknown preconditioner"),
        ({"rtol": float("nan")}, "rtol must be"),
        ({"rtol": -1 if last else 1e-3}, "rtol must be"),
        ({"maxiter": 2.5}, "maxiter must be"),
        ({"atol": -1}, "atol must be"),
        ({"criterion": "forward"}, "unknown criterion 'forward': choose from auto, rhs, scaled, initial, backward"),
        ({"callback": 3 if last else print}, "callback must be a function"),
        ({"preconditioner": psbd.ILU}, r"write ILU\(\)"),
        ({"preconditioner": psbd.Matrix.from_global(np.eye(5), ctx)}, "preconditioner has 5 entries"),
    ]:
        with pytest.raises(psbd.InputError, match=message):
            psbd.solve(**{"A": A, "b": b, **arguments})


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (psbd.GMRES, {"restart": 0}, "restart must be an integer of at least 1"),
        (psbd.BiCGSTABL, {"degree": 9}, "degree must be an integer from 1 to 8"),
        (psbd.Richardson, {"damping": 0}, "damping must be a finite number above 0"),
        (psbd.Chebyshev, {"bounds": (2, 1)}, "the smaller first"),
        (psbd.Chebyshev, {"bounds": 2}, "two numbers"),
        (psbd.ILU, {"fill": 1.5}, "fill must be an integer from 0 to 16"),
        (psbd.ILU, {"sweeps": -1}, "sweeps must be"),
        (psbd.ILUT, {"drop": float("nan")}, "drop must be"),
        (psbd.AINV, {"power": 0}, "power must be"),
        (psbd.Schwarz, {"solver": psbd.CG()}, "subdomain solver"),
        (psbd.LU, {"max_entries": 0}, "max_entries must be"),
        (psbd.Auto, {"lu": "no"}, "lu must be True or False"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(psbd.InputError, match=message):
        kind(**options)


@pytest.mark.mpi(min_size=2)
def test_options_that_differ_between_ranks_are_refused(ctx):
    A, b = system(ctx, laplacian(6), np.ones(6))
    with pytest.raises(psbd.InputError, match="same on all ranks"):
        psbd.solve(A, b, psbd.GMRES(restart=5 + ctx.rank))
    with pytest.raises(psbd.InputError, match="same on all ranks"):
        psbd.Solver(A).solve(b, rtol=10.0**-ctx.rank)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("method", ["auto", *METHODS_MOSTLY_SERIAL])
def test_no_solve_ends_worse_than_it_began(ctx, method, rng):
    rough = sp.diags_array(10.0 ** rng.uniform(-4, 4, 200))
    for S in (laplacian(200), laplacian(200) - 1.3 * sp.eye_array(200), rough @ laplacian(200)):
        A, b = system(ctx, S, np.ones(200))  # the residual of CG and of its relatives first grows
        for x0, maxiter in itertools.product([0 * b, 1e-3 * b], [1, 3, 30]):
            result = psbd.solve(A, b, method, "jacobi", x0=x0, maxiter=maxiter, check=False)
            assert result.relative_residual == pytest.approx(true_residual(S, np.ones(200), result.x))
            assert result.relative_residual <= result.history[0]


@pytest.mark.two_ranks_suffice
def test_a_few_steps_of_cg_still_precondition_though_their_residual_has_grown(ctx):
    A, b = system(ctx, laplacian(200), np.ones(200))
    inner = psbd.Solver(A, "cg", "jacobi", maxiter=3)
    assert 0.9 < inner.solve(b, check=False).relative_residual < 1
    assert psbd.solve(A, b, "fcg", lambda r: inner.solve(r, check=False).x).iterations < 100


@pytest.mark.two_ranks_suffice
def test_the_advice_fits_what_was_run(ctx):
    def advice(S, *choices, **options):
        return psbd.solve(
            *system(ctx, S, np.ones(S.shape[0], S.dtype)), *choices, **options, check=False
        ).advice.lower()

    S, shift = 0.7 * laplacian(30), np.roll(np.eye(10), 1, 0) - np.eye(10) * 1e-9
    assert advice(S, "cg", "jacobi", rtol=1e-18).endswith("rounding of x allows. raise rtol")
    assert advice(S.astype("float32"), "cg", "jacobi", rtol=1e-12).endswith("raise rtol, or use double precision")
    assert "restart" not in advice(S, "cg", "jacobi", maxiter=2)
    assert "a longer restart" in advice(S, "gmres", "jacobi", maxiter=2)
    assert "stronger" not in advice(shift * np.arange(1, 11), "gmres", "lu", maxiter=0)
    assert "try gmres" in advice(S, "richardson", "none")
    assert "gmres" not in advice(np.diag([1e-300, 1e-300]) * 1e-20, "gmres", "none")

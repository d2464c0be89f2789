from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import psbd
from tests.support import (
    COMMON_IN_EVERY_TYPE,
    COMMON_METHODS,
    definite_matrix,
    general_matrix,
    laplacian,
    matrix_for,
    random_values,
    system,
    true_residual,
    whole,
)

CHOICES = [
    *COMMON_IN_EVERY_TYPE,
    *((method, "jacobi", "float64") for method in psbd.krylov.METHODS if method not in COMMON_METHODS),
    *((method, "ilu", "complex64") for method in psbd.krylov.METHODS),
]


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("method", "preconditioner", "dtype"), CHOICES)
def test_solutions_match_a_dense_solve(ctx, method, preconditioner, dtype, rng):
    dtype = np.dtype(dtype)
    S, b = matrix_for(method, rng, 150, dtype), random_values(rng, 150, dtype)
    result = psbd.solve(*system(ctx, S, b), method, preconditioner)
    rtol = 1e-5 if dtype.char in "fF" else 1e-8
    exact = np.linalg.solve(S.toarray().astype(complex), b)
    assert (result.converged, result.reason, result.rtol) == (True, "converged", rtol)
    assert (result.method, result.preconditioner, result.x.dtype) == (method, preconditioner, dtype)
    assert result.relative_residual == pytest.approx(true_residual(S, b, result.x), rel=1e-5)
    assert result.relative_residual <= rtol
    assert np.linalg.norm(whole(result.x) - exact) <= 100 * rtol * np.linalg.norm(exact)
    assert len(result.history) == result.iterations + 1
    assert result.history[[0, -1]].tolist() == [1, result.relative_residual]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("preconditioner", ["none", "jacobi"])
@pytest.mark.parametrize("method", COMMON_METHODS)
def test_iterates_are_scipys(ctx, method, preconditioner, dtype, rng):
    S, b, steps = matrix_for(method, rng, 120, dtype), random_values(rng, 120, dtype), 8
    M = sp.diags_array(1 / S.diagonal() if preconditioner == "jacobi" else np.ones(120))
    if method == "gmres":  # SciPy preconditions it on the left
        expected = M @ spla.gmres(S @ M, b, rtol=0, restart=4, maxiter=2)[0]
    else:
        expected = getattr(spla, method)(S, b, rtol=0, maxiter=steps, M=M)[0]
    options = psbd.GMRES(restart=4) if method == "gmres" else method
    result = psbd.solve(*system(ctx, S, b), options, preconditioner, rtol=0, maxiter=steps, check=False)
    assert (result.reason, result.iterations) == ("iteration_limit", steps)
    np.testing.assert_allclose(whole(result.x), expected, rtol=1e-8, atol=1e-12)


def least_residual(S, M, b, steps, weights=1):
    """The x in M times the Krylov space whose weighted residual is least."""
    powers = [np.linalg.matrix_power((S @ M).toarray(), k) @ b for k in range(steps)]
    space = M @ np.linalg.qr(np.column_stack(powers))[0]
    return space @ np.linalg.lstsq((S @ space) * np.reshape(weights, (-1, 1)), weights * b)[0]


def expected_iterate(method, S, M, b, steps):
    if method in ("gmres", "fgmres", "gcr"):
        x = least_residual(S, M, b, steps // 2)
        return x + least_residual(S, M, b - S @ x, steps // 2)
    if method == "minres":
        return least_residual(S, M, b, steps, np.sqrt(M.diagonal().real))
    if method == "richardson":
        error = np.eye(b.size) - 0.8 * (S @ M).toarray()
        return 0.8 * M @ sum(np.linalg.matrix_power(error, k) @ b for k in range(steps))
    same = {"cg1": "cg", "fcg": "cg", "bicgstabl": "bicgstab"}
    return getattr(spla, same.get(method, method))(S, b, rtol=0, maxiter=steps, M=M)[0]


@pytest.mark.serial
def test_iterates_are_the_textbooks(ctx, method, rng):
    S, b, steps = matrix_for(method, rng, 120, complex), random_values(rng, 120, complex), 6
    kind = psbd.krylov.METHODS[method]
    options = {
        name: value for name, value in {"restart": 3, "degree": 1, "damping": 0.8}.items() if hasattr(kind, name)
    }
    result = psbd.solve(*system(ctx, S, b), kind(**options), "jacobi", rtol=0, maxiter=steps, check=False)
    assert (result.reason, result.iterations) == ("iteration_limit", steps)
    expected = expected_iterate(method, S, sp.diags_array(1 / S.diagonal()), b, steps)
    np.testing.assert_allclose(whole(result.x), expected, rtol=1e-8, atol=1e-12)


def test_each_estimate_in_the_history_is_that_iterates_residual(ctx, method, rng):
    A, b = system(ctx, matrix_for(method, rng, 60, float), rng.random(60))
    solver = psbd.Solver(A, method, "jacobi")
    ends = [solver.solve(b, maxiter=steps, check=False).relative_residual for steps in range(1, 5)]
    np.testing.assert_allclose(solver.solve(b, maxiter=5, check=False).history[1:5], ends, rtol=1e-9)


@pytest.mark.two_ranks_suffice
def test_a_higher_degree_copes_with_eigenvalues_near_the_imaginary_axis(ctx, rng):
    S, b = sp.diags_array([-1, 0.1, 1], offsets=[-1, 0, 1], shape=(200, 200), format="csr"), rng.random(200)
    A, B = system(ctx, S, b)
    plain, higher = (psbd.solve(A, B, psbd.BiCGSTABL(degree), "jacobi", 1e-5, 150, check=False) for degree in (1, 3))
    assert true_residual(S, b, higher.x) <= 1e-5 < true_residual(S, b, plain.x)


@pytest.mark.parametrize("kind", [psbd.GMRES, psbd.FGMRES])
def test_gmres_stays_accurate_on_an_ill_conditioned_system(ctx, kind):
    S, b = sp.diags_array(np.r_[1e-10, np.arange(2.0, 81)], format="csr"), np.ones(80)  # classical Gram-Schmidt stalls
    result = psbd.solve(*system(ctx, S, b), kind(restart=80), "none", 0, maxiter=80, check=False)
    x = whole(result.x)
    assert np.linalg.norm(b - S @ x) <= 1e-15 * 80 * np.linalg.norm(x)


@pytest.mark.two_ranks_suffice
def test_a_long_basis_of_long_vectors(ctx, rng):
    """Longer than one pass of a GPU's projection takes, in either direction."""
    n = 1_500_000 if ctx.device == "cuda" and ctx.size == 1 else 5000
    eigenvalues, b = np.resize(np.linspace(1, 1000, 70), n), rng.random(n)
    result = psbd.solve(*system(ctx, sp.diags_array(eigenvalues), b, "csr"), psbd.GMRES(75), "none", 0, 70, check=False)
    np.testing.assert_allclose(whole(result.x), b / eigenvalues, atol=1e-12)


def test_minres_solves_what_cg_calls_indefinite(ctx, rng):
    S, b = laplacian(20) - 1.5 * sp.eye_array(20), rng.random(20)
    A, B = system(ctx, S, b)
    for method in ("cg", "cg1", "fcg"):
        with pytest.raises(psbd.ConvergenceError, match=r"indefinite.*minres") as caught:
            psbd.solve(A, B, method)
        assert caught.value.result.reason == "indefinite"
    assert true_residual(S, b, psbd.solve(A, B, "minres", "jacobi").x) <= 1e-8


@pytest.mark.parametrize("method", ["cg", "cg1", "fcg", "minres"])
def test_a_negative_definite_matrix_takes_a_preconditioner_of_either_sign(ctx, method, rng):
    S, b = -definite_matrix(rng, 30, float), rng.random(30)
    A, B = system(ctx, S, b)
    positive, negative = (psbd.solve(A, B, method, psbd.Jacobi().set_up(A, definite)) for definite in (True, False))
    assert positive.iterations == negative.iterations
    assert true_residual(S, b, negative.x) <= 1e-8


@pytest.mark.two_ranks_suffice
def test_every_format_solves_and_repeats_bit_for_bit(ctx, format, rng):
    S = definite_matrix(rng, 2100, float).tolil()
    S[0], S[:, 0], S[0, 0] = 0.01, 0.01, 9  # a row that csr-adaptive splits
    b = rng.random(2100)
    A, B = system(ctx, S, b, format)
    first, second = (psbd.solve(A, B, "cg", "jacobi") for _ in range(2))
    assert true_residual(S.tocsr(), b, first.x) <= 1e-8
    assert np.array_equal(first.history, second.history)


@pytest.mark.two_ranks_suffice
def test_a_long_history_is_whole(ctx):
    S, b, norms = laplacian(700), np.ones(700), []
    spla.cg(S, b, rtol=1e-8, callback=lambda x: norms.append(np.linalg.norm(b - S @ x) / np.linalg.norm(b)))
    result = psbd.solve(*system(ctx, S, b), "cg", "none")
    assert result.iterations == len(norms) == 350
    np.testing.assert_allclose(result.history[1:-1], norms[:-1], rtol=1e-6)


@pytest.mark.two_ranks_suffice
def test_a_solver_is_reused_and_repeats_bit_for_bit(ctx, method, rng):
    S = matrix_for(method, rng, 5000, float)
    A, b = system(ctx, S, rng.random(5000), "csr")
    solver = psbd.Solver(A, method, "jacobi")
    first = solver.solve(b)
    kept = whole(first.x)
    other = random_values(rng, b.size, float)
    assert true_residual(S, other, solver.solve(psbd.Vector.from_global(other, A.row_desc), rtol=1e-11).x) <= 1e-11
    again = solver.solve(b)
    assert np.array_equal(again.history, first.history)
    assert np.array_equal(whole(again.x), kept)
    assert np.array_equal(whole(first.x), kept)


def test_a_solver_records_its_method_once(ctx, monkeypatch):
    recorded, record = [], psbd.CG.record
    monkeypatch.setattr(psbd.CG, "record", lambda self, work: recorded.append(work.size) or record(self, work))
    A, b = system(ctx, laplacian(10), np.ones(10))
    solver = psbd.Solver(A, "cg", "jacobi")
    for factor in (1, 2, 3):
        np.testing.assert_allclose(laplacian(10) @ whole(solver.solve(factor * b).x), factor)
    assert recorded == [10]


@pytest.mark.serial
def test_threads_that_share_a_matrix_get_their_own_answers(ctx):
    A, b = psbd.gallery.problem("poisson3d:20", ctx)
    size = psbd.solve(A, b).x.norm()
    with ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(lambda factor: psbd.solve(A, factor * b).x.norm(), range(1, 25)))
    np.testing.assert_allclose(sizes, size * np.arange(1, 25))


@pytest.mark.parametrize("method", ["auto", *COMMON_METHODS])
def test_values_changed_between_solves_are_used(ctx, method):
    A, b = system(ctx, laplacian(10), np.ones(10))
    solver = psbd.Solver(A, method)
    first = whole(solver.solve(b).x)
    b.local *= -3
    np.testing.assert_allclose(whole(solver.solve(b).x), -3 * first)
    changed = (laplacian(10) + sp.diags_array(np.arange(10.0))).tocoo()
    A.updater(changed.row, changed.col, "overwrite").set(changed.data)
    np.testing.assert_allclose(whole(solver.solve(b).x), np.linalg.solve(changed.toarray(), np.full(10, -3.0)))


def test_several_right_hand_sides_share_one_set_up(ctx, rng, monkeypatch):
    analysed, analyse = [], psbd.ILU.analyse
    monkeypatch.setattr(psbd.ILU, "analyse", lambda *arguments: analysed.append(1) or analyse(*arguments))
    S, sides = general_matrix(rng, 40, float), rng.random((40, 3))
    A = psbd.Matrix.from_global(S, ctx)
    B = psbd.MultiVector.from_global(sides, A.row_desc)
    results = psbd.solve(A, B, "bicgstab", "ilu")
    assert len(analysed) == 1
    np.testing.assert_allclose(np.column_stack([whole(r.x) for r in results]), spla.spsolve(S, sides), atol=1e-7)

    guesses = [results[0].x, 0 * B[1], results[2].x]
    with pytest.raises(psbd.ConvergenceError, match="right-hand side 1, counting from 0") as caught:
        psbd.solve(A, list(B), "bicgstab", "ilu", maxiter=1, x0=guesses)
    assert [(r.converged, r.iterations) for r in caught.value.results] == [(True, 0), (False, 1), (True, 0)]
    with pytest.raises(psbd.InputError, match="3 right-hand sides, but x0 holds 2"):
        psbd.solve(A, B, x0=guesses[:2])


@pytest.mark.two_ranks_suffice
def test_a_first_guess_is_used_and_left_unchanged(ctx, method, rng):
    S, b = matrix_for(method, rng, 80, float), rng.random(80)
    A, B = system(ctx, S, b)
    guess = np.linalg.solve(S.toarray(), b) + 1e-6
    x0 = psbd.Vector.from_global(guess, A.col_desc)
    result = psbd.solve(A, B, method, "jacobi", x0=x0)
    assert 0 < result.iterations < psbd.solve(A, B, method, "jacobi").iterations
    assert result.history[0] == pytest.approx(true_residual(S, b, x0))
    assert np.array_equal(whole(x0), guess)
    assert np.array_equal(whole(B), b)


def test_a_real_matrix_takes_a_complex_right_hand_side(ctx, rng):
    S, b = definite_matrix(rng, 30, float), random_values(rng, 30, complex)
    assert true_residual(S, b, psbd.solve(*system(ctx, S, b)).x) <= 1e-8


def test_a_solve_on_a_scrambled_descriptor(ctx, rng):
    S, b = definite_matrix(rng, 60, float).tocoo(), rng.random(60)
    desc = psbd.Descriptor.from_owned(rng.permutation(60)[ctx.rank :: ctx.size], ctx)
    builder = psbd.MatrixBuilder(desc)
    builder.add(*(array[ctx.rank :: ctx.size] for array in (S.row, S.col, S.data)))
    assert true_residual(S, b, psbd.solve(builder.assemble(), psbd.Vector.from_global(b, desc)).x) <= 1e-8


@pytest.mark.parametrize("choices", [("cg", "jacobi"), ("bicgstab", "ilu"), ("gmres", "lu")], ids="-".join)
def test_a_solve_follows_the_current_stream(ctx, choices):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    with ctx.backend.xp.cuda.Stream(non_blocking=True):
        A, b = psbd.gallery.problem("poisson3d:12", ctx)
        assert true_residual(whole(A), whole(b), psbd.solve(A, b, *choices).x) <= 1e-8

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import psbd
from tests.support import (
    DATA,
    collection,
    definite_matrix,
    general_matrix,
    laplacian,
    random_values,
    system,
    true_residual,
    whole,
)


def test_solutions_match_a_dense_solve(ctx, method, preconditioner, dtype, rng):
    S = (definite_matrix if method == "cg" else general_matrix)(rng, 150, dtype)
    b = random_values(rng, 150, dtype)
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
def test_iterates_are_scipys(ctx, method, preconditioner, dtype, rng):
    S = (definite_matrix if method == "cg" else general_matrix)(rng, 120, dtype)
    b, steps = random_values(rng, 120, dtype), 8
    M = sp.diags_array(1 / S.diagonal() if preconditioner == "jacobi" else np.ones(120))
    if method == "gmres":  # SciPy preconditions it on the left
        expected = M @ spla.gmres(S @ M, b, rtol=0, restart=4, maxiter=2)[0]
    else:
        expected = getattr(spla, method)(S, b, rtol=0, maxiter=steps, M=M)[0]
    options = psbd.GMRES(restart=4) if method == "gmres" else method
    result = psbd.solve(*system(ctx, S, b), options, preconditioner, rtol=0, maxiter=steps, check=False)
    assert (result.reason, result.iterations) == ("iteration_limit", steps)
    np.testing.assert_allclose(whole(result.x), expected, rtol=1e-8, atol=1e-12)


def test_every_format_solves_and_repeats_bit_for_bit(ctx, format, rng):
    S = definite_matrix(rng, 2100, float).tolil()
    S[0], S[:, 0], S[0, 0] = 0.01, 0.01, 9  # a row that csr-adaptive splits
    b = rng.random(2100)
    A, B = system(ctx, S, b, format)
    first, second = (psbd.solve(A, B, "cg") for _ in range(2))
    assert true_residual(S.tocsr(), b, first.x) <= 1e-8
    assert np.array_equal(first.history, second.history)


def test_a_long_history_is_whole(ctx):
    S, b, norms = laplacian(700), np.ones(700), []
    spla.cg(S, b, rtol=1e-8, callback=lambda x: norms.append(np.linalg.norm(b - S @ x) / np.linalg.norm(b)))
    result = psbd.solve(*system(ctx, S, b), "cg", "none")
    assert result.iterations == len(norms) == 350
    np.testing.assert_allclose(result.history[1:-1], norms[:-1], rtol=1e-6)


def test_a_solver_is_reused_and_repeats_bit_for_bit(ctx, method, rng):
    A, b = psbd.gallery.problem("poisson3d:18", ctx)
    solver, S = psbd.Solver(A, method), whole(A)
    first = solver.solve(b)
    kept = whole(first.x)
    other = random_values(rng, b.size, float)
    assert true_residual(S, other, solver.solve(psbd.Vector.from_global(other, A.row_desc), rtol=1e-11).x) <= 1e-11
    again = solver.solve(b)
    assert np.array_equal(again.history, first.history)
    assert np.array_equal(whole(again.x), kept)
    assert np.array_equal(whole(first.x), kept)


def test_only_a_small_set_up_is_kept_for_the_next_solve_with_the_same_options(ctx, monkeypatch):
    recorded, record = [], psbd.CG.record
    monkeypatch.setattr(psbd.CG, "record", lambda self, work: recorded.append(work.size) or record(self, work))
    A, b = system(ctx, laplacian(10), np.ones(10))
    results = [psbd.solve(A, factor * b, "cg", name) for factor, name in enumerate(["jacobi", "none", "none"], 1)]
    assert len(recorded) == 2
    for factor, result in enumerate(results, 1):
        np.testing.assert_allclose(laplacian(10) @ whole(result.x), factor)

    n = 1_100_000 * (ctx.rank == 0)  # large on one rank only
    A = psbd.Matrix.from_local(sp.eye_array(n, 1_100_000), ctx)
    for _ in range(2):
        psbd.Solver(A, "cg", "none")
    assert len(recorded) == 4


@pytest.mark.serial
def test_threads_that_share_a_matrix_get_their_own_answers(ctx):
    A, b = psbd.gallery.problem("poisson3d:20", ctx)
    size = psbd.solve(A, b).x.norm()
    with ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(lambda factor: psbd.solve(A, factor * b).x.norm(), range(1, 25)))
    np.testing.assert_allclose(sizes, size * np.arange(1, 25))


def test_values_changed_between_solves_are_used(ctx, method):
    A, b = system(ctx, laplacian(10), np.ones(10))
    solver = psbd.Solver(A, method)
    first = whole(solver.solve(b).x)
    b.local *= -3
    np.testing.assert_allclose(whole(solver.solve(b).x), -3 * first)
    A, b = system(ctx, 2 * laplacian(10), np.ones(10))
    np.testing.assert_allclose(whole(psbd.solve(A, b, method).x), first / 2)


def test_a_first_guess_is_used_and_left_unchanged(ctx, method, rng):
    S, b = definite_matrix(rng, 80, float), rng.random(80)
    A, B = system(ctx, S, b)
    guess = np.linalg.solve(S.toarray(), b) + 1e-6
    x0 = psbd.Vector.from_global(guess, A.col_desc)
    result = psbd.solve(A, B, method, x0=x0)
    assert 0 < result.iterations < psbd.solve(A, B, method).iterations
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


def test_a_solve_follows_the_current_stream(ctx, method):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    with ctx.backend.xp.cuda.Stream(non_blocking=True):
        A, b = psbd.gallery.problem("poisson3d:20", ctx)
        assert true_residual(whole(A), whole(b), psbd.solve(A, b, method).x) <= 1e-8


def test_auto_suits_the_matrix(ctx, rng):
    definite = definite_matrix(rng, 50, float)
    badly_scaled = sp.block_diag([1e9 * definite, general_matrix(rng, 50, float)])
    for S, expected in [
        (definite, ("cg", "jacobi")),
        (-definite, ("cg", "jacobi")),
        (definite_matrix(rng, 50, complex), ("cg", "jacobi")),
        (general_matrix(rng, 50, float), ("gmres", "jacobi")),
        (badly_scaled, ("gmres", "jacobi")),
        (sp.csr_array([[0.0, 1], [1, 0]]), ("gmres", "none")),
        (laplacian(20) - 1.5 * sp.eye_array(20), ("gmres", "jacobi")),  # CG finds out that it is indefinite
    ]:
        b = rng.random(S.shape[0])
        result = psbd.solve(*system(ctx, S, b), rtol=1e-6)
        assert (result.method, result.preconditioner) == expected
        assert true_residual(S, b, result.x) <= 1e-6
        assert len(result.history) == result.iterations + 1


@pytest.mark.parametrize("row", collection("matrices", lambda row: row["spd"] == "yes"))
def test_definite_matrices_take_about_petscs_iterations(ctx, row):
    path = DATA / "matrices" / f"{row['name']}.mtx.gz"
    A, S = psbd.read_matrix(path, ctx), scipy.io.mmread(path).tocsr()
    b = S @ np.random.default_rng(0).random(S.shape[0])
    result = psbd.solve(A, psbd.Vector.from_global(b, A.row_desc), "cg", "jacobi")
    assert true_residual(S, b, result.x) <= 1e-8
    if row["petsc_cg_jacobi"]:
        assert result.iterations == pytest.approx(int(row["petsc_cg_jacobi"]), rel=0.05, abs=1)

"""Each preconditioner against a dense form of its definition, on whatever ranks there are."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import psbd
from psbd.factorization import incomplete
from tests.support import (
    assert_honest,
    assert_refused,
    convection,
    definite_matrix,
    dense_form,
    distributed,
    general_matrix,
    laplacian,
    random_descriptor,
    random_values,
    system,
    true_residual,
    whole,
)


def dense_ilu(A, fill=0):
    """L and U by the textbook's rule for levels."""
    F, n = A.copy(), len(A)
    levels = np.where((A != 0) | np.eye(n, dtype=bool), 0, 99)
    for k in range(n):
        through = levels[k + 1 :, [k]] + levels[[k], k + 1 :] + 1
        levels[k + 1 :, k + 1 :] = np.minimum(levels[k + 1 :, k + 1 :], through)
    for k in range(n):
        F[k + 1 :, k] /= F[k, k]
        F[k + 1 :, k + 1 :] -= F[k + 1 :, [k]] * F[[k], k + 1 :] * (levels[k + 1 :, k + 1 :] <= fill)
    return np.tril(F, -1) + np.eye(n), np.triu(F)


def ilu_inverse(A, fill=0):
    L, U = dense_ilu(A, fill)
    return np.linalg.inv(L @ U)


def by_blocks(A, inverse):
    """The inverses of the ranks' own blocks, in their places."""
    dense = whole(A).toarray()
    expected = np.zeros_like(dense)
    for owned in A.ctx.comm.allgather(A.row_desc.owned):
        expected[np.ix_(owned, owned)] = inverse(dense[np.ix_(owned, owned)])
    return expected


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("fill", [0, 1, 3])
def test_ilu_is_the_textbooks(ctx, fill, dtype, rng):
    A = distributed(general_matrix(rng, 40, dtype), random_descriptor(ctx, 40, rng))
    expected = by_blocks(A, lambda block: ilu_inverse(block, fill))
    np.testing.assert_allclose(dense_form(psbd.ILU(fill, sweeps=0).set_up(A)), expected, atol=1e-13)


def test_ilu_takes_any_format(ctx, format, rng):
    A = psbd.Matrix.from_global(convection(6), ctx, format)
    r = rng.random(36)
    z = psbd.ILU(sweeps=0).set_up(A) @ psbd.Vector.from_global(r, A.row_desc)
    np.testing.assert_allclose(whole(z), by_blocks(A, ilu_inverse) @ r)


def test_incomplete_cholesky_is_the_ilu_of_a_definite_matrix(ctx, rng):
    A = psbd.Matrix.from_global(definite_matrix(rng, 30, complex), ctx)
    expected = by_blocks(A, lambda block: ilu_inverse(block, 1))
    np.testing.assert_allclose(dense_form(psbd.IC(1, sweeps=0).set_up(A)), expected, atol=1e-13)


def test_sweeps_are_the_start_of_the_neumann_series(ctx):
    def expected(block):
        L, U = dense_ilu(block)
        parts = (np.eye(len(T)) - T for T in (U / U.diagonal(), L))
        return np.linalg.multi_dot([np.diag(1 / U.diagonal()), *(np.eye(len(N)) + N + N @ N for N in parts)])

    A = psbd.Matrix.from_global(convection(6), ctx)
    np.testing.assert_allclose(dense_form(psbd.ILU(sweeps=2).set_up(A)), by_blocks(A, expected), atol=1e-4)


@pytest.mark.parametrize(("large", "tolerance"), [(10**5, 0.002), (1, 0.1)])
def test_a_gpu_sweeps_only_where_that_is_provably_enough(ctx, monkeypatch, large, tolerance, rng):
    easy, hard = (psbd.Matrix.from_global(S, ctx) for S in (convection(9) + 2 * sp.eye_array(81), laplacian(300)))
    r = psbd.Vector.from_global(rng.random(81), easy.row_desc)
    monkeypatch.setattr(incomplete, "prefers_sweeps", lambda backend: True)
    monkeypatch.setattr(incomplete, "LARGE", large)
    swept, exact = (psbd.ILU().set_up(A) for A in (easy, hard))
    assert [type(M.linear_map.maps[0]).__name__ for M in (swept, exact)] == ["Sweeps", "ExactInverse"]
    expected = by_blocks(easy, ilu_inverse) @ whole(r)
    assert abs(whole(swept @ r) - expected).max() <= 2 * tolerance * expected.max()
    ones = psbd.Vector.from_global(np.ones(300), hard.row_desc)
    np.testing.assert_allclose(whole(exact @ ones), by_blocks(hard, np.linalg.inv).sum(axis=1))


@pytest.mark.parametrize(
    "make", [lambda rng: convection(9), lambda rng: general_matrix(rng, 30, float)], ids=["grid", "any"]
)
def test_many_sweeps_are_exact_and_follow_new_values(ctx, make, rng):
    A = psbd.Matrix.from_global(make(rng), ctx)
    M, r = psbd.ILU(sweeps=20).set_up(A), psbd.Vector.from_global(rng.random(A.shape[0]), A.row_desc)
    for _ in range(2):
        np.testing.assert_allclose(whole(M @ r), by_blocks(A, ilu_inverse) @ whole(r), rtol=0, atol=1e-3)
        A.scale(r + 1)


def test_ainv_inverts_each_factor_on_its_pattern(ctx, rng):
    def left_inverse(T):
        W = np.zeros_like(T)
        for row, pattern in enumerate(abs(T) @ abs(T) > 0):
            W[row, pattern] = np.linalg.solve(T[np.ix_(pattern, pattern)].T, np.eye(len(T))[row, pattern])
        return W

    def expected(block):
        L, U = dense_ilu(block)
        return np.diag(1 / U.diagonal()) @ left_inverse(U / U.diagonal()) @ left_inverse(L)

    A = psbd.Matrix.from_global(general_matrix(rng, 40, complex), ctx)
    np.testing.assert_allclose(dense_form(psbd.AINV().set_up(A)), by_blocks(A, expected), atol=1e-4)


@pytest.mark.parametrize("definite", [False, True])
def test_ilut_lies_between_the_diagonal_and_the_inverse(ctx, definite, rng):
    A = psbd.Matrix.from_global((definite_matrix if definite else general_matrix)(rng, 45, float), ctx)
    exact = by_blocks(A, np.linalg.inv)
    options = [psbd.ILUT(drop, fill=100, sweeps=0) for drop in (0.3, 1e-3, 0)]
    errors = [abs(dense_form(option.set_up(A)) - exact).max() for option in options]
    assert errors[0] > 10 * errors[1] >= errors[2]
    assert errors[2] < 1e-13


@pytest.mark.parametrize("definite", [False, True])
@pytest.mark.parametrize("overlap", [0, 2])
def test_schwarz_is_the_textbooks(ctx, overlap, definite, rng):
    S = convection(6, speed=0.5 * (not definite))
    A, dense, expected = distributed(S, random_descriptor(ctx, 36, rng)), S.toarray(), np.zeros((36, 36))
    for owned in ctx.comm.allgather(A.row_desc.owned):
        wide = np.flatnonzero(np.linalg.matrix_power(abs(dense), overlap)[owned].sum(axis=0))
        kept = (definite | np.isin(wide, owned))[:, None]
        expected[np.ix_(wide, wide)] += kept * np.linalg.inv(dense[np.ix_(wide, wide)])
    np.testing.assert_allclose(dense_form(psbd.Schwarz(overlap, psbd.LU()).set_up(A)), expected, atol=1e-12)


@pytest.mark.mpi(min_size=2)
def test_overlap_saves_iterations(ctx):
    A, b = system(ctx, convection(12), np.ones(144))
    counts = [psbd.solve(A, b, "gmres", psbd.Schwarz(overlap, psbd.ILUT())).iterations for overlap in (0, 1, 3)]
    assert counts[0] > counts[1] > counts[2]


def test_lu_is_the_inverse(ctx, dtype, rng):
    S = general_matrix(rng, 25, dtype)[rng.permutation(25)]
    M = dense_form(psbd.LU().set_up(distributed(S, random_descriptor(ctx, 25, rng))))
    assert M.dtype == dtype
    np.testing.assert_allclose(M @ S.toarray(), np.eye(25), atol=100 * np.finfo(dtype).eps)


def test_l1_jacobi_divides_by_whole_rows(ctx, rng):
    S = sp.csr_array(sp.diags_array(np.resize([1, -1, 1j], 12)) @ general_matrix(rng, 12, complex))
    expected = abs(S.diagonal()) / S.diagonal() / abs(S).sum(axis=1)
    np.testing.assert_allclose(dense_form(psbd.L1Jacobi().set_up(psbd.Matrix.from_global(S, ctx))), np.diag(expected))


def test_chebyshev_leaves_the_chebyshev_polynomial_of_the_error(ctx, rng):
    S, (low, high) = definite_matrix(rng, 20, float), (0.2, 3.0)
    eigenvalues, V = scipy.linalg.eigh(S.toarray(), np.diag(S.diagonal()))
    T = np.polynomial.Chebyshev.basis(4, domain=[high, low])
    M = psbd.Chebyshev(degree=3, bounds=[low, high]).set_up(psbd.Matrix.from_global(S, ctx))
    np.testing.assert_allclose(dense_form(M), V * (1 - T(eigenvalues) / T(0)) / eigenvalues @ V.T, atol=1e-13)


def test_chebyshevs_estimate_covers_the_spectrum(ctx):
    A, b = psbd.gallery.problem("poisson3d:12", ctx, "csr")
    line = np.sin(12 * np.pi * np.arange(1, 13) / 13)
    roughest = psbd.Vector.from_global(np.kron(line, np.kron(line, line)), A.row_desc)  # of the largest eigenvalue
    error = roughest - psbd.Chebyshev().set_up(A) @ (A @ roughest)
    assert error.norm() < 0.3 * roughest.norm()
    assert 2.5 * psbd.solve(A, b, "cg", "chebyshev").iterations < psbd.solve(A, b, "cg", "jacobi").iterations


def test_adjoints(ctx, preconditioner, rng):
    A = psbd.Matrix.from_global(general_matrix(rng, 30, complex), ctx)
    u, v = (psbd.Vector.from_global(random_values(rng, 30, complex), A.row_desc) for _ in range(2))
    M = psbd.precond.PRECONDITIONERS[preconditioner]().set_up(A)
    assert (M.H @ v).dot(u) == pytest.approx(v.dot(M @ u), rel=1e-12)


def test_cg_gets_a_definite_preconditioner_where_plain_cholesky_fails(ctx, preconditioner):
    kershaw = sp.csr_array([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    assert dense_ilu(kershaw.toarray())[1].diagonal().min() < 0
    S = sp.csr_array(sp.block_diag([kershaw] * 3) + laplacian(12) / 100)
    M = dense_form(psbd.precond.PRECONDITIONERS[preconditioner]().set_up(psbd.Matrix.from_global(S, ctx)))
    np.testing.assert_allclose(M, M.T, atol=1e-11)
    assert np.linalg.eigvalsh(M).min() > 0


def test_new_values_refresh_a_preconditioner_on_its_analysis(ctx, preconditioner, rng, monkeypatch):
    S, kind = convection(5), psbd.precond.PRECONDITIONERS[preconditioner]
    options = psbd.ILUT(drop=0, fill=100) if kind is psbd.ILUT else kind()
    A, b = system(ctx, S, rng.random(25))
    solver, M = psbd.Solver(A, "gmres", options), options.set_up(A)
    solver.solve(b)
    changed = (S + sp.diags_array(rng.random(25) / 10)).tocoo()
    B = psbd.Matrix.from_global(changed, ctx)
    expected, fresh = whole(options.set_up(B) @ b), psbd.solve(B, b, "gmres", options)
    A.updater(changed.row, changed.col, "overwrite").set(changed.data)

    monkeypatch.setattr(kind, "analyse", None)
    monkeypatch.setattr(psbd.factorization.patterns, "with_levels_of_fill", None)
    monkeypatch.setattr(psbd.factorization.threshold, "by_threshold", None)
    monkeypatch.setattr("scipy.sparse.linalg.spilu", None)  # which orders the columns for lu
    np.testing.assert_allclose(whole(M @ b), expected, rtol=1e-3 if kind is psbd.ILUT else 1e-12)
    result = solver.solve(b)
    assert true_residual(changed, whole(b), result.x) <= 1e-8
    assert result.iterations == pytest.approx(fresh.iterations, abs=kind is psbd.ILUT)


@pytest.mark.parametrize("preconditioner", ["ilu", "ilut", "ainv", "schwarz", "lu"])
def test_bad_pivots_never_become_nan(ctx, preconditioner, rng):
    C = general_matrix(rng, 12, float)[:4]
    neumann = laplacian(12) - sp.diags_array(np.r_[1.0, np.zeros(10), 1])
    scales = sp.diags_array(10.0 ** rng.uniform(-3, 3, 12))
    shuffled = scales @ general_matrix(rng, 12, float)[rng.permutation(12)]
    for S in [
        sp.block_diag([sp.csr_array([[1e-20, 1], [1, 1]])] * 7),
        sp.block_diag([sp.csr_array([[1, 1, 0], [1, 1, 1], [0, 1, 1.0]])] * 3),
        sp.block_array([[laplacian(12), C.T], [C, None]]),
        neumann,
        shuffled,
    ]:
        b = S @ rng.random(S.shape[0])
        result = psbd.solve(*system(ctx, S, b), "gmres", preconditioner, check=False)
        assert_honest(S, b, result)
        assert result.converged or (S is shuffled and ctx.size > 1 and result.reason != "diverged")  # singular pieces


@pytest.mark.serial
def test_ilut_keeps_the_mesh_of_a_strong_convection(ctx):
    S, b = convection(40, speed=8.0), np.ones(1600)
    assert psbd.solve(*system(ctx, S, b), "gmres", "ilut").iterations < 30


def test_new_values_with_a_zero_pivot_are_matched_anew(ctx):
    S = sp.block_diag([sp.csr_array([[2, 1], [1, 2.0]])] * 2 * ctx.size).tocoo()
    A = psbd.Matrix.from_global(S, ctx)
    M = psbd.ILU().set_up(A, definite=False)
    A.updater(S.row, S.col, "overwrite").set(2 - S.data)
    np.testing.assert_allclose(dense_form(M), whole(A).toarray(), atol=1e-14)


def test_what_cannot_be_inverted_is_refused_with_its_global_row(ctx):
    tiny, empty = (psbd.Matrix.from_global(sp.diags_array([1.0] * 7 + [last, 1]), ctx) for last in (1e-320, 0))
    assert_refused(
        [
            (lambda: psbd.L1Jacobi().set_up(empty), "of row 7, counting from 0"),
            (lambda: psbd.Chebyshev().set_up(empty), "of row 7, counting from 0"),
            (lambda: psbd.IC().set_up(tiny), "breaks down in row 7, counting from 0"),
            (lambda: psbd.Schwarz(solver=psbd.IC()).set_up(tiny), "breaks down in row 7, counting from 0"),
            (lambda: psbd.ILU().set_up(psbd.Matrix.from_global(np.ones((3, 4)), ctx)), "needs a square matrix"),
        ]
    )

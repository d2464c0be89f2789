"""The multifrontal factorisation, against dense solves and known solutions."""

import re
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.linalg import splu, spsolve
from tests import saddle_points
from tests.support import (
    assert_refused,
    convection,
    dense_form,
    distributed,
    grid,
    laplacian,
    neumann,
    random_descriptor,
    random_matrix,
    random_values,
    system,
    whole,
)

serial = pytest.mark.serial


def of_each_form(rng, n, dtype):
    """Without a diagonal to count on: a general, a symmetric and a Hermitian matrix."""
    S = random_matrix(rng, (n, n), rng.integers(4 * n), dtype) + sp.eye_array(n, format="csr")[rng.permutation(n)]
    return [sp.csr_array(M).astype(dtype) for M in (S, S + S.T, S + S.conj().T)]


def once(ctx, S, x):
    """The relative error of one application, without any refinement."""
    A, b = system(ctx, S, S @ x, "csr")
    return abs(whole(psbd.LU().set_up(A) @ b) - x).max() / abs(x).max()


@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=serial)])
def test_it_and_its_adjoint_are_the_dense_inverse_on_random_patterns_and_partitions(ctx, rng, dtype):
    for n in (1, 2, 7, 24):
        for S in of_each_form(rng, n, dtype):
            if (condition := np.linalg.cond(S.toarray())) < 1e8:
                M = psbd.LU().set_up(distributed(S, random_descriptor(ctx, n, rng), format="csr"))
                np.testing.assert_allclose(dense_form(M) @ S, np.eye(n), atol=1e-13 * condition)
                np.testing.assert_allclose(dense_form(M.H) @ S.conj().T, np.eye(n), atol=1e-13 * condition)


@serial
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_many_right_hand_sides_and_transposes_match_a_dense_solve(ctx, rng, dtype):
    for n, count in [(90, 35), (400, 3)]:
        for S in of_each_form(rng, n, dtype):
            dense, B = S.toarray().astype(complex), random_values(rng, (n, count), dtype)
            if (condition := np.linalg.cond(dense)) > 1e8:
                continue
            lu = splu(S, device=ctx.device)
            for trans, form in [("N", dense), ("T", dense.T), ("H", dense.conj().T)]:
                X, expected = lu.solve(B, trans), np.linalg.solve(form, B)
                assert X.dtype == dtype
                assert abs(X - expected).max() <= (1e-15 * condition + np.finfo(dtype).eps) * abs(expected).max()


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("kind", ["symmetric", "general", "hermitian", "complex symmetric"])
def test_fronts_of_several_panels(ctx, rng, kind):
    S = grid(17, 16, 15)
    upper = sp.triu(S, 1)
    S = {
        "symmetric": S,
        "general": S + 0.3 * (upper - upper.T),
        "hermitian": S + 0.1j * (upper - upper.T),
        "complex symmetric": S - (1.3 + 0.1j) * sp.eye_array(S.shape[0]),
    }[kind]
    assert once(ctx, sp.csr_array(S), random_values(rng, S.shape[0], S.dtype)) < 1e-10


def test_leading_blocks_that_are_exactly_singular_are_delayed(ctx, rng):
    mixed = saddle_points.stokes(20, speed=2.0)
    for S in (grid(41, 30, shift=4), grid(41, 30, shift=3), 1j * grid(12, 10, 6, shift=6), mixed):
        assert once(ctx, S, rng.random(S.shape[0])) < 1e-7


@serial
def test_a_front_that_is_one_wide_panel(ctx, rng):
    """Each half is coupled only to the other, and entries cancel exactly."""
    for seed in range(2):
        B = np.random.default_rng(seed).choice([-1.0, 1.0], (150, 150))
        S = sp.block_array([[None, B], [B.T * (1 + seed), None]], format="csr")
        S = sp.csr_array(sp.kron(laplacian(5), S))
        assert once(ctx, S, rng.random(1500)) < 1e-7


@serial
def test_a_symmetric_form_stores_half_and_the_limit_counts_exactly(ctx):
    S = convection(30, speed=0)
    entries = splu(S, device=ctx.device).nnz
    assert splu(convection(30), device=ctx.device).nnz == 2 * entries < 900 * 30 * 2 * 1.2  # a band would hold that
    A = psbd.Matrix.from_global(S, ctx)
    psbd.LU(max_entries=entries).set_up(A)
    with pytest.raises(psbd.InputError, match=f"have {entries:,} entries, above its limit of {entries - 1:,}"):
        psbd.LU(max_entries=entries - 1).set_up(A)


def test_a_refusal_says_what_was_needed_on_all_ranks(ctx, monkeypatch):
    A = psbd.gallery.problem("poisson3d:28", ctx).A
    assert_refused([(lambda: psbd.LU(max_entries=1000).set_up(A), "at least .* limit of 1,000 entries")])
    monkeypatch.setattr(ctx.backend, "free_memory", lambda: 2**26)
    assert_refused([(lambda: psbd.LU().set_up(A), r"whose factors have [\d,]+ entries, would need 0\.\d GiB")])


@pytest.mark.parametrize("options", [psbd.LU(), psbd.Schwarz(40, psbd.LU())], ids=["gathered", "subdomains"])
def test_new_values_keep_the_analysis_and_the_recording_while_they_can(ctx, rng, caplog, options):
    S, x = convection(12, speed=0).tocoo(), rng.random(144)
    A = psbd.Matrix.from_global(S, ctx, "csr")
    updater, solver = A.updater(S.row, S.col, "overwrite"), psbd.Solver(A, "gmres", options, rtol=1e-11, verbose=True)
    is_diagonal = S.row == S.col
    for values, events in [
        (S.data + is_diagonal * rng.random(S.nnz), []),
        (S.data * rng.uniform(0.9, 1.1, S.nnz), ["general form"]),
        (~is_diagonal * rng.uniform(1, 2, S.nnz), ["ordering", "general form"]),
    ]:
        caplog.clear()
        updater.set(values)
        result = solver.solve(psbd.Vector.from_global(sp.coo_array((values, S.coords)) @ x, A.row_desc))
        np.testing.assert_allclose(whole(result.x), x, atol=1e-7)
        assert result.iterations <= 2
        assert ctx.rank or re.findall("ordering|general form", caplog.text)[:2] == events


def test_a_singular_matrix_gets_a_solution_or_a_named_cause(ctx, rng):
    low_rank = random_matrix(rng, (60, 40), 150, float) @ random_matrix(rng, (40, 60), 150, float)
    for S in (neumann(12), neumann(12, speed=0.4), sp.csr_array(low_rank), sp.csr_array((5, 5))):
        b = S @ rng.random(S.shape[0])
        result = psbd.solve(*system(ctx, S, b, "csr"), "auto", "lu")
        np.testing.assert_allclose(S @ whole(result.x), b, atol=1e-7)
        with pytest.raises(psbd.ConvergenceError, match="singular"):
            psbd.solve(*system(ctx, S, 1 + rng.random(b.size), "csr"), "auto", "lu", maxiter=200)


@serial
def test_dense_rows_and_unconnected_ones_make_no_fill(ctx, rng):
    n = 20_000
    S = sp.block_array([[sp.diags_array(1 + rng.random(n)), np.ones((n, 1))], [rng.random((1, n)), None]])
    S, x = sp.block_diag([S, sp.eye_array(n)], "csr"), rng.random(2 * n + 1)
    lu = splu(S, device=ctx.device)
    assert lu.nnz < 4 * S.nnz
    np.testing.assert_allclose(lu.solve(S @ x), x, atol=1e-9)


@serial
def test_without_metis_it_orders_by_minimum_degree(ctx, rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    S, x = convection(60), rng.random(3600)
    lu = splu(S, device=ctx.device)
    assert lu.nnz < 3600 * 100  # a band has 120 for each row
    np.testing.assert_allclose(lu.solve(S @ x), x, atol=1e-11)


@serial
def test_spsolve_takes_and_gives_what_scipys_does(ctx, rng):
    S, B = convection(5), rng.random((25, 3))
    for b in (B, B[:, 0], B[:, :1], 1j * B[:, 0], sp.csc_array(B), np.arange(25)):
        x, expected = spsolve(S, b, device=ctx.device), sp.linalg.spsolve(S.tocsc() + 0 * b.sum() * S, b)
        assert (type(x), x.shape, x.dtype) == (type(expected), expected.shape, expected.dtype)
        assert abs(x - expected).max() < 1e-12
    A, b = system(ctx, S, B[:, 0])
    np.testing.assert_allclose(S @ whole(spsolve(A, b)), B[:, 0], atol=1e-12)
    with pytest.raises(psbd.ConvergenceError, match="singular"):
        spsolve(neumann(5), np.ones(25), device=ctx.device)
    lu = splu(S, device=ctx.device)
    assert_refused(
        [
            (lambda: splu(sp.linalg.aslinearoperator(S)), "needs the entries"),
            (lambda: splu(S[:3]), "square"),
            (lambda: lu.solve(B[:3]), "shape"),
            (lambda: lu.solve(B, "C"), "unknown trans"),
            (lambda: lu.solve(np.where(B > 0.9, np.nan, B)), "NaN"),
        ]
    )


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("shift", [0.3, pytest.param(0.3 + 1e-4j, marks=serial)])
def test_auto_goes_to_it_early_for_waves(ctx, rng, shift):
    """A GPU iterates for longer first, since that takes it little time."""
    S, x = grid(150, 150, shift=shift), rng.random(22500)
    result = psbd.solve(*system(ctx, S, S @ x, "csr"))
    assert (result.attempts[0].method, result.preconditioner) == ("bicgstab", "lu")
    assert result.iterations < (200 if ctx.device == "cpu" else 2000)
    np.testing.assert_allclose(whole(result.x), x, atol=1e-6)

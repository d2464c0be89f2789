"""Transposes, sparse products, norms, rows and triangles of distributed matrices."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import (
    assert_close,
    assert_refused,
    assert_same_matrix,
    distributed,
    general_matrix,
    host,
    laplacian,
    random_descriptor,
    random_matrix,
    random_pair,
    random_values,
    whole,
)


def test_transposes_and_their_products(ctx, dtype, rng):
    for format in ("csr", "hll", "hyb", "hdia"):
        A, S = random_pair(ctx, rng, dtype, format)
        assert_same_matrix(A.T, S.T)
        assert_same_matrix(A.transpose(conjugate=True, format=format), S.conj().T)
        assert (A.T.row_desc, A.T.col_desc) == (A.col_desc, A.row_desc)
        x, y = (random_values(rng, size, dtype) for size in S.shape)
        X, Y = psbd.Vector.from_global(x, A.row_desc), psbd.Vector.from_global(y, A.col_desc)
        assert_close(whole(A.T @ X), S.T @ x, dtype)
        assert_close(whole(A.apply(X, Y, 2, -1, transpose="C")), 2 * S.conj().T @ x - y, dtype)


def test_sparse_products(ctx, dtype, rng):
    for format in ("csr", "hll", "csr-adaptive", "dense") * 2:
        A, S = random_pair(ctx, rng, dtype, format)
        R = random_matrix(rng, (S.shape[1], int(rng.integers(1, 90))), rng.integers(400), dtype)
        B = distributed(R, A.col_desc, random_descriptor(ctx, R.shape[1], rng), format)
        C = A @ B
        assert (C.row_desc, C.col_desc) == (A.row_desc, B.col_desc)
        assert_same_matrix(C, S @ R)
        assert np.array_equal(whole(A @ B).data, whole(C).data)


def test_a_galerkin_product_keeps_entries_that_cancel(ctx):
    S, P = laplacian(40), sp.csr_array((np.ones(40, "float32"), (np.arange(40), np.arange(40) // 4)))
    A, prolongator = (psbd.Matrix.from_global(matrix, ctx) for matrix in (S, P))
    assert_same_matrix(prolongator.T @ A @ prolongator, P.T @ S @ P)
    assert (A @ prolongator).nnz == (abs(S) @ P).nnz > (S @ P).nnz


def test_products_with_rows_of_every_length(ctx, rng):
    lengths = [0, 1, 7, 8, 15, 29, 60, 120, 250, 500, 1000, 2000, 5000, 0]
    rows = np.repeat(np.arange(len(lengths)), lengths)
    S = sp.csr_array((rng.random(rows.size), (rows, rng.integers(6000, size=rows.size))), (len(lengths), 6000))
    for R in (sp.eye_array(6000, format="csr"), abs(random_matrix(rng, (6000, 30_000), 50_000, float))):
        A, B = (psbd.Matrix.from_global(matrix, ctx, "csr") for matrix in (S, R))
        C = A.matmul(B, "csr")
        assert_same_matrix(C, S @ R)
        rows, columns, _ = map(host, C.blocks.diag.triplets())
        assert (np.diff(rows * R.shape[1] + columns) > 0).all()  # formats are built from sorted rows
        assert_same_matrix(B.T @ A.T, (S @ R).T)


def test_products_with_several_vectors(ctx, rng):
    for format in ("auto", "hyb"):
        A, S = random_pair(ctx, rng, float, format)
        x, y = (random_values(rng, (size, 3), float) for size in S.shape[::-1])
        X, Y = psbd.MultiVector.from_global(x, A.col_desc), psbd.MultiVector.from_global(y, A.row_desc)
        assert_close(whole(A @ list(X)), S @ x, float)
        assert_close(whole(A.apply(X, out=Y, alpha=2, beta=3)), 2 * S @ x + 3 * y, float)
        assert_close(whole(A.apply(Y, transpose="T")), S.T @ whole(Y), float)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_norms_sums_and_rows(ctx, format, dtype, rng):
    A, S = random_pair(ctx, rng, dtype, format)
    dense = S.toarray().astype(complex if S.dtype.kind == "c" else float)
    for order in (1, math.inf, "fro"):
        assert A.norm(order) == pytest.approx(np.linalg.norm(dense, order), rel=1e-13)
    assert_close(whole(A.row_sums()), dense.sum(axis=1), float)
    assert_close(whole(A.column_sums()), dense.sum(axis=0), float)
    wanted = rng.integers(S.shape[0], size=(ctx.size, 9))[ctx.rank, : 9 * ctx.rank or None]
    assert np.array_equal(A.rows(wanted).toarray(), dense[wanted])
    assert A.rows([]).shape == (0, S.shape[1])
    assert np.array_equal(A.local_rows().toarray(), dense[A.row_desc.owned])


def test_every_format_sums_its_rows(ctx, format, rng):
    S = random_matrix(rng, (70, 70), 400, float) + sp.csr_array(np.eye(70, 1) * np.ones(70))
    A = psbd.Matrix.from_global(S, ctx, format)
    np.testing.assert_allclose(whole(A.row_sums(absolute=True)), abs(S).sum(axis=1))
    np.testing.assert_allclose(whole(A.row_sums()), S.sum(axis=1), atol=1e-13)


def test_norms_do_not_overflow(ctx):
    A = psbd.Matrix.from_global(np.full((4, 4), 3e38, "float32"), ctx)
    assert [A.norm(order) for order in (1, math.inf, "fro")] == pytest.approx([1.2e39] * 3)
    assert psbd.Matrix.from_global(np.full((4, 4), 1e300), ctx).norm() == pytest.approx(4e300)


def test_sums_copies_and_selections(ctx, rng):
    A, S = random_pair(ctx, rng, "float32", "hll")
    R = random_matrix(rng, S.shape, 50, float)
    B = psbd.Matrix.from_global(R, ctx)
    assert_same_matrix(A + B, S + R)
    assert_same_matrix(-A - np.float64(2) * B * 1j, -S - 2j * R)
    assert_same_matrix(A.copy(dtype=complex), S.astype(complex))
    assert (A.copy().format, A.copy("ell").format, (2.0 * A).dtype) == ("hll", "ell", "float32")
    assert A.copy("csr", complex).nbytes - A.copy("csr").nbytes == 12 * A.local_rows().nnz
    assert_same_matrix(A.select(lambda rows, cols, values: cols <= rows), sp.tril(S))


@pytest.mark.parametrize(("lower", "unit_diagonal"), [(True, False), (False, True), (False, False)])
def test_block_triangular_solves(ctx, lower, unit_diagonal, rng):
    for _ in range(4):
        S, desc = general_matrix(rng, 30, float), random_descriptor(ctx, 30, rng)
        A, owners = distributed(S, desc), desc.owner_of(np.arange(30))
        solver, b, y = A.triangular_solver(lower, unit_diagonal), rng.random((30, 2)), rng.random(30)
        B, Y = psbd.MultiVector.from_global(b, desc), psbd.Vector.from_global(y, desc)
        A.scale(0.5)
        T = (np.tril if lower else np.triu)(0.5 * S.toarray() * (owners[:, None] == owners))
        if unit_diagonal:
            np.fill_diagonal(T, 1)
        assert_close(whole(solver.solve(B)), np.linalg.solve(T, b), float)
        assert_close(whole(solver.solve(B[1], Y, alpha=2, beta=-1)), 2 * np.linalg.solve(T, b[:, 1]) - y, float)


def test_unfit_operands_are_refused_on_every_rank(ctx):
    A, last = psbd.Matrix.from_global(np.ones((4, 5)), ctx), ctx.rank == ctx.size - 1
    singular, large = (psbd.Matrix.from_global(np.diag(values), ctx) for values in ([1, 1, 1, 0], [1, 1, 1, 1e200]))
    assert_refused(
        [
            (lambda: A @ A, "a column of B has 4 entries, but the columns of A number 5"),
            (lambda: A + singular, "cannot be added"),
            (lambda: A * A, "must be a number"),
            (lambda: A.apply(psbd.Vector.zeros(A.row_desc), transpose="H"), "unknown transpose 'H'"),
            (lambda: A.norm(2), "must be 1, math.inf or 'fro'"),
            (lambda: A.rows([4 * last]), "row index 4 is out of range"),
            (lambda: A.select(lambda rows, cols, values: values), "must return a boolean"),
            (A.triangular_solver, "needs a square matrix"),
            (singular.triangular_solver, "singular: row 3 has the diagonal entry 0"),
            (lambda: large @ large, r"entry \(3, 3\) .* is inf"),
            (lambda: large.copy(dtype="float32"), r"entry \(3, 3\) .* is inf"),
        ]
    )


def test_one_ranks_bad_argument_is_refused_on_all(ctx):
    A = psbd.Matrix.from_global(np.eye(3), ctx)
    for method, good, message in [(A.matmul, A, "B must be"), (A.__mul__, 2, "must be a number"), (A.norm, 1, "order")]:
        with pytest.raises(psbd.InputError, match=message):
            method(np.ones(3) if ctx.rank == 0 else good)


def test_a_name_is_not_taken_for_true(ctx):
    A = psbd.Matrix.from_global(np.eye(3), ctx)
    for method, name in ((A.triangular_solver, "upper"), (A.transpose, "csr"), (A.row_sums, "N"), (A.column_sums, "N")):
        with pytest.raises(psbd.InputError, match=f"must be True or False, not '{name}'"):
            method(name if ctx.rank == 0 else True)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("format", ["csr", "hll", "hdia"])
def test_subnormal_entries_survive_conversion_and_transposition(ctx, format, dtype):
    entries = np.arange(1, 37).reshape(6, 6) * (1 - 2j if dtype == "complex64" else 1)
    dense = (entries * 2.0**-140).astype(dtype)
    A = psbd.Matrix.from_global(dense, ctx, format)
    assert dense.all()
    assert np.array_equal(whole(A).toarray(), dense)
    assert np.array_equal(whole(A.transpose(format=format)).toarray(), dense.T)


def test_column_sums_are_accurate_at_any_scale(ctx, rng):
    """Each column has its own scale, from subnormal numbers to nearly the largest. One sums to exactly zero."""
    scales = np.array([1e-320, 1e-300, 1e-9, 1, 1e100, 1e305, 0])
    dense = np.column_stack([rng.standard_normal((40, 7)) * scales, np.r_[-39, np.ones(39)]])
    dense[:, 3] *= 10.0 ** rng.integers(-30, 1, 40)
    for S in (dense, dense - 1j * dense[::-1, ::-1]):
        A = psbd.Matrix.from_global(S, ctx, "csr")
        for absolute, terms in ((False, S), (True, abs(S))):
            sums = whole(A.column_sums(absolute))
            for found, part in ((sums.real, terms.real), (sums.imag, terms.imag)):
                error = found - [math.fsum(column) for column in part.T]
                assert (abs(error) <= 1e-15 * abs(part).sum(axis=0) + 1e-322).all()
        assert whole(A.column_sums()).real[-1] == 0

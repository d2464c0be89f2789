"""Copies, multiples, sums and transposes, which share their operand's pattern where they can."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.formats.mirroring import mirrored
from tests.support import (
    assert_close,
    assert_refused,
    assert_same_matrix,
    convection,
    distributed,
    laplacian,
    random_descriptor,
    random_matrix,
    random_pair,
    random_values,
    whole,
)


def revalued(rng, S, dtype=float):
    return sp.csr_array((random_values(rng, S.nnz, dtype), S.indices, S.indptr), S.shape)


def share_pattern(A, B):
    return all(a is b for a, b in zip(A.blocks.diag.pattern(), B.blocks.diag.pattern(), strict=True))


def assert_acts_like(A, S, rng):
    x = rng.random(S.shape[1])
    assert_same_matrix(A, S)
    assert_close(whole(A @ psbd.Vector.from_global(x, A.col_desc)), S @ x, S.dtype)
    assert A.norm() == pytest.approx(np.linalg.norm(S.data))  # it also reads the padding


def test_results_on_one_pattern_share_it_and_own_their_values(ctx, format, rng):
    A, S = random_pair(ctx, rng, float, format)
    R = revalued(rng, S)
    B = distributed(R, A.row_desc, A.col_desc, format)
    results = [(A.copy(), S), (3 * A, 3 * S), (-A, -S), (A + A, 2 * S), (A - 0.5 * B, S - 0.5 * R)]
    A.scale(7)
    for C, expected in results:
        assert C.halo is A.halo
        assert share_pattern(C, A)
        assert_acts_like(C, expected, rng)
    assert_acts_like(A, 7 * S, rng)


def test_patterns_that_differ_in_one_place_are_told_apart(ctx, format):
    S = laplacian(70)
    for row, column in [(0, 1), (69, 68), (34, 35), (35, 34)]:
        moved = S.tolil()
        moved[row, column], moved[row, (column + 20) % 70] = 0, 5
        A, B = (psbd.Matrix.from_global(matrix, ctx, format) for matrix in (S, moved))
        assert_same_matrix(A + B, S + moved)


def test_sums_of_any_patterns_and_divisions(ctx, rng):
    for trial, format in enumerate(["csr", "hll", "hdia", "csr-adaptive"] * 2):
        A, S = random_pair(ctx, rng, float, format)
        R = random_matrix(rng, S.shape, rng.integers(200), float)
        descs = (random_descriptor(ctx, size, rng) for size in S.shape) if trial % 3 else (A.row_desc, A.col_desc)
        C = A - distributed(R, *descs)
        assert (C.row_desc, C.col_desc) == (A.row_desc, A.col_desc)
        assert_acts_like(C, S - R, rng)
        assert (A - A).nnz == S.nnz


@pytest.mark.parametrize("format", ["csr", "hdia", "hll", "csr-adaptive", "ell"])
def test_transposes_of_symmetric_and_nearly_symmetric_patterns(ctx, format, rng):
    B = abs(random_matrix(rng, (90, 90), 300, float))
    for pattern in (convection(9), sp.csr_array(B + B.T)):
        S = revalued(rng, pattern, complex)
        A = psbd.Matrix.from_global(S, ctx, format)
        for conjugate in (False, True):
            T = A.transpose(conjugate, format)
            assert share_pattern(T, A)
            assert_acts_like(T, S.conj().T if conjugate else S.T, rng)
        for lost in rng.integers(S.nnz, size=4):
            R = S.copy()
            R.data[lost] = 0
            R.eliminate_zeros()
            assert_same_matrix(psbd.Matrix.from_global(R, ctx, format).transpose(format=format), R.T)


@pytest.mark.serial
@pytest.mark.parametrize("full_rows", [0, 2])
def test_the_search_for_images_finds_all_or_gives_up(ctx, full_rows, rng):
    pattern = rng.random((200, 200)) < 0.02
    pattern[70 : 70 + full_rows] = True
    S = revalued(rng, sp.csr_array(pattern | pattern.T), complex)
    image = mirrored(psbd.formats.from_matrix(S, "csr", ctx.device), conjugate=True)
    assert np.array_equal(image.to_scipy().toarray(), S.conj().T.toarray())
    for lost in rng.choice(np.flatnonzero(S.tocoo().row != S.indices), 20):
        R = S.copy()
        R.data[lost] = 0
        R.eliminate_zeros()
        assert mirrored(psbd.formats.from_matrix(R, "csr", ctx.device), conjugate=False) is None


def test_diagonals_are_transposed_as_diagonals(ctx, rng):
    for _ in range(10):
        shape = tuple(int(size) for size in rng.integers(40, 400, 2))
        offsets = rng.choice(np.arange(1 - shape[0], shape[1]), 6, replace=False)
        data = rng.random((6, shape[1])) * (rng.random((6, shape[1])) < rng.choice([0.9, 1]))
        S = sp.dia_array((data, offsets), shape).tocsr()
        T = psbd.Matrix.from_global(S, ctx, "hdia").transpose(format="hdia")
        assert_acts_like(T, sp.csr_array(S.T), rng)
        assert share_pattern(T + psbd.Matrix.from_global(S.T, ctx, "hdia"), T)


@pytest.mark.parametrize("format", ["csr", "hdia"])
def test_overflow_is_refused_with_its_place(ctx, format):
    S = sp.diags_array([[1, 1, 1, 3e38], [1, 1, 1]], offsets=[0, 1], dtype="float32")
    A = psbd.Matrix.from_global(S, ctx, format)
    place = r"entry \(3, 3\) .* is inf in float32"
    assert_refused([(lambda: 2 * A, place), (lambda: A + A, place), (lambda: A.scale(2), place)])
    assert_refused([(lambda: np.inf * A, "NaN and infinity"), (lambda: A.scale(np.nan), "NaN and infinity")])
    assert_same_matrix(A, S)
    A.scale(0.25, 2)
    assert_same_matrix(A, 0.5 * S)


def test_results_get_their_format_and_new_values_whenever_they_are_first_used(ctx, rng):
    S = revalued(rng, convection(160))
    A, upper = (psbd.Matrix.from_global(matrix, ctx, "csr") for matrix in (S, sp.triu(S)))
    for make, expected in [(lambda: (A + upper).T @ A, (S + sp.triu(S)).T @ S), (A.transpose, S.T)]:
        C, scaled = make(), make()
        assert_same_matrix(C.transpose().copy(), expected.T)
        scaled.scale(2)
        assert_acts_like(scaled, sp.csr_array(2 * expected), rng)
        assert_acts_like(C, sp.csr_array(expected), rng)
        assert (C.format, scaled.format, C.version, scaled.version) == ("hdia", "hdia", 0, 1)

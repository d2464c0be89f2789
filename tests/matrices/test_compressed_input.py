"""Matrices that come in as CSR or CSC arrays, and go out as CSR."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import assert_same_matrix, laplacian, random_matrix, random_values, whole


def with_arrays(kind, shape, data, indices, indptr):
    """A SciPy matrix that holds these very arrays, whatever they are."""
    S = kind(shape)
    S.data, S.indices, S.indptr = map(np.asarray, (data, indices, indptr))
    return S


def own_rows(ctx, S):
    height = S.shape[0]
    return S.tocsr()[height * ctx.rank // ctx.size : height * (ctx.rank + 1) // ctx.size]


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_any_valid_arrays_give_scipys_matrix_and_stay_as_they_are(ctx, kind, index_type, rng):
    for trial in range(12):
        shape = tuple(int(size) for size in rng.integers(1, 1200 if trial < 4 else 12, 2))
        major, minor = shape if kind is sp.csr_array else shape[::-1]
        indptr = np.r_[0, rng.integers(4, size=major).cumsum()]
        arrays = rng.random(indptr[-1]), rng.integers(minor, size=indptr[-1]), indptr
        expected = kind(arrays, shape, copy=True)
        expected.sum_duplicates()
        if trial % 2:
            arrays = expected.data, expected.indices, expected.indptr
        spare = [-7] * (trial % 3)  # behind the last offset
        arrays = np.r_[arrays[0], spare], *(array.astype(index_type) for array in (np.r_[arrays[1], spare], arrays[2]))
        S = with_arrays(kind, shape, *(array.copy() for array in arrays))
        A, local = psbd.Matrix.from_global(S, ctx, "csr"), psbd.formats.from_matrix(S, "csr", ctx.device)
        stacked = psbd.Matrix.from_local(kind(own_rows(ctx, expected)), ctx)
        for matrix in (A, stacked):
            matrix.scale(2)
        new = random_values(rng, arrays[2][-1], float)
        local.set_values(new)
        for given, original in zip((S.data, S.indices, S.indptr), arrays, strict=True):
            assert np.array_equal(given, original)
            given[:] = 0
        assert_same_matrix(A, 2 * expected)
        assert_same_matrix(stacked, 2 * expected)
        renewed = kind((new, arrays[1][: new.size], arrays[2]), shape)
        np.testing.assert_allclose(local.to_scipy().toarray(), renewed.toarray(), atol=1e-14)


@pytest.mark.parametrize(
    ("data", "indices", "indptr", "message"),
    [
        ([1.0, 2.0], [0, 3], [0, 1, 2], "column index 3 is out of range"),
        ([1.0, 2.0], [-1, 0], [0, 2, 2], "column index -1 is out of range"),
        ([1.0, 2.0], [0, 2**32], [0, 1, 2], "column index 4294967296 is out of range"),
        ([1.0, 2.0], [0, 1], [1, 1, 2], "must rise from 0 to at most 2"),
        ([1.0, 2.0], [0, 1], [0, 2, 1], "must rise from 0"),
        ([1.0, 2.0], [0, 1], [0, 1, 10**9], "must rise from 0"),
        ([1.0, 2.0], [0, 1], [0, -(10**9), 2], "must rise from 0"),
        ([1.0, 2.0], [0, 1], [0, 2], "needs 3 offsets"),
        ([1.0], [0, 1], [0, 1, 2], "as many `indices` as `data`"),
        ([1.0, 2.0], [0.0, 1.0], [0, 1, 2], "must hold integers"),
        ([1.0, np.nan], [2, 0], [0, 1, 2], r"entry \(1, 0\) .* is nan"),
        ([1.0, 1j], [2, 0], [0, 1, 2], "values are complex"),
    ],
)
def test_damaged_arrays_are_refused_on_every_rank(ctx, data, indices, indptr, message):
    S = with_arrays(sp.csr_array, (2, 3), data, indices, indptr)
    with pytest.raises(psbd.InputError, match=message):
        psbd.Matrix.from_global(S, ctx, dtype=float)
    with pytest.raises(psbd.InputError, match=message):
        psbd.Matrix.from_local(S if ctx.rank == ctx.size - 1 else sp.csr_array((0, 3)), ctx, dtype=float)


def test_cupys_matrices_are_copied_and_checked(ctx, rng):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    import cupyx.scipy.sparse as sparse

    S = random_matrix(rng, (300, 200), 2000, float)
    for kind in (sparse.csr_matrix, sparse.csc_matrix):
        given = kind(S)
        A = psbd.Matrix.from_global(given, ctx, "csr")
        given.data[:], given.indices[:] = 0, 300
        assert_same_matrix(A, S)
        with pytest.raises(psbd.InputError, match="index 300 is out of range"):
            psbd.Matrix.from_global(given, ctx)


@pytest.mark.parametrize("format", ["csr", "hdia"])
def test_what_is_gathered_is_a_copy(ctx, format):
    A = psbd.Matrix.from_global(laplacian(9), ctx, format)
    for S in (A.local_rows(), whole(A) if ctx.size > 1 else A.gather()):
        assert S.has_canonical_format
        S.data[:], S.indices[:], S.indptr[:] = 0, 0, 0
    assert_same_matrix(A, laplacian(9))

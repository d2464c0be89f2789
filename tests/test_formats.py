import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import assert_close, host, random_triplets, random_values

pytestmark = pytest.mark.serial


def build(ctx, triplets, shape, format):
    return psbd.formats.from_triplets(*map(ctx.backend.xp.asarray, triplets), shape, format)


def reference(triplets, shape):
    rows, columns, values = triplets
    return sp.csr_array((values.astype(np.promote_types(values.dtype, float)), (rows, columns)), shape)


# Rows on both sides of a hack and of a CPU chunk, and mean row lengths that select each CSR thread group.
SHAPES = [(1, 1, 1), (31, 40, 0), (32, 7, 60), (33, 33, 200), (1025, 300, 15000), (70, 2000, 2000), (5, 3000, 4000)]


def test_products_and_diagonals_match_scipy(ctx, format, dtype, rng):
    xp = ctx.backend.xp
    alpha, beta = (2 - 1j, 0.5j) if dtype.kind == "c" else (-2.0, 0.5)
    for height, width, count in SHAPES:
        triplets = random_triplets(rng, (height, width), count, dtype)
        S, A = reference(triplets, (height, width)), build(ctx, triplets, (height, width), format)
        x, y = random_values(rng, width, dtype), random_values(rng, height, dtype)
        assert (A.name, A.shape, A.nnz, A.dtype) == (format, S.shape, S.nnz, dtype)
        assert (A @ xp.asarray(x)).dtype == dtype
        assert_close(A @ xp.asarray(x), S @ x, dtype)
        assert_close(A.apply(xp.asarray(x), xp.array(y), alpha, beta), alpha * (S @ x) + beta * y, dtype)
        assert_close(A.diagonal(), np.pad(S.diagonal(), (0, max(0, height - width))), dtype)
        rows, columns, values = map(host, A.triplets())
        assert_close(sp.coo_array((values, (rows, columns)), S.shape).toarray(), S.toarray(), dtype)


def test_more_rows_than_a_gpu_has_threads(ctx, format, rng):
    shape = 700_001, 700_001
    triplets = random_triplets(rng, shape, 1_500_000, float)
    x = rng.random(shape[1])
    assert_close(build(ctx, triplets, shape, format) @ ctx.backend.xp.asarray(x), reference(triplets, shape) @ x, float)


def test_no_rows_or_no_columns(ctx, format):
    empty = np.empty(0, int), np.empty(0, int), np.empty(0)
    assert (build(ctx, empty, (0, 3), format) @ ctx.backend.xp.ones(3)).shape == (0,)
    assert host(build(ctx, empty, (3, 0), format) @ ctx.backend.xp.ones(0)).tolist() == [0, 0, 0]


def test_beta_zero_overwrites_nan(ctx, format, dtype):
    xp = ctx.backend.xp
    A = build(ctx, ([0], [1], np.array([3], dtype)), (2, 2), format)
    assert host(A.apply(xp.ones(2, dtype), xp.full(2, np.nan, dtype), beta=0)).tolist() == [3, 0]


def test_padding_never_touches_x(ctx, format):
    A = build(ctx, ([0, 0, 0, 1], [0, 1, 2, 1], np.ones(4)), (3, 3), format)
    assert host(A @ ctx.backend.xp.array([np.inf, 2, np.nan]))[1:].tolist() == [2, 0]


def test_duplicates_are_summed_without_loss_beside_large_entries(ctx, format):
    A = build(ctx, ([0, 1, 0, 1], [0, 1, 0, 1], np.array([1e300, 1e-300, 1e300, 2e-300])), (2, 2), format)
    assert host(A.diagonal()).tolist() == [2e300, 1e-300 + 2e-300]


def test_output_may_be_the_input(ctx, format):
    n = 5000
    A = build(ctx, (np.arange(n), np.arange(n)[::-1].copy(), np.ones(n)), (n, n), format)
    x = ctx.backend.xp.arange(n, dtype=float)
    assert np.array_equal(host(A.apply(x, out=x)), np.arange(n)[::-1])


def test_csr_with_64_bit_offsets(ctx, rng, monkeypatch):
    monkeypatch.setattr(psbd.formats.csr, "LOCAL_LIMIT", 10)
    triplets, x = random_triplets(rng, (40, 40), 200, float), rng.random(40)
    A = build(ctx, triplets, (40, 40), "csr")
    assert A.row_offsets.dtype == np.int64
    assert_close(A @ ctx.backend.xp.asarray(x), reference(triplets, (40, 40)) @ x, float)


def test_auto_takes_hll_on_a_gpu_unless_it_pads_too_much(ctx):
    k = np.arange(640)
    assert build(ctx, (k, k, np.ones(640)), (640, 640), "auto").name == {"cuda": "hll", "cpu": "csr"}[ctx.device]
    assert build(ctx, (0 * k, k, np.ones(640)), (640, 640), "auto").name == "csr"


def test_padding_beyond_the_memory_is_refused(ctx, monkeypatch):
    monkeypatch.setattr(ctx.backend, "total_memory", 10**6)
    k = np.arange(10_000)
    with pytest.raises(psbd.InputError, match="padded to 320,000 entries"):
        build(ctx, (0 * k, k, np.ones(k.size)), (32, k.size), "hll")


def test_unfit_arguments_are_refused(ctx, format):
    xp = ctx.backend.xp
    A = build(ctx, ([0], [1], np.ones(1)), (2, 3), format)
    for arguments, message in [
        ((xp.ones(2),), r"shape \(3,\)"),
        ((xp.ones(6)[::2],), "contiguous"),
        (([1, 2, 3],), "array, not list"),
        ((xp.ones(3, int),), "int64"),
        ((xp.ones(3), xp.ones(2), 1j), "product is complex"),
        ((xp.ones(3), None, 1, 1), "`out` must be given"),
        ((xp.ones(3), None, "2"), "alpha must be a number"),
    ]:
        with pytest.raises(psbd.InputError, match=message):
            A.apply(*arguments)

import math

import numpy as np
import pytest

import psbd
from tests.support import assert_close, assert_refused, host, random_descriptor, random_values, whole


@pytest.fixture
def pair(ctx, dtype, rng):
    desc, arrays = random_descriptor(ctx, 700, rng), [random_values(rng, 700, dtype) for _ in range(2)]
    return *arrays, *(psbd.Vector.from_global(array, desc) for array in arrays)


def test_axpby(pair, dtype):
    a, b, x, y = pair
    alpha = 2 - 1j if dtype.kind == "c" else 2
    assert y.axpby(alpha, x, -3) is y
    assert_close(whole(y), alpha * a - 3 * b, dtype)
    y.local.fill(np.nan)
    assert_close(whole(y.axpby(1, x, 0).axpby(2, y)), 3 * a, dtype)


def test_elementwise_operations(pair, dtype):
    a, b, x, y = pair
    for result, expected in [(x * y, a * b), (x / y, a / b), (1 / x, 1 / a), (2 - x.conj(), 2 - a.conj())]:
        assert result.dtype == dtype
        np.testing.assert_allclose(whole(result), expected, rtol=10 * np.finfo(dtype).eps)
    assert_close(whole(abs(x)), abs(a), dtype)
    assert not np.isfinite(whole(x / (0 * y))).any()


def test_norms_sums_and_dots(pair, dtype, ctx):
    a, b, x, y = pair
    a, b = (array.astype(np.promote_types(dtype, float)) for array in (a, b))
    assert [x.norm(order) for order in (1, 2, math.inf)] == pytest.approx(
        [np.linalg.norm(a, order) for order in (1, 2, math.inf)], rel=1e-13
    )
    assert x.sum() == pytest.approx(a.sum(), rel=1e-12)
    with ctx.profile() as profile:
        products = psbd.dots(*[(x, y), (y, y)] * 100)
    assert products == pytest.approx([np.vdot(a, b), np.vdot(b, b)] * 100, rel=1e-12)
    assert products.dtype == a.dtype
    assert profile.phases["reductions"]["messages"] == (ctx.size if ctx.size > 1 else 0)


def test_extremes(ctx):
    desc = psbd.Descriptor.from_counts(2 * (ctx.rank != 1), ctx)
    x = psbd.Vector.from_local(-1.0 - desc.owned, desc)
    assert (x.min(), x.max(), x.norm(math.inf)) == (-desc.size, -1, desc.size)
    large = psbd.Vector.from_global([3e38 + 3e38j] * desc.size, desc, "complex64")
    assert (large.norm(1), large.norm(math.inf)) == pytest.approx((desc.size * 3e38 * 2**0.5, 3e38 * 2**0.5))
    for position in (0, desc.size - 1):
        x = psbd.Vector.from_global(np.where(np.arange(desc.size) == position, np.nan, 1), desc)
        assert np.isnan([x.norm(1), x.norm(2), x.norm(math.inf), x.max(), x.min()]).all()
    assert [psbd.Vector.zeros(psbd.Descriptor.block(0, ctx)).norm(order) for order in (1, 2, math.inf)] == [0] * 3


def test_any_rank_can_scatter_and_gather(ctx, rng):
    for root in range(ctx.size):
        desc, array = random_descriptor(ctx, 20, rng), rng.random((20, 3))
        X = psbd.MultiVector.from_global(array if ctx.rank == root else None, desc, root=root)
        assert np.array_equal(host(X.local), array[desc.owned])
        gathered = X.gather(root)
        assert np.array_equal(gathered, array) if ctx.rank == root else gathered is None
        assert np.array_equal(X[2].gather(root=None), array[:, 2])


def test_a_multivectors_columns_are_its_own_memory(ctx):
    desc = psbd.Descriptor.from_counts(2, ctx)
    X = psbd.MultiVector.from_local([[1, 2], [3, 4]], desc)
    first, second = X
    first.axpby(10, second)
    X[-1] += first
    assert (len(X), X.local.tolist()) == (2, [[21, 23], [43, 47]])
    kept = X.copy()
    X.local = [[5, 6], [7, 8]]
    X.local *= 2
    assert (first.local.tolist(), kept[0].local.tolist()) == ([10, 14], [21, 43])
    assert psbd.MultiVector.from_vectors([first, 1j * second]).dtype == complex


def test_unfit_operands_are_refused(ctx):
    desc = psbd.Descriptor.from_counts(2, ctx)
    x, z, X = psbd.Vector.zeros(desc), psbd.Vector.zeros(desc, complex), psbd.MultiVector.zeros(desc, 2)
    assert_refused(
        [
            (lambda: x.axpby(1j, x), "the result is complex"),
            (lambda: x.axpby(1, z), "the result is complex"),
            (lambda: x.axpby(x, 1), "must be a psbd.Vector"),
            (lambda: x * np.ones(2), "must be a number"),
            (lambda: x.norm(3), "must be 1, 2 or math.inf"),
            (z.max, "only a real vector"),
            (lambda: psbd.dots(x, x), "pairs of vectors"),
            (lambda: x.gather(ctx.size), "root must be a rank"),
            (lambda: X[2], "there is no vector 2"),
            (lambda: psbd.MultiVector.from_local(np.ones(2), desc), "a column for each vector"),
        ]
    )

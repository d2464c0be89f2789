import numpy as np
import pytest

import psbd
from tests.support import assert_close, assert_refused, host, mostly_serial, random_values, scrambled_descriptor, whole


@pytest.mark.parametrize("listed", [False, True])
def test_vectors_keep_the_users_numbering(ctx, dtype, listed, rng):
    desc = scrambled_descriptor(ctx, 50, rng) if listed else psbd.Descriptor.block(50, ctx)
    array = random_values(rng, 50, dtype)
    for source in (array, ctx.backend.xp.asarray(array)):
        x = psbd.Vector.from_global(source if ctx.rank == 0 else None, desc)
        assert isinstance(x.local, ctx.backend.xp.ndarray)
        assert x.dtype == dtype
        assert np.array_equal(host(x.local), array[desc.owned])
    gathered = psbd.Vector.from_local(array[desc.owned], desc).gather()
    assert np.array_equal(gathered, array) if ctx.rank == 0 else gathered is None


def test_local_is_the_vectors_own_memory(ctx):
    desc = psbd.Descriptor.from_counts(2, ctx)
    source = ctx.backend.xp.ones(2)
    x = psbd.Vector.from_local(source, desc)
    x.local[0] = 3
    x.local *= 2
    assert whole(x).tolist() == [6, 2] * ctx.size
    assert source.tolist() == [1, 1]
    x.local = [4, 5]
    assert whole(x).tolist() == [4, 5] * ctx.size


@pytest.mark.parametrize("n", mostly_serial([1, 1000, 3_000_001], [1, 1000]))
def test_dot_and_norm(ctx, dtype, n, rng):
    desc = psbd.Descriptor.block(n, ctx)
    a, b = (random_values(rng, n, dtype) for _ in range(2))
    x, y = (psbd.Vector.from_local(array[desc.owned], desc) for array in (a, b))
    assert x.dot(y) == pytest.approx(np.vdot(a.astype(complex), b), rel=1e-10)
    assert isinstance(x.dot(y), complex if dtype.kind == "c" else float)
    assert x.norm() == pytest.approx(np.linalg.norm(a.astype(complex)), rel=1e-12)


@pytest.mark.parametrize("size", [0.0, 1e-320, 1e-200, 1e200, 1e307])
def test_the_norm_neither_overflows_nor_underflows(ctx, size):
    x = psbd.Vector.from_global(np.full(16, size), psbd.Descriptor.block(16, ctx))
    assert x.norm() == pytest.approx(4 * size, rel=1e-14, abs=0)


def test_arithmetic(ctx, dtype, rng):
    desc = psbd.Descriptor.block(9, ctx)
    a, b = (random_values(rng, 9, dtype) for _ in range(2))
    x, y = (psbd.Vector.from_global(array, desc) for array in (a, b))
    z = np.float64(2) * x - y / 4 + (-x)
    assert z.dtype == dtype
    assert_close(whole(z), a - b / 4, dtype)


def test_one_complex_rank_makes_the_vector_complex(ctx):
    x = psbd.Vector.from_local([1j] if ctx.rank == 0 else [1], psbd.Descriptor.from_counts(1, ctx))
    assert whole(x).tolist() == [1j] + [1] * (ctx.size - 1)


def test_bad_vectors_are_refused_on_every_rank(ctx):
    desc, last = psbd.Descriptor.from_counts(2, ctx), ctx.rank == ctx.size - 1
    assert_refused(
        [
            (lambda: psbd.Vector.from_local(np.ones(2 + last), desc), r"shape \(3,\)"),
            (lambda: psbd.Vector.from_local(["a", "b"] if last else [1, 2], desc), "array of numbers"),
            (lambda: psbd.Vector.from_local([1j, 1], desc, dtype="float64"), "are complex"),
            (lambda: psbd.Vector.from_global(np.ones(99), desc), r"shape \(99,\)"),
            (lambda: psbd.Vector.from_global(None, desc), "array of numbers"),
            (lambda: psbd.Vector.zeros(desc, "int32"), "unknown dtype"),
            (lambda: psbd.Vector.zeros(desc).dot(psbd.Vector.zeros(psbd.Descriptor.block(99, ctx))), "has 99 entries"),
        ]
    )

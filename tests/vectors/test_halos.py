"""The public halo exchange, and overlap."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from tests.support import (
    assert_close,
    assert_refused,
    distributed,
    host,
    laplacian,
    random_descriptor,
    random_pair,
    random_values,
    whole,
)


def vectors(array, desc):
    return (psbd.Vector if array.ndim == 1 else psbd.MultiVector).from_global(array, desc)


@pytest.mark.parametrize("several", [(), (3,)])
def test_ghosts_are_copies_and_the_reverse_adds_them_up(ctx, dtype, several, rng):
    for _ in range(5):
        desc = random_descriptor(ctx, int(rng.integers(1, 50)), rng)
        wanted = [rng.integers(desc.size, size=rng.integers(3) * 20) for _ in range(ctx.size)]
        halo, array = psbd.Halo(desc, wanted[ctx.rank]), random_values(rng, (desc.size, *several), dtype)
        x = vectors(array, desc)
        assert np.array_equal(host(halo.exchange(x)), array[wanted[ctx.rank]])

        ghosts = [random_values(rng, (indices.size, *several), dtype) for indices in wanted]
        assert halo.accumulate(ghosts[ctx.rank], x) is x
        np.add.at(array, np.concatenate(wanted), np.concatenate(ghosts))
        assert_close(whole(x), array, dtype)


def test_exchanges_overlap_each_other_and_other_work(ctx):
    n = 40_000
    A = psbd.Matrix.from_global(laplacian(n), ctx)
    x, total = psbd.Vector.zeros(A.col_desc), psbd.Vector.zeros(A.col_desc)
    halo, ones = psbd.Halo(A.col_desc, np.arange(n)), ctx.backend.xp.ones(n)
    pending = []
    for value in (1, 2, 3):
        x.local.fill(value)
        pending.append(halo.begin([x, -x]))
    adding = halo.begin_accumulate(ones, total)
    x.local.fill(9), ones.fill(9)
    assert (A @ x).norm(1) == 18
    assert [np.unique(host(exchange.end()), axis=0).tolist() for exchange in pending] == [[[k, -k]] for k in (1, 2, 3)]
    assert set(whole(adding.end())) == {ctx.size}
    with pytest.raises(psbd.InputError, match="ended already"):
        adding.end()


def test_an_exchange_that_is_never_ended_does_no_harm(ctx):
    desc = psbd.Descriptor.block(50_000, ctx)
    x = psbd.Vector.from_local(desc.owned, desc)
    psbd.Halo(desc, np.arange(desc.size)).begin(x)
    gc.collect()
    assert psbd.Halo(desc, [7, desc.size - 1]).exchange(x).tolist() == [7, desc.size - 1]


def test_a_matrixs_halo_and_boundary(ctx, rng):
    for _ in range(8):
        A, S = random_pair(ctx, rng)
        rows, columns = (MPI.COMM_WORLD.allgather(desc.owned) for desc in (A.row_desc, A.col_desc))
        ghosts = [set(S[own_rows].indices) - set(own) for own_rows, own in zip(rows, columns, strict=True)]
        mine, halo = set(columns[ctx.rank]), A.halo
        assert sorted(halo.indices) == sorted(ghosts[ctx.rank])
        assert all(index in columns[owner] for index, owner in zip(halo.indices, halo.owners, strict=True))
        assert halo.boundary.tolist() == sorted(mine & set().union(*ghosts))
        assert halo.neighbours == sorted({*halo.owners, *(rank for rank in range(ctx.size) if ghosts[rank] & mine)})
        x = psbd.Vector.from_local(A.col_desc.owned, A.col_desc)
        assert halo.exchange(x).tolist() == halo.indices.tolist()


@pytest.mark.parametrize("layers", [0, 1, 2, 100])
def test_overlap(ctx, layers, rng):
    for _ in range(4):
        A, S = random_pair(ctx, rng, square=True)
        overlap, expected = A.overlap(layers), A.row_desc.owned.tolist()
        for _ in range(layers):
            expected += sorted(set(S[expected].indices) - set(expected))
        assert overlap.indices.tolist() == expected
        assert np.array_equal(overlap.matrix().to_scipy().toarray(), S[expected][:, expected].toarray())

        lists = MPI.COMM_WORLD.allgather(overlap.indices)
        copies = np.bincount(np.concatenate(lists))
        assert np.array_equal(whole(overlap.copies), copies)
        parts, sums = [rng.random((indices.size, 2)) for indices in lists], np.zeros((S.shape[0], 2))
        np.add.at(sums, np.concatenate(lists), np.concatenate(parts))
        own = parts[ctx.rank].copy()
        assert_close(whole(overlap.combine(own, "sum")), sums, float)
        assert_close(overlap.update(own, "average"), (sums / copies[:, None])[expected], float)
        assert_close(overlap.update(own[:, 0]), sums[expected, 0], float)
        assert np.array_equal(own, parts[ctx.rank])
        assert np.array_equal(host(overlap.extend(vectors(sums[:, 1], A.row_desc))), sums[expected, 1])


def test_bad_halos_are_refused_on_every_rank(ctx):
    desc, last = psbd.Descriptor.block(9, ctx), ctx.rank == ctx.size - 1
    halo, x, A = psbd.Halo(desc, [0, 8]), psbd.Vector.zeros(desc), distributed(laplacian(9), desc)
    overlap = A.overlap()
    assert_refused(
        [
            (lambda: psbd.Halo(desc, [9 * last]), "ghost index 9 is out of range"),
            (lambda: halo.exchange(np.ones(9)), "must be a psbd.Vector or MultiVector"),
            (lambda: halo.exchange(psbd.Vector.zeros(psbd.Descriptor.block(8, ctx))), "x has 8 entries"),
            (lambda: halo.accumulate(np.ones(2 + last), x), r"must have shape \(2,\), not \(3,\)"),
            (lambda: halo.accumulate([1j, 1] if last else [1, 1], x), "are complex"),
            (lambda: halo.accumulate(np.ones((2, 1)), [x]), "not list"),
            (lambda: A.overlap(-1), "at least 0"),
            (lambda: psbd.Matrix.from_global(sp.eye_array(3, 4), ctx).overlap(), "needs a square matrix"),
            (lambda: overlap.update(np.ones(overlap.indices.size), "max"), "unknown mode 'max'"),
            (lambda: overlap.update(np.ones(overlap.indices.size + last)), "the array has shape"),
        ]
    )
    assert x.norm() == 0

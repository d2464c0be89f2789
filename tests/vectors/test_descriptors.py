import numpy as np
import pytest
from mpi4py import MPI

import psbd
from psbd.vectors.index_maps import process_grid
from tests.support import assert_refused, host, random_descriptor, scrambled_descriptor


def assert_queries_agree_with_the_lists(desc, rng):
    lists = MPI.COMM_WORLD.allgather(desc.owned)
    assert sorted(np.concatenate(lists)) == list(range(desc.size))
    assert desc.counts == tuple(map(len, lists))
    owners, positions = np.empty(desc.size, int), np.full(desc.size, -1)
    for rank, owned in enumerate(lists):
        owners[owned] = rank
    positions[desc.owned] = np.arange(desc.local_size)
    asked = rng.integers(desc.size, size=(desc.ctx.size, 2, 15))[desc.ctx.rank]
    for module in (np, desc.ctx.backend.xp):
        answers = [query(module.asarray(asked)) for query in (desc.to_local, desc.owns, desc.owner_of)]
        assert {type(answer) for answer in answers} == {module.ndarray}
        for answer, expected in zip(answers, (positions, owners == desc.ctx.rank, owners), strict=True):
            assert np.array_equal(host(answer), expected[asked])
    assert np.array_equal(desc.to_global(np.arange(desc.local_size)), desc.owned)
    assert (desc.owner_of(0), desc.to_local(0), desc.to_local([]).size) == (owners[0], positions[0], 0)
    x = psbd.Vector.from_global(np.arange(desc.size), desc)
    assert psbd.Halo(desc, asked[0]).exchange(x).tolist() == asked[0].tolist()


def test_queries_on_any_division(ctx, rng):
    for _ in range(10):
        assert_queries_agree_with_the_lists(random_descriptor(ctx, int(rng.integers(1, 60)), rng), rng)


def test_an_owner_function(ctx, rng):
    cyclic = psbd.Descriptor.from_owner(23, lambda i: i % ctx.size, ctx)
    assert cyclic.owned.tolist() == list(range(ctx.rank, 23, ctx.size))
    assert_queries_agree_with_the_lists(cyclic, rng)
    on_last = psbd.Descriptor.from_owner(5, lambda i: ctx.size - 1, ctx)
    assert on_last == psbd.Descriptor.from_counts(5 * (ctx.rank == ctx.size - 1), ctx)


@pytest.mark.parametrize("n", [1, 2, 7])
def test_a_grid_is_cut_into_boxes(ctx, n, rng):
    desc = psbd.Descriptor.grid(n, ctx)
    assert_queries_agree_with_the_lists(desc, rng)
    assert desc == psbd.Descriptor.from_owned(desc.owned, ctx)
    sides = [np.unique(coordinates).size for coordinates in np.unravel_index(desc.owned, (n, n, n))]
    assert np.prod(sides) == desc.local_size


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_boxes_may_be_cut_along_any_axis(ctx, axis, rng):
    desc = psbd.Descriptor(psbd.vectors.index_maps.Boxes(5, np.roll([ctx.size, 1, 1], axis).tolist(), ctx))
    assert_queries_agree_with_the_lists(desc, rng)


def test_process_grids_are_nearly_cubes():
    grids = [process_grid(ranks) for ranks in (1, 2, 7, 12, 16, 27, 1024)]
    assert grids == [(1, 1, 1), (1, 1, 2), (1, 1, 7), (2, 2, 3), (2, 2, 4), (3, 3, 3), (8, 8, 16)]


def test_bad_owners_and_queries_are_refused(ctx):
    desc, last = psbd.Descriptor.block(9, ctx), ctx.rank == ctx.size - 1
    assert_refused(
        [
            (lambda: psbd.Descriptor.from_owner(9, lambda i: (i == 8) * 99, ctx), "owner 99 is out of range"),
            (lambda: psbd.Descriptor.from_owner(9, lambda i: i / 9, ctx), "must be an integer"),
            (lambda: psbd.Descriptor.from_owner(99, lambda i: 0 if i < 5 else 1, ctx), "must map an array"),
            (lambda: psbd.Descriptor.from_owner(99, lambda i: [0], ctx), r"returned an array of shape \(1,\)"),
            (lambda: psbd.Descriptor.from_owned([[0]], ctx), "one-dimensional"),
            (lambda: desc.owner_of(9 * last), "global index 9 is out of range"),
            (lambda: desc.to_local([-1]), "global index -1 is out of range"),
            (lambda: desc.to_global([desc.local_size]), "local position . is out of range"),
        ]
    )


@pytest.mark.parametrize("n", [0, 1, 2, 10, 101])
def test_blocks_cover_the_indices_evenly(ctx, n):
    parts = MPI.COMM_WORLD.allgather(psbd.Descriptor.block(n, ctx).owned)
    assert np.concatenate(parts).tolist() == list(range(n))
    assert {part.dtype for part in parts} == {np.dtype("int64")}
    assert np.ptp([part.size for part in parts]) <= 1


def test_equal_divisions_are_equal_however_they_were_made(ctx, rng):
    block = psbd.Descriptor.block(20, ctx)
    assert block == psbd.Descriptor.from_counts(block.local_size, psbd.Context(device=ctx.device))
    assert block == psbd.Descriptor.from_owned(block.owned, ctx)
    assert block != scrambled_descriptor(ctx, 20, rng)


def test_bad_descriptors_are_refused_on_every_rank(ctx):
    last = ctx.rank == ctx.size - 1
    assert_refused(
        [
            (lambda: psbd.Descriptor.block(2.5, ctx), "must be an integer"),
            (lambda: psbd.Descriptor.block(10**15, ctx), "above the limit"),
            (lambda: psbd.Descriptor.from_counts(-1 if last else 1, ctx), "at least 0"),
            (lambda: psbd.Descriptor.from_owned([0, 0] if last else [], ctx), "index 0 is listed more than once"),
            (lambda: psbd.Descriptor.from_owned([0, 2] if last else [], ctx), "index 2 is out of range"),
            (lambda: psbd.Descriptor.from_owned([0.0] if last else [], ctx), "must be an integer"),
        ]
    )


@pytest.mark.mpi(min_size=2)
def test_ranks_that_disagree_are_refused(ctx):
    with pytest.raises(psbd.InputError, match="same on all ranks"):
        psbd.Descriptor.block(10 + ctx.rank, ctx)
    with pytest.raises(psbd.InputError, match="same on all ranks"):
        psbd.Context(device="cpu" if ctx.rank else "auto")

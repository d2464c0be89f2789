"""What is particular to one format, and how `auto` chooses."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.formats import Profile, choose, from_arrays, from_matrix, from_triplets
from tests.support import assert_close, grid, laplacian, random_matrix

pytestmark = pytest.mark.serial


def banded(rng, n):
    """Rows of 10 to 30 entries, at random within a band."""
    rows = np.repeat(np.arange(n), rng.integers(10, 30, n))
    return sp.csr_array((rng.random(rows.size), (rows, (rows + rng.integers(2000, size=rows.size)))), (n, n + 2000))


def assert_holds(ctx, A, S, rng):
    x = rng.random(S.shape[1])
    assert_close(A @ ctx.backend.xp.asarray(x), S @ x, float)
    assert (A.to_scipy() != S).nnz == 0


@pytest.mark.parametrize("size", [32, 64, 96, 4096])
def test_hack_sizes(ctx, size, rng):
    S = banded(rng, 2500)
    A = from_matrix(S, f"hll:{size}", ctx.device)
    assert A.hack_size == from_arrays(A.to_arrays(), "hll").hack_size == size
    assert A.parameters == (2500, S.nnz, A.values.size, S.nnz / 2500)
    assert A.parameters.allocated % size == 0
    assert_holds(ctx, A, S, rng)


@pytest.mark.parametrize("name", ["hll:48", "hll:0", "hll:", "hll:x", "hll:8192"])
def test_bad_hack_sizes_are_refused(name):
    with pytest.raises(psbd.InputError, match="hack size must be"):
        from_matrix(np.eye(2), name)


def test_hll_sorts_only_where_it_pays_and_drops_most_index_bytes(ctx, rng):
    def index_bytes(A):
        return (A.nbytes - A.values.nbytes) / A.nnz

    band, blocks = banded(rng, 4096), sp.kron(banded(rng, 2048), np.ones((3, 3)), format="csr")
    for S, is_sorted, most_bytes in [(band, True, 2.6), (blocks, True, 1.1), (laplacian(4096), False, 2.6)]:
        A = from_matrix(S, "hll", ctx.device)
        assert bool(A.window) == is_sorted
        assert A.parameters.allocated < 1.13 * S.nnz
        assert index_bytes(A) < most_bytes
        assert_holds(ctx, A, S, rng)


def test_hll_keeps_distances_of_every_size(ctx, rng):
    for step in (2**16 - 1, 2**16, 2**31 - 2):
        for rows, columns in [([0, 0, 1, 1], [0, step, 0, 1]), ([0, 0], [0, step]), ([0, 1], [step, 0])]:
            A = from_triplets(rows, columns, np.ones(len(rows)), (71, 2**31 - 1), "hll", ctx.device)
            assert A.to_scipy().indices.tolist() == columns
    S = random_matrix(rng, (200_000, 200_000), 300_000, float)
    assert_holds(ctx, from_matrix(S, "hll", ctx.device), S, rng)


@pytest.mark.parametrize("run", [2, 3, 6])
def test_hll_mixes_hacks_of_every_kind(ctx, run, rng):
    near, far = (random_matrix(rng, (400, width), 4000, float) for width in (3000, 200_000))
    near.resize(far.shape)
    loose = [sp.kron(S[:, :200_000], np.eye(1, run)) for S in (near, far)]
    S = sp.vstack([*(sp.kron(S, rng.random((run, run))) for S in (near, far)), *loose, loose[0] * 0], format="csr")
    S.eliminate_zeros()
    A = from_matrix(S, "hll", ctx.device)
    assert (A.run, set(A.hacks[3::4].tolist()) >= {1, 2, 3}) == (run, True)
    assert_holds(ctx, A, S, rng)


def test_hyb_keeps_the_slots_that_a_third_of_the_rows_fill(ctx):
    lengths = np.array([2] * 50 + [5] * 20 + [6] * 19 + [80])
    A = from_matrix(np.arange(80) < lengths[:, None], "hyb", ctx.device)
    assert (A.ell.width, A.rest.nnz) == (5, 19 + 75)


def test_adaptive_tasks_are_balanced_and_split_long_rows(ctx, rng):
    S = sp.vstack([random_matrix(rng, (5000, 9000), 20_000, float), np.ones((1, 9000))], format="lil")
    S[:, 5] = 1
    A = from_matrix(S, "csr-adaptive", ctx.device)
    first_rows, rows, _, entries = np.reshape(A.tasks.tolist(), (-1, 4)).T
    assert entries[rows > 1].max() <= 256
    assert sorted(entries[first_rows == 5000]) == [808] + [2048] * 4
    assert A.popular.tolist() == [5]
    assert_holds(ctx, A, S.tocsr(), rng)


def test_auto_follows_the_structure_and_saves_memory(ctx, rng):
    arrow = laplacian(5000).tolil()
    arrow[0] = 1
    skewed = sp.diags_array((np.arange(5000) % 1024 == 0) * 1.0) @ random_matrix(rng, (5000, 5000), 400_000, float)
    for S, on_gpu in [
        (grid(32, 32, 32), "hdia"),
        (banded(rng, 3000), "hll"),
        (arrow, "csr-adaptive"),
        (skewed + sp.eye_array(5000), "csr-adaptive"),
        (sp.csr_array((5, 5)), "csr"),
    ]:
        csr, A = (from_matrix(S, format, ctx.device) for format in ("csr", on_gpu))
        assert choose("cuda", Profile.of(csr, "cuda")).format == on_gpu
        on_cpu = "hdia" if on_gpu == "hdia" else "csr"
        assert from_matrix(S, "auto", ctx.device).name == {"cuda": on_gpu, "cpu": on_cpu}[ctx.device]
        assert A.nbytes <= 1.1 * csr.nbytes

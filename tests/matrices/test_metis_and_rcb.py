"""The partitions `metis` and `rcb`, against serial METIS. Most ranks here are threads."""

import sys

import numpy as np
import pymetis
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.spatial

import psbd
from psbd.comm.threads import run_on_threads
from tests.support import assert_refused, assert_same_matrix, distributed, grid, laplacian, random_descriptor, shuffled


def cube(n, rng):
    S, order = shuffled(grid(n, n, n), rng)
    return S, np.indices((n, n, n)).reshape(3, -1).T[order]


def graded_triangles(n, rng):
    """The cells get thinner towards one side, so the longest axis is not the one to cut."""
    points = rng.random((n, 2))
    corners = scipy.spatial.Delaunay(points).simplices
    cells = sp.csr_array((np.ones(corners.size), corners.ravel(), np.arange(0, corners.size + 1, 3)))
    return sp.csr_array(cells.T @ cells), np.column_stack([points[:, 0], points[:, 1] ** 3 / 100])


def one_way(n, rng):
    return sp.csr_array(sp.tril(cube(n, rng)[0])), None


def islands(n, rng):
    """Three meshes of different sizes, and many rows without a neighbour."""
    return shuffled(sp.block_diag([*(cube(n // k, rng)[0] for k in (1, 2, 3)), sp.eye_array(n**3)]), rng)[0], None


def power_law(n, rng):
    ends = (n * rng.random((2, 4 * n)) ** 4).astype(int)
    S = sp.csr_array((np.ones(4 * n), ends), (n, n))
    return shuffled(S + S.T, rng)[0], None


def nearly_dense(n, rng):
    """It has too many edges for rank 0 even when it is too small to coarsen."""
    return sp.csr_array(rng.random((n, n)) < 0.9, dtype=float), None


def ghosts(S, owners):
    readers = np.repeat(owners, np.diff(S.indptr))
    return np.unique((S.indices * 64 + readers)[readers != owners[S.indices]]).size


def serial_metis(S, parts):
    graph = sp.csr_array(sp.triu(abs(S) + abs(S.T), 1))
    graph = graph + graph.T
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.array(pymetis.part_graph(parts, adjacency, vweights=np.diff(S.indptr) + 1, recursive=False).vertex_part)


def owners_on_threads(ranks, work):
    lists = run_on_threads(ranks, lambda comm: work(psbd.Context(comm, "cpu")).owned)
    owners = np.full(sum(map(len, lists)), -1)
    for rank, owned in enumerate(lists):
        owners[owned] = rank
    return owners


@pytest.mark.serial
@pytest.mark.parametrize(
    ("make", "size", "partition", "ranks"),
    [
        (cube, 30, "metis", 5),
        (cube, 20, "rcb", 6),
        (graded_triangles, 20_000, "metis", 4),
        (graded_triangles, 10_000, "rcb", 7),
        (one_way, 28, "metis", 3),
        (islands, 24, "metis", 4),
        (power_law, 20_000, "metis", 3),
        (nearly_dense, 760, "metis", 3),
    ],
)
def test_the_halo_is_near_that_of_serial_metis_and_the_parts_are_even(make, size, partition, ranks, rng):
    S, points = make(size, rng)
    points = points if partition == "rcb" else None
    owners = owners_on_threads(
        ranks, lambda ctx: psbd.Matrix.from_global(S, ctx, "csr", partition, None, points).row_desc
    )
    assert ghosts(S, owners) <= 1.25 * ghosts(S, serial_metis(S, ranks))
    loads = np.bincount(owners, np.diff(S.indptr) + 1, ranks)
    assert loads.max() <= 1.031 * loads.mean()


@pytest.mark.serial
def test_rank_0_gathers_only_a_coarse_graph_and_a_second_run_agrees(rng, monkeypatch):
    (S, _), sizes, part_graph = cube(30, rng), [], pymetis.part_graph

    def noting(parts, adjacency, **options):
        sizes.append(len(options["vweights"]))
        return part_graph(parts, adjacency, **options)

    def work(ctx):
        own = S[: 20_000 if ctx.rank == 1 else 0] if ctx.rank < 2 else S[20_000:]  # rank 0 has no rows
        return psbd.Matrix.from_local(own, ctx, "csr").redistribute("metis").row_desc

    monkeypatch.setattr(pymetis, "part_graph", noting)
    assert np.array_equal(owners_on_threads(3, work), owners_on_threads(3, work))
    assert 0 < sizes[0] < S.shape[0] / 2


@pytest.mark.parametrize("partition", ["metis", "rcb"])
def test_any_descriptor_can_be_the_start(ctx, partition, rng):
    S, points = cube(8, rng)
    for _ in range(3):
        A = distributed(S, random_descriptor(ctx, 512, rng), random_descriptor(ctx, 512, rng), "csr")
        B = A.redistribute(partition, coordinates=points[A.row_desc.owned] if partition == "rcb" else None)
        assert_same_matrix(B, S)
        assert B.halo.indices.size <= 200


def test_coordinates_come_for_rows_or_nodes_and_from_files(ctx, folder, rng):
    mesh, points = cube(6, rng)
    S = sp.csr_array(sp.kron(mesh, np.ones((2, 2))))
    if ctx.rank == 0:
        sp.save_npz(folder / "A.npz", S)
        np.save(folder / "rows.npy", points.repeat(2, axis=0))
        scipy.io.mmwrite(folder / "nodes.mtx", points)
    A = psbd.Matrix.from_global(S, ctx, "csr", "rcb", coordinates=points if ctx.rank == 0 else None)
    assert_same_matrix(A, S)
    assert A.halo.indices.size <= 200
    for given in (folder / "rows.npy", folder / "nodes.mtx", points):
        assert psbd.read_matrix(folder / "A.npz", ctx, "csr", "rcb", coordinates=given).row_desc == A.row_desc
    nodes = psbd.Descriptor.block(216, ctx).owned
    B = distributed(S, psbd.Descriptor.from_counts(2 * nodes.size, ctx), format="csr")
    assert B.redistribute("rcb", coordinates=points[nodes]).row_desc == A.row_desc
    assert_same_matrix(psbd.Matrix.from_global(S[:, :50], ctx, "csr", "rcb", coordinates=points), S[:, :50])


@pytest.mark.parametrize("kind", ["cloud", "line", "one place", "far apart", "none"])
def test_points_are_divided_into_boxes_of_equal_weight(ctx, kind, rng):
    points = {
        "cloud": rng.standard_normal((600, 3)),
        "line": rng.permutation(600)[:, None],
        "one place": np.ones((600, 2)),
        "far apart": rng.choice([-1, 1], (600, 2)) * 10 ** rng.uniform(-300, 308, (600, 2)),
        "none": np.empty((0, 2)),
    }[kind]
    weights = rng.uniform(1, 3, len(points))
    own = slice(None) if ctx.rank == ctx.size - 1 else slice(0)
    desc = psbd.Descriptor.from_coordinates(ctx.backend.asarray(points[own]), ctx, weights[own])
    assert abs(weights[desc.owned].sum() - weights.sum() / ctx.size) <= 6
    if kind not in ("one place", "none"):
        mine = points[desc.owned]
        assert ((mine.min(axis=0) <= points) & (points <= mine.max(axis=0))).all(axis=1).sum() == desc.local_size


def test_unfit_coordinates_are_refused(ctx, folder):
    S, A = laplacian(60), psbd.Matrix.from_global(laplacian(60), ctx, "csr")
    if ctx.rank == 0:
        np.save(folder / "A.npy", S.toarray())

    def spread(coordinates, partition="rcb"):
        return lambda: psbd.Matrix.from_global(S, ctx, "csr", partition, coordinates=coordinates)

    last = ctx.rank == ctx.size - 1
    assert_refused(
        [
            (spread(None), "'rcb' needs coordinates"),
            (spread(np.ones(60), "metis"), "coordinates are for partition 'rcb', not for metis"),
            (spread(np.ones((7, 2))), "have 7 rows, but the matrix has 60"),
            (spread(np.ones((3, 60))), "1 to 8 columns"),
            (spread(np.full(60, np.nan)), "NaN or infinity"),
            (lambda: A.redistribute("rcb", coordinates=np.ones(7 if last else A.row_desc.local_size)), "have 7 rows"),
            (lambda: psbd.read_matrix(folder / "A.npy", ctx, "csr", "rcb", None, folder / "A.npy"), "1 to 8 columns"),
            (lambda: psbd.read_matrix(folder / "A.npy", ctx, "csr", "rcb", None, folder / "none.npy"), "read .*none"),
            (lambda: psbd.Descriptor.from_coordinates([1, 2], ctx, [1, 0 if last else 1]), "must be positive"),
        ]
    )


@pytest.mark.mpi(min_size=2)
def test_all_ranks_learn_that_metis_is_missing_and_rcb_does_without(ctx, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert_refused([(lambda: psbd.Matrix.from_global(laplacian(200), ctx, "csr", "metis"), "pip install pymetis")])
    A = psbd.Matrix.from_global(laplacian(200), ctx, "csr", "rcb", coordinates=np.arange(200))
    assert A.halo.indices.size in (1, 2)

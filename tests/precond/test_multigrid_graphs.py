"""Multigrid on matrices without locality: its levels must not fill in."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.precond.support import plane, without_boundary
from tests.support import distributed, random_descriptor, whole


def graph_laplacian(starts, ends, weights, n, shift=1e-4):
    W = sp.csr_array((-weights, (starts, ends)), (n, n))
    return sp.csr_array(without_boundary(W + W.T) + shift * sp.eye_array(n))


def edges_of(kind, n, rng):
    if kind == "random":
        return rng.integers(n, size=(2, 4 * n))
    if kind == "power-law":
        return (n * rng.random((2, 6 * n)) ** 5).astype(int)
    if kind == "star":
        return np.zeros(n - 1, int), np.arange(1, n)
    return np.arange(1, n), (rng.random(n - 1) * np.arange(1, n)).astype(int)  # a tree


def assert_solves(A, S, solver, rng, iterations, complexity):
    x = rng.standard_normal(S.shape[0])
    result = solver.solve(psbd.Vector.from_global(S @ x, A.row_desc))
    error = whole(result.x) - x
    assert error @ S @ error < 1e-13 * (x @ S @ x)
    assert result.iterations <= iterations
    assert result.hierarchy.operator_complexity < complexity
    return result.hierarchy


@pytest.mark.parametrize(
    ("kind", "decades", "iterations", "complexity"),
    [("random", 0, 12, 2), ("random", 4, 20, 3), ("power-law", 4, 16, 3), ("star", 0, 8, 1.1), ("tree", 0, 30, 4)],
)
def test_graphs_keep_sparse_levels_also_after_new_values(ctx, rng, kind, decades, iterations, complexity):
    n = 9000
    starts, ends = edges_of(kind, n, rng)
    S = graph_laplacian(starts, ends, 10 ** (decades * rng.random(starts.size)), n)
    A = distributed(S, random_descriptor(ctx, n, rng), format="csr")
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsening="aggregation"), rtol=1e-9)
    first = assert_solves(A, S, solver, rng, iterations, complexity)
    A.scale(3.0)
    assert assert_solves(A, 3 * S, solver, rng, iterations, complexity).levels == first.levels


@pytest.mark.parametrize("modes", [1, 2])
def test_a_mesh_with_dense_rows_is_coarsened_like_one_without(ctx, rng, modes):
    n, found = 80 * 80, []
    hubs = graph_laplacian(np.repeat([0, n // 2, n - 1], n), np.tile(np.arange(n), 3), np.full(3 * n, 1e-5), n, 0)
    for scalar in (plane(80), plane(80) + hubs):
        S = sp.csr_array(sp.kron(scalar, np.eye(modes) + 0.1))
        A = psbd.Matrix.from_global(S, ctx, "csr")
        A.set_near_nullspace(block_size=modes)
        solver = psbd.Solver(A, "cg", psbd.AMG(coarsening="aggregation"), rtol=1e-9)
        second = assert_solves(A, S, solver, rng, iterations=18, complexity=1.7).levels[1]
        found.append(second.nonzeros / second.rows)
    assert found[0] < found[1] < found[0] + 7 * modes


@pytest.mark.two_ranks_suffice
def test_several_modes_on_a_random_graph_keep_sparse_levels(ctx, rng):
    n = 6000
    starts, ends = edges_of("random", n, rng)
    S = sp.csr_array(sp.kron(graph_laplacian(starts, ends, np.ones(starts.size), n), [[2.0, 1.0], [1.0, 2.0]]))
    A = psbd.Matrix.from_global(S, ctx, "csr")
    A.set_near_nullspace(block_size=2)
    solver = psbd.Solver(A, "cg", psbd.AMG(coarsening="aggregation"), rtol=1e-9)
    assert_solves(A, S, solver, rng, iterations=25, complexity=2)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("decades", "iterations"), [(0, 30), (4, 60)])
def test_a_normalised_laplacian_gets_its_near_null_vector_by_relaxation(ctx, rng, decades, iterations):
    n = 9000
    S = graph_laplacian(*edges_of("tree", n, rng), 10 ** (decades * rng.random(n - 1)), n)
    S = sp.csr_array(sp.diags_array(S.diagonal() ** -0.5) @ S @ sp.diags_array(S.diagonal() ** -0.5))
    A = distributed(S, random_descriptor(ctx, n, rng), format="csr")
    assert_solves(A, S, psbd.Solver(A, "cg", "amg", rtol=1e-10), rng, iterations, complexity=4)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("coarsening", "sparser"), [("classical", "aggregation"), ("air", "petrov-galerkin")])
def test_other_coarsenings_give_way_step_by_step(ctx, rng, coarsening, sparser):
    n = 80 * 80
    hub = graph_laplacian(np.zeros(n, int), np.arange(n), np.full(n, 1e-5), n, 0)
    graph = graph_laplacian(*edges_of("power-law", 3 * n, rng), np.ones(18 * n), 3 * n)
    for S, expected in [(plane(80) + hub, sparser), (graph, "plain")]:
        A = psbd.Matrix.from_global(S, ctx, "csr")
        solver = psbd.Solver(A, "gmres", psbd.AMG(coarsening=coarsening), rtol=1e-10)
        assert assert_solves(A, S, solver, rng, iterations=25, complexity=2).levels[0].coarsening == expected


@pytest.mark.parametrize("rows_per_rank", [100, 10**6])
def test_a_coarse_level_gives_way_on_all_ranks_or_on_one(ctx, rng, rows_per_rank):
    """The aggregates are tight pairs of vertices, which a random graph joins."""
    n = 12000
    pairs = sp.kron(sp.eye_array(n), [[1.0, -1.0], [-1.0, 1.0]])
    S = sp.csr_array(100 * pairs + graph_laplacian(*2 * edges_of("random", n, rng), np.ones(4 * n), 2 * n))
    A = psbd.Matrix.from_global(S, ctx, "csr")
    solver = psbd.Solver(A, "cg", psbd.AMG(rows_per_rank=rows_per_rank), rtol=1e-10)
    first = assert_solves(A, S, solver, rng, iterations=20, complexity=2.5)
    assert [level.coarsening for level in first.levels[:2]] == ["aggregation", "plain"]
    A.scale(3.0)
    assert assert_solves(A, 3 * S, solver, rng, iterations=20, complexity=2.5).levels == first.levels

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import psbd
from tests.precond.support import DEEP, plane
from tests.solids import dome, elastic, staggered
from tests.support import assert_refused, dense_form, distributed, random_descriptor, system, whole


def iterations(ctx, body, with_points=False, desc=None, method="cg", **options):
    """Those of a solve whose x is right."""
    x = np.random.default_rng(1).random(body.S.shape[0])
    A = distributed(body.S, desc, format="csr") if desc else psbd.Matrix.from_global(body.S, ctx, "csr")
    M = psbd.AMG(coordinates=body.points[A.row_desc.owned] if with_points else None, **{"coarsest": 60, **options})
    result = psbd.solve(A, psbd.Vector.from_global(body.S @ x, A.row_desc), method, M, rtol=1e-11)
    np.testing.assert_allclose(whole(result.x), x, atol=1e-4)
    return result.iterations


def reacting(n):
    """Three species that diffuse, and that a fast reaction couples."""
    reaction = 1000 * np.outer([1, -2, 1], [1, -2, 1])
    return sp.csr_array(sp.kron(plane(n), np.diag([1, 2, 0.5]), "csr") + sp.kron(sp.eye_array(n * n), reaction, "csr"))


@pytest.mark.parametrize("numbering", ["interleaved", "by component"])
@pytest.mark.parametrize("support", ["clamp", "symmetry"])
def test_points_beat_components_and_those_beat_nothing(ctx, support, numbering):
    body = elastic(14, 6, 7)
    body = body.clamped() if support == "clamp" else body.taking(~body.on_planes_of_symmetry())
    body = body if numbering == "interleaved" else body.by_component()
    by_component = iterations(ctx, body)
    assert 1.5 * by_component < iterations(ctx, body, block_size=1)
    if ctx.size == 1 or (support, numbering) != ("symmetry", "by component"):  # or no rank has a whole node
        assert iterations(ctx, body, with_points=True) < by_component


def test_the_partition_changes_little(ctx, rng):
    for body, with_points in ((elastic(30, 12).clamped(), False), (dome(10).clamped(), True)):
        scrambled = iterations(ctx, body, with_points, random_descriptor(ctx, body.S.shape[0], rng), **DEEP)
        assert scrambled < (2.5 if with_points else 1.25) * iterations(ctx, body, with_points, **DEEP)


@pytest.mark.two_ranks_suffice
def test_a_staggered_grid_is_coarsened_by_component(ctx):
    body = staggered(30, 40)
    assert iterations(ctx, body) < min(25, iterations(ctx, body, block_size=1) / 1.5)


@pytest.mark.two_ranks_suffice
def test_a_shell_takes_its_six_rigid_motions(ctx):
    body = dome(14).clamped()
    assert iterations(ctx, body, with_points=True) < min(60, iterations(ctx, body) / 1.5)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("cells", [(70, 4, 4), (300, 8)])
def test_the_rotations_of_a_slender_body_are_found(ctx, cells):
    body = elastic(*cells)
    body = body.clamped() if len(cells) == 3 else body.with_identity_rows(body.points[:, 0] == 0)
    found = iterations(ctx, body)
    assert found < 2.5 * iterations(ctx, body, with_points=True)
    assert found < iterations(ctx, body, coarsening="classical") / (2 if len(cells) == 3 else 1.2)


@pytest.mark.two_ranks_suffice
def test_a_nearly_incompressible_beam_is_not_given_false_rotations(ctx):
    A = psbd.Matrix.from_global(elastic(70, 4, 4, lame=500).clamped().S, ctx, "csr")
    assert psbd.AMG().set_up(A).hierarchy.levels[1].format != "bsr"


@pytest.mark.two_ranks_suffice
def test_a_free_body_is_solved(ctx, rng):
    S = elastic(60, 50).S
    result = psbd.solve(*system(ctx, S, S @ rng.random(S.shape[0]), "csr"), "cg", "amg")
    assert result.iterations < 40


def test_blocks_are_smoothed_as_a_whole_and_follow_new_values(ctx, rng):
    S, b = reacting(12), rng.random(432)
    A = distributed(S, psbd.Descriptor.from_owner(432, lambda rows: rows // 30 % ctx.size, ctx), format="csr")
    solver = psbd.Solver(A, "cg", psbd.AMG(block_size=3, **DEEP))
    for _ in range(2):
        result = solver.solve(psbd.Vector.from_global(b, A.row_desc))
        assert result.iterations < 18
        np.testing.assert_allclose(whole(result.x), spsolve(S.tocsc(), b), rtol=1e-6)
        units = np.tile([1.0, 1.1, 0.9], 144)
        S = sp.csr_array(units[:, None] * S * units)
        A.scale(*[psbd.Vector.from_global(units, A.row_desc)] * 2)


@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.serial)])
def test_a_cycle_with_scaled_blocks_is_hermitian_and_definite(ctx, dtype, rng):
    phases = sp.diags_array(np.tile([1, 1j, -1 + 1j], 25) if dtype is complex else np.ones(75))
    A = distributed(sp.csr_array(phases.conj() @ reacting(5) @ phases), random_descriptor(ctx, 75, rng), format="csr")
    M = dense_form(psbd.AMG(block_size=3, precision="double", **DEEP).set_up(A))
    np.testing.assert_allclose(M, M.conj().T, atol=1e-12)
    eigenvalues = np.linalg.eigvals(M @ whole(A).toarray()).real
    assert 0 < eigenvalues.min() <= eigenvalues.max() < 2


@pytest.mark.serial
def test_a_scipy_matrix_takes_a_point_for_each_node(ctx):
    body, counts = elastic(24, 12).clamped(), []
    flat = np.column_stack([body.points, np.full(len(body.points), -5.0)])
    for S, points in ((body.S, body.points), (body.S, flat[::2].tolist()), (body.by_component().S, body.points[::2])):
        b = S @ np.ones(S.shape[0])
        result = psbd.solve(S, b, preconditioner=psbd.AMG(coordinates=points, coarsest=60), device=ctx.device)
        np.testing.assert_allclose(result.x, 1, atol=1e-5)
        counts.append(result.iterations)
    assert max(counts) <= min(counts) + 2 < 25


def test_options_with_points_can_be_hashed_and_compared(ctx):
    points = np.arange(6.0 * ctx.rank).reshape(-1, 2)
    first, same = psbd.AMG(coordinates=points), psbd.AMG(coordinates=points.tolist() or points)
    assert len({first, same, psbd.AMG(coordinates=np.ones((3, 2))), psbd.AMG()}) == 3
    assert len(set(ctx.comm.allgather(repr(first)))) == 1
    points += 1
    assert first == same


def test_bad_nodes_are_refused(ctx):
    body = elastic(5, 5)
    A = psbd.Matrix.from_global(body.S, ctx, "csr")
    points, is_last = body.points[A.row_desc.owned], ctx.rank == ctx.size - 1
    assert_refused(
        [
            (lambda: psbd.AMG(block_size=0), "block_size must be an integer from 1 to 32"),
            (lambda: psbd.AMG(coordinates="points.txt"), "must be an array of numbers"),
            (lambda: psbd.AMG(block_size=5).set_up(A), "72 rows are no multiple of block_size 5"),
            (lambda: psbd.AMG(coordinates=points[:, 0]).set_up(A), "2 or 3 columns"),
            (lambda: psbd.AMG(coordinates=points + (np.nan if is_last else 0)).set_up(A), "NaN"),
            (lambda: psbd.AMG(coordinates=points[is_last:]).set_up(A), "have 71 rows"),
            (lambda: psbd.AMG(block_size=2, coordinates=points[is_last:]).set_up(A), "or for each node"),
        ]
    )

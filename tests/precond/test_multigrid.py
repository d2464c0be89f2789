"""Multigrid against its dense definition, and on the problems that it is for."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.formats import FORMATS
from psbd.precond.amg.aggregation import smoothed
from tests.precond.support import DEEP, dense, dense_levels, of_each_level, plane, solved, without_boundary
from tests.support import (
    assert_honest,
    convection,
    distributed,
    laplacian,
    mostly_serial,
    peak_memory,
    random_descriptor,
    random_values,
    system,
    true_residual,
    whole,
)


@pytest.mark.parametrize(
    ("smoother", "degree", "cycle"), [("chebyshev", 2, "V"), ("chebyshev", 3, "W"), ("l1-jacobi", 2, "V")]
)
def test_a_cycle_is_the_textbooks(ctx, smoother, degree, cycle, rng):
    scales = sp.diags_array(1 + rng.random(400) / 10)
    S = sp.csr_array(scales @ plane(20) @ scales)
    A = distributed(S, random_descriptor(ctx, 400, rng), format="csr")
    M = psbd.AMG(smoother, degree, cycle, precision="double", **DEEP).set_up(A)
    levels = dense_levels(M)
    assert len(levels) >= 3

    def inverse(unscaled, depth):
        B, factors, P, steps = levels[depth]
        np.testing.assert_allclose(B, factors[:, None] * unscaled * factors, atol=1e-13)
        identity, (eigenvalues, V) = np.eye(len(B)), np.linalg.eigh(B)
        if P is None:
            return np.linalg.inv(unscaled)
        if smoother == "chebyshev":
            high = 16 / 9 * float((1 / steps).mean())
            assert eigenvalues[-1] <= high <= 1.1 * eigenvalues[-1]
            T = np.polynomial.Chebyshev.basis(degree, domain=[high, high / 8])
            smoothing = V * T(eigenvalues) / T(0) @ V.T
        else:
            smoothing = np.linalg.matrix_power(identity - B / abs(B).sum(axis=1, keepdims=True), degree)
        factor = 1.15 if cycle == "V" and depth < 3 else 1
        error = smoothing @ (identity - factor * P @ inverse(P.T @ B @ P, depth + 1) @ P.T @ B) @ smoothing
        error = error @ error if cycle == "W" and depth else error
        return factors[:, None] * ((identity - error) @ np.linalg.inv(B)) * factors

    r = rng.random(400)
    np.testing.assert_allclose(whole(M @ psbd.Vector.from_global(r, A.row_desc)), inverse(S.toarray(), 0) @ r)


def test_the_prolongator_smooths_aggregates_that_cross_the_ranks(ctx, rng, monkeypatch):
    found, aggregate = [], smoothed.aggregate
    monkeypatch.setattr(smoothed, "aggregate", lambda *given: found.append(aggregate(*given)) or found[-1])
    S = plane(12)
    A = distributed(S, psbd.Descriptor.from_owned(rng.permutation(144)[ctx.rank :: ctx.size], ctx), format="csr")
    B, _, P, steps = dense_levels(psbd.AMG(precision="double", coarsest=40).set_up(A))[0]
    labels = whole(psbd.Vector(found[0].labels * 1.0, A.row_desc))
    T = labels[:, None] == np.arange(P.shape[1])
    assert T.any(axis=1).all()
    assert 5 < T.sum(axis=0).mean() < 9
    for members in T.T:  # each lies within two steps of one of its nodes
        assert np.linalg.matrix_power(abs(B[members][:, members]), 2).all(axis=1).any()
    np.testing.assert_allclose(P, T - 1.5 / (16 / 9 * float((1 / steps).mean())) * B @ T, atol=1e-14)


def test_a_row_with_neighbours_in_many_aggregates_still_interpolates_the_constant(ctx):
    S = sp.lil_array(plane(20))
    S[0, 2::5] = S[2::5, 0] = -1
    S = sp.csr_array(without_boundary(S) + sp.eye_array(400) / 100)
    M = psbd.AMG(precision="double", coarsest=100).set_up(psbd.Matrix.from_global(S, ctx, "csr"))
    B, factors, P, steps = dense_levels(M)[0]
    mode = factors.min() / factors
    assert np.count_nonzero(P[0]) == 12
    np.testing.assert_allclose(P.sum(axis=1), mode - 1.5 / (16 / 9 * float((1 / steps).mean())) * B @ mode)


@pytest.mark.parametrize(
    ("name", "partition", "most"),
    [
        ("poisson3d:12", "block", 11),
        ("poisson3d:36", "grid", 13),
        ("poisson27:20", "block", 11),
        ("anisotropic3d:20", "block", 14),
        ("jumps3d:24", "metis", 13),
        ("elasticity3d:9", "metis", 16),
    ],
)
def test_the_model_problems_take_few_iterations_on_any_ranks(ctx, name, partition, most):
    A, b = psbd.gallery.problem(name, ctx, "csr", partition=partition)
    result = psbd.solve(A, b, "cg", psbd.AMG(rows_per_rank=100))
    assert true_residual(whole(A), whole(b), result.x) <= 1e-8
    assert result.iterations <= most
    assert result.hierarchy.operator_complexity < (2 if "aniso" in name else 1.7)
    assert result.hierarchy.levels[-1].solver == "direct"


@pytest.mark.parametrize("format", mostly_serial([name for name in FORMATS if name != "csr"], ["hdia", "hyb"]))
def test_any_format_gives_the_same_cycle(ctx, format, rng):
    r = rng.random(400)
    systems = (system(ctx, plane(20), r, name) for name in ("csr", format))
    expected, z = (whole(psbd.AMG().set_up(A) @ b) for A, b in systems)
    np.testing.assert_allclose(z, expected, rtol=1e-4)


@pytest.mark.two_ranks_suffice
def test_rigid_body_modes_beat_translations_and_those_beat_nothing(ctx):
    A, b = psbd.gallery.problem("elasticity3d:9", ctx, "csr")
    A = A.redistribute(psbd.Descriptor.from_owner(A.shape[0], lambda rows: rows // 100 % ctx.size, ctx))  # cuts nodes
    b, counts = b.redistribute(A.row_desc), []
    for block_size in (None, None, 1):
        counts.append(psbd.solve(A, b, "cg", psbd.AMG(block_size=block_size)).iterations)
        A.set_near_nullspace()
    assert 1.3 * counts[0] < counts[1] < counts[2] / 1.3


@pytest.mark.parametrize("count", [6, 9])
def test_coarse_levels_of_several_modes_are_galerkin_products(ctx, count, rng):
    S = sp.csr_array(sp.kron(plane(14), np.eye(4) + 1))
    A = distributed(S, random_descriptor(ctx, 784, rng), format="csr")
    A.set_near_nullspace(psbd.MultiVector.from_global(1 + rng.random((784, count)), A.row_desc), block_size=4)
    M = psbd.AMG(precision="double", **DEEP).set_up(A)
    for _ in range(2):
        levels = dense_levels(M)
        assert len(levels) > 2
        for (fine, _, P, _), (coarse, factors, _, _) in itertools.pairwise(levels):
            np.testing.assert_allclose(coarse, factors[:, None] * (P.T @ fine @ P) * factors, atol=1e-10)
        A.scale(3)


def test_rigid_body_modes_move_a_plane_body_rigidly(ctx, rng):
    points, desc = 1e6 + rng.random((7, 2)), psbd.Descriptor.block(14, ctx)
    modes = whole(psbd.rigid_body_modes(points[desc.owned // 2], desc))
    assert np.linalg.cond(modes) < 10
    for motion in modes.T.reshape(3, 7, 2):
        assert abs(((motion - motion[:, None]) * (points - points[:, None])).sum(axis=2)).max() < 1e-9


@pytest.mark.two_ranks_suffice
def test_bilinear_elements_with_anisotropy(ctx):
    mass = sp.diags_array([1, 4, 1.0], offsets=[-1, 0, 1], shape=(40, 40))
    assert solved(ctx, sp.csr_array(sp.kron(mass, laplacian(40)) + sp.kron(laplacian(40), mass) / 1000)).iterations < 20


@pytest.mark.two_ranks_suffice
def test_random_jumps_and_penalised_boundaries(ctx, rng):
    edges, k = sp.triu(plane(30), 1).tocoo(), np.where(rng.random(900) < 0.3, 1e6, 1)
    W = sp.csr_array((-2 / (1 / k[edges.row] + 1 / k[edges.col]), edges.coords), edges.shape)
    S, is_fixed = without_boundary(W + W.T), np.arange(900) % 30 == 0
    b = S @ (rng.random(900) * ~is_fixed)
    assert solved(ctx, sp.csr_array(S + sp.diags_array(1e30 * is_fixed)), b * ~is_fixed).iterations < 20


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("scale", "held"), [(1e-200, "float64"), (-1e-9, "float32"), (1e12, "float32"), (1e200, "float64")]
)
def test_the_size_and_the_sign_of_a_matrix_do_not_matter(ctx, scale, held):
    result = solved(ctx, scale * plane(), np.ones(576), rtol=1e-12)
    assert result.hierarchy.dtype == held
    assert result.iterations <= 18


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("decades", "held"), [(3, "float32"), (12, "float64")])
def test_nor_do_the_units_of_unknowns_and_equations(ctx, decades, held, rng):
    D = sp.diags_array(10 ** rng.uniform(-decades, decades, 576))
    both, rows = solved(ctx, D @ plane() @ D, D @ np.ones(576)), solved(ctx, D @ plane(), method="bicgstab")
    assert both.hierarchy.dtype == held
    assert both.iterations <= 14
    assert rows.iterations <= 12


def test_a_tiny_eigenvalue_takes_double_precision(ctx):
    S = sp.csr_array(without_boundary(plane()) + 1e-10 * sp.eye_array(576))
    result = solved(ctx, S, np.ones(576), rtol=1e-4)
    assert result.hierarchy.dtype == "float64"
    assert result.iterations <= 12


def test_a_vector_of_any_size_can_be_preconditioned(ctx, rng):
    A, r = system(ctx, plane(), rng.random(576), "csr")
    M = psbd.AMG().set_up(A)
    for scale in (2.0**-300, 2.0**300):
        np.testing.assert_allclose(whole(M @ (scale * r)), scale * whole(M @ r), rtol=1e-5)


def test_neumann_problems_with_several_parts(ctx):
    parts = [without_boundary(S) for S in (plane(), plane(9), laplacian(3), laplacian(1))]
    for S in (parts[0], sp.csr_array(sp.block_diag(parts))):
        result = solved(ctx, S, rtol=1e-11)
        assert result.iterations <= 20
        assert abs(whole(result.x)).max() < 10


def test_a_single_precision_matrix(ctx):
    assert solved(ctx, plane().astype("float32"), np.ones(576, "float32"), rtol=1e-4).iterations <= 8


def test_a_complex_hermitian_matrix(ctx, rng):
    phases = np.exp(2j * np.pi * rng.random(576))
    S = sp.csr_array(sp.diags_array(phases) @ plane() @ sp.diags_array(phases.conj()))
    A, b = system(ctx, S, random_values(rng, 576, complex), "csr")
    A.set_near_nullspace(psbd.Vector.from_global(phases, A.row_desc))
    result = psbd.solve(A, b, "cg", psbd.AMG(**DEEP))
    assert true_residual(S, whole(b), result.x) <= 1e-8
    assert (result.hierarchy.dtype, result.iterations <= 13) == ("complex64", True)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("method", "speed", "most"), [("gmres", 0.1, 18), ("bicgstab", 0.6, 22), ("bicg", 0.1, 18)])
def test_convection(ctx, method, speed, most):
    assert solved(ctx, convection(32, speed), method=method).iterations <= most


def test_the_last_level_is_solved_exactly_or_else_coarsened(ctx, rng):
    """A GPU inverts a larger last level than the host does, unless it is singular."""
    regular, singular = plane(50), without_boundary(plane(50))
    last = []
    for S in (regular, singular):
        A, b = system(ctx, S, S @ rng.random(2500), "csr")
        result = psbd.solve(A, b, "cg", "amg")
        assert result.iterations <= 14
        last.append(result.hierarchy.levels[-1].rows)
    assert (last[0] > 150, last[1] > 150) == (ctx.backend.asynchronous, False)

    complex_shift = sp.csr_array(convection(30, 0.3) + 0.01j * sp.eye_array(900))
    for S in (regular, complex_shift):
        M = psbd.AMG(precision="double", coarsest=500).set_up(psbd.Matrix.from_global(S, ctx, "csr"))
        B, inverse = of_each_level(
            M, lambda level: level.coarse_solver and (dense(level.A), dense(level.coarse_solver))
        )[-1]
        assert len(B) > 100
        np.testing.assert_allclose(inverse @ B, np.eye(len(B)), atol=1e-10)


@pytest.mark.serial
def test_a_large_set_up_stays_within_its_memory(ctx):
    A, b = psbd.gallery.problem("poisson3d:82", ctx)
    psbd.Solver(A, "cg", "amg")  # compiles
    with peak_memory(ctx) as peak:
        solver = psbd.Solver(A, "cg", "amg")
    assert peak() + A.nbytes <= 3.5 * (12 * A.nnz + 4 * A.shape[0])
    assert solver.solve(b).iterations <= 13


def test_a_set_up_repeats_bit_for_bit(ctx):
    first, second = (solved(ctx, plane(40)) for _ in range(2))
    assert np.array_equal(first.history, second.history)


def test_levels_gather_onto_fewer_ranks_and_print_as_a_table(ctx):
    M = psbd.AMG(coarsest=30, rows_per_rank=100).set_up(psbd.Matrix.from_global(plane(50), ctx, "csr"))
    levels, (head, *rows, summary) = M.hierarchy.levels, str(M).splitlines()
    assert [level.ranks for level in levels[-2:]] == [1, 1]
    assert levels[1].ranks == ctx.size or ctx.size > 3
    assert [level.nonzeros for level in levels] == of_each_level(M, lambda level: psbd.Matrix(level.A).nnz)
    assert (head.split()[:3], rows[0].split()[:3]) == (["level", "rows", "nonzeros"], ["0", "2,500", "12,300"])
    assert f"operator complexity {sum(level.nonzeros for level in levels) / 12300:.2f}" in summary


def test_a_matrix_that_will_not_coarsen_is_smoothed(ctx):
    for S in (sp.eye_array(200, format="csr"), abs(plane(15)) + sp.eye_array(225)):
        hierarchy = solved(ctx, S).hierarchy
        assert len(hierarchy.levels) == 1
        assert "would not coarsen" in str(hierarchy)


def test_random_matrices_on_random_ranks_get_an_honest_answer(ctx, rng):
    for n in rng.integers(1, 150, 8):
        W = sp.random_array((n, n), density=min(1, 2 / n), random_state=rng) * rng.choice([-1, -1, 1])
        S = sp.csr_array(W + W.T + sp.diags_array(abs(W + W.T).sum(axis=1) + 10 ** rng.uniform(-3, 0, n)))
        A, b = distributed(S, random_descriptor(ctx, n, rng), format="csr"), rng.random(n)
        result = psbd.solve(A, psbd.Vector.from_global(b, A.row_desc), "cg", psbd.AMG(**DEEP), maxiter=80)
        assert_honest(S, b, result)


@pytest.mark.two_ranks_suffice
def test_auto_takes_multigrid_first_where_it_fits(ctx):
    for S, expected in [
        (plane(150), ("cg", "amg")),
        (convection(150, 0.05), ("bicgstab", "amg")),
        (plane(150) + sp.eye_array(22500), ("cg", "jacobi")),
        (convection(150, 0.9), ("bicgstab", "amg")),
        (convection(150, 20), ("bicgstab", "ilu")),
    ]:
        result = psbd.solve(*system(ctx, S, np.ones(22500), "csr"), maxiter=1, check=False)
        assert (result.method, result.preconditioner) == expected

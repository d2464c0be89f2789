"""Factorisations of a mesh with a dense row and column."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import psbd
from psbd.factorization import patterns
from psbd.factorization.arrangement import Arrangement
from psbd.factorization.elimination import Elimination
from psbd.factorization.triangular_factor import TriangularFactor
from psbd.formats import from_matrix
from psbd.formats.triangular_pieces import Pieces
from tests.support import assert_close, convection, host, system, whole

N = 50 * 50
PLACES = pytest.mark.parametrize("hub", [0, N // 2, N - 1], ids=["first", "middle", "last"])


def bordered(hub, speed=0.5, count=N):
    """Row and column `hub` have `count` entries."""
    row = sp.csr_array((np.full(count, -0.01), (np.full(count, hub), np.arange(count) * N // count)), (N, N))
    border = row + row.T
    return sp.csr_array(convection(50, speed) + border - sp.diags_array(border.sum(axis=1))).sorted_indices()


def ones_on(pattern):
    return pattern.with_values(pattern.backend.xp.ones(pattern.nnz)).to_scipy()


@pytest.mark.serial
@PLACES
@pytest.mark.parametrize("count", [400, N])
def test_ilu_and_its_inverse_are_exact_on_their_patterns(ctx, hub, count):
    """A GPU leaves the longer row to the host."""
    S, identity = bordered(hub, count=count), sp.eye_array(N)
    A = from_matrix(S, "csr", ctx.device)
    F = A.with_values(Elimination(A, A.dtype).exactly(A.values)).to_scipy()
    assert abs(((sp.tril(F, -1) + identity) @ sp.triu(F) - S).multiply(S != 0)).max() < 1e-12
    for lower, T in [(True, sp.tril(F, -1)), (False, sp.triu(F, 1) / 4)]:
        W = TriangularFactor(from_matrix(T, "csr", ctx.device), lower).sparse_inverse(2).N
        assert abs(((identity - W.to_scipy()) @ (identity + T)).multiply(ones_on(W))).max() < 1e-12
        assert W.nnz < 4 * T.nnz or count < N


@pytest.mark.serial
@PLACES
def test_a_dense_row_makes_no_fill_and_is_ordered_last(ctx, hub):
    S, A = bordered(hub), from_matrix(bordered(hub), "csr", ctx.device)
    of_mesh = patterns.with_levels_of_fill(from_matrix(convection(50), "csr", ctx.device), 2)
    pattern = ones_on(patterns.with_levels_of_fill(A, 2))
    assert (pattern != (ones_on(of_mesh) + abs(S)).sign()).nnz < 20
    arrangement = Arrangement.symmetric(A)
    rest = arrangement.of(A).to_scipy()[:-1, :-1].tocoo()
    assert host(arrangement.rows)[-1] == hub
    assert abs(rest.row - rest.col).max() <= 100


@pytest.mark.serial
@pytest.mark.parametrize("lower", [True, False])
def test_a_long_row_is_solved_in_pieces(ctx, lower, rng):
    S, b, xp = bordered(N // 2), rng.random(N), ctx.backend.xp
    A, triangle = from_matrix(S, "csr", ctx.device), sp.tril if lower else sp.triu
    expected = scipy.sparse.linalg.spsolve(sp.csc_array(triangle(S)), b)
    assert_close(A.triangular_solver(lower).solve(xp.asarray(b)), expected, float)

    pieces = Pieces.of(A.places(), xp.arange(N), lower, A.nnz, A.dtype)
    assert pieces.places.longest_row <= 128
    values, order = np.append(S.data, -1)[host(pieces.places.values)], np.argsort(host(pieces.numbers))
    larger = pieces.places.with_values(xp.asarray(values)).to_scipy()[order][:, order]
    strict = triangle(larger, -1 if lower else 1)
    diagonal = sp.diags_array(np.append(S.diagonal(), np.ones(order.size - N))[order])
    x = scipy.sparse.linalg.spsolve(sp.csc_array(strict + diagonal), (pieces.pad.to_scipy() @ b)[order])
    assert_close(pieces.trim.to_scipy() @ x[np.argsort(order)], expected, float)


@pytest.mark.two_ranks_suffice
@PLACES
@pytest.mark.parametrize("M", [psbd.ILU(1), psbd.ILUT(), psbd.AINV()], ids=lambda M: M.name)
def test_a_dense_row_costs_few_iterations(ctx, hub, M, rng):
    x, counts = rng.random(N), []
    for S in (convection(50), bordered(hub)):
        result = psbd.solve(*system(ctx, S, S @ x, "csr"), "gmres", M, rtol=1e-11)
        assert abs(whole(result.x) - x).max() < 1e-7
        counts.append(result.iterations)
    assert counts[1] <= 1.6 * counts[0] + 3

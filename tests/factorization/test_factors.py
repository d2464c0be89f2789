"""The analyses and kernels beneath the preconditioners."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
import scipy.sparse.csgraph

import psbd
from psbd.factorization import complete, patterns
from psbd.factorization.arrangement import Arrangement
from psbd.factorization.elimination import Elimination
from psbd.formats import from_matrix
from tests.support import convection, general_matrix, host, random_matrix

pytestmark = pytest.mark.serial


def test_the_matching_has_the_largest_product_and_scales_it_to_one(ctx, rng):
    for n in rng.integers(1, 40, 30):
        S = random_matrix(rng, (n, n), 3 * n, float) + sp.eye_array(n, format="csr")[rng.permutation(n)]
        S.data *= 10 ** rng.uniform(-8, 8, S.nnz)
        A = from_matrix(S, "csr", ctx.device)
        arrangement = Arrangement.mc64(A, banded=False)
        with np.errstate(divide="ignore"):
            logs = np.log(abs(S.toarray()))
        best = logs[scipy.optimize.linear_sum_assignment(logs, maximize=True)].sum()
        assert logs[host(arrangement.rows), np.arange(n)].sum() == pytest.approx(best)
        B = abs(arrangement.of(A).to_scipy())
        assert [B.diagonal().min(), B.max()] == pytest.approx([1, 1])


def test_a_structurally_singular_matrix_is_matched_as_far_as_it_can_be(ctx, rng):
    for n in rng.integers(1, 40, 30):
        S = random_matrix(rng, (n, n), n, float)
        A = from_matrix(S, "csr", ctx.device)
        B = Arrangement.mc64(A, banded=True).of(A).to_scipy()
        assert np.count_nonzero(B.diagonal()) == scipy.sparse.csgraph.structural_rank(S)
        assert abs(B).max() == pytest.approx(1)


@pytest.mark.parametrize("fill", [0, 2])
def test_factors_reproduce_the_matrix_on_their_pattern(ctx, fill, rng):
    """Large enough for a GPU's rows to wait on other blocks, and with a row and a column that are full."""
    S = (convection(70) + general_matrix(rng, 4900, float) / 10).tolil()
    S[-1], S[:, -1], S[-1, -1] = 0.001, 0.001, 5
    A = from_matrix(S, "csr", ctx.device)
    pattern = patterns.with_levels_of_fill(A, fill)
    elimination, values = Elimination(pattern), patterns.Placement(A, pattern)(A.values)
    for factors, tolerance in [(elimination.exactly(values), 1e-13), (elimination.parilu(values, 1e-3), 1e-2)]:
        F = pattern.with_values(factors).to_scipy()
        product = (sp.tril(F, -1) + sp.eye_array(4900)) @ sp.triu(F)
        assert abs((product - S).multiply(F != 0)).max() < tolerance


def test_ilut_keeps_to_its_fill(ctx):
    A = from_matrix(convection(30), "csr", ctx.device)
    sizes = [patterns.by_threshold(A, 0, fill, symmetric=False).nnz / A.nnz for fill in (2, 6)]
    assert sizes == pytest.approx([2, 6], rel=0.15)


def test_lus_bound_holds_whatever_the_pivots(ctx, rng):
    for n in rng.integers(20, 80, 10):
        A = from_matrix(general_matrix(rng, n, float)[rng.permutation(n)], "csr", ctx.device)
        stages = complete.CompleteFactoriser(int(2 * n * n), None)(A).maps
        with pytest.raises(psbd.InputError, match="could have more"):
            complete.CompleteFactoriser(int(stages[2]._N.nnz + stages[3]._N.nnz + n), None)(A)

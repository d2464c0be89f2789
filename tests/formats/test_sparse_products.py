"""SpGEMM on one device, with rows of very different lengths."""

import numpy as np
import pytest
import scipy.sparse as sp

from psbd.formats.heavy_rows import HeavyRows, Terms
from psbd.formats.loose import LooseRows
from psbd.formats.spgemm import FillError, Limit, SparseProduct
from tests.formats.support import on_device, with_hubs
from tests.support import assert_close, host, random_matrix, random_values

pytestmark = pytest.mark.serial


def assert_same(C, expected):
    expected = expected.sorted_indices()
    assert np.array_equal(host(C.row_offsets), expected.indptr)
    assert np.array_equal(host(C.columns), expected.indices)
    np.testing.assert_allclose(host(C.values), expected.data, atol=1e-11)


@pytest.mark.parametrize("width", [2000, 2**31 - 1])
def test_heavy_rows_of_a_product_are_summed_by_sorting(ctx, width, rng):
    """With the larger width, a row and a column do not fit into 32 bits."""
    S = sp.csr_array(sp.vstack([with_hubs(rng, 2000), np.ones((1, 2000))]))
    T = sp.csr_array(S[:2000].T)
    wide = sp.csr_array((T.data, T.indices + (width - 2000), T.indptr), (2000, width))
    A, B = on_device(ctx, S), LooseRows.of(on_device(ctx, wide))
    terms = Terms.of(A, B)
    assert terms.total == np.diff(T.indptr)[S.indices].sum()
    heavy = HeavyRows.of(ctx.backend, terms)
    (C,) = heavy.products(A, B)
    assert host(heavy.rows).tolist() == [0, 1000, 2000]
    C.columns -= width - 2000
    assert_same(C, sp.csr_array(S[[0, 1000, 2000]] @ T))


@pytest.mark.parametrize("n", [1500, 17_000])
def test_products_of_graphs_with_hubs(ctx, n, rng):
    S, product = with_hubs(rng, n), SparseProduct()
    for _ in range(2):
        S.data = random_values(rng, S.nnz, float)
        assert_same(product(on_device(ctx, S), on_device(ctx, S)).packed(), S @ S)


@pytest.mark.parametrize("n", [1500, 17_000])
@pytest.mark.parametrize("has_hubs", [False, True])
def test_a_product_keeps_to_its_limits(ctx, n, has_hubs, rng):
    S = with_hubs(rng, n) if has_hubs else sp.csr_array(sp.random_array((n, n), density=4 / n, random_state=rng))
    A, entries, terms = on_device(ctx, S), (S @ S).nnz, np.diff(S.indptr)[S.indices].sum()
    assert SparseProduct()(A, A, limit=Limit(entries, terms)).nnz == entries
    for limit in (Limit(entries - 1, terms), Limit(entries // 3, terms), Limit(entries, terms - 1)):
        with pytest.raises(FillError):
            SparseProduct()(A, A, limit=limit)


def test_products_are_whole_however_uneven_their_rows(ctx, rng):
    """A sample misses the few long rows, so they outgrow the tables and the output."""
    n = 30_000
    factors = [abs(random_matrix(rng, (n, n), 2 * n, float)) for _ in range(2)]
    factors[0] = sp.csr_array(
        sp.vstack([factors[0][:-3], sp.csr_array(1.0 * (rng.random((3, n)) < [[0.9], [0.1], [0.01]]))])
    )
    product = SparseProduct()
    for _ in range(2):
        C = product(*(on_device(ctx, S) for S in factors)).packed()
        expected = factors[0] @ factors[1]
        assert_same(C, expected)
        assert C.longest_row == np.diff(expected.indptr).max()
        for S in factors:
            S.data = 1 + rng.random(S.nnz)


@pytest.mark.parametrize(("width", "dtype"), [(3, "complex128"), (6, "float64")])
def test_products_whose_columns_come_in_runs(ctx, width, dtype, rng):
    lengths = [0, 1, 7, 15, 29, 60, 120, 250, 500, 1000, 5000, 0]
    rows = np.repeat(np.arange(len(lengths)), lengths)
    S = sp.csr_array((rng.random(rows.size), (rows, rng.integers(3000, size=rows.size))), (len(lengths), 3000))
    for columns, entries in [(4, 4000), (9000, 3000), (2000, 40_000)]:
        R = sp.csr_array(
            sp.kron(abs(random_matrix(rng, (3000, columns), entries, float)), np.ones((1, width))), dtype=dtype
        )
        for sort in (True, False):
            product = SparseProduct(sort, width)
            C = product(on_device(ctx, S), on_device(ctx, R)).packed()
            assert_close(C.to_scipy().toarray(), (S @ R).toarray(), dtype)
            assert C.to_scipy().has_sorted_indices or not sort
            runs = host(C.columns).reshape(-1, width)
            assert np.array_equal(runs, runs[:, :1] // width * width + np.arange(width))
            R.data = random_values(rng, R.nnz, dtype)
            again = product(on_device(ctx, S), on_device(ctx, R)).packed()
            assert_close(again.to_scipy().toarray(), (S @ R).toarray(), dtype)

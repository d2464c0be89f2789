"""Connected components, against SciPy's."""

import numpy as np
from scipy.sparse.csgraph import connected_components as scipys_components

import psbd
from psbd.matrices.algebra.components import connected_components
from tests.support import distributed, host, laplacian, random_descriptor, random_matrix


def test_components_are_scipys(ctx, rng):
    for count in (0, 30, 60, 200):
        S = random_matrix(rng, (70, 70), count, float)
        S.data[::5] = 0
        A, values = distributed(S, random_descriptor(ctx, 70, rng), format="csr"), rng.random(70)
        labels = scipys_components(S != 0, directed=False)[1]
        sums = connected_components(A.blocks).sums(ctx.backend.asarray(values[A.row_desc.owned]))
        np.testing.assert_allclose(host(sums), np.bincount(labels, values)[labels][A.row_desc.owned])


def test_a_long_chain_in_any_order_is_one_component(ctx, rng):
    order = rng.permutation(20_000)
    for S in (laplacian(20_000), laplacian(20_000)[order][:, order]):
        A = psbd.Matrix.from_global(S, ctx, "csr")
        assert connected_components(A.blocks).sums(ctx.backend.xp.ones(A.row_desc.local_size)) == 20_000

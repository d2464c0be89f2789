"""The edges that a graph of launches can do without."""

import numpy as np
import pytest

from psbd.backend.edges import implied_edges


@pytest.mark.parametrize("density", [0, 0.1, 0.3, 1])
def test_an_edge_is_implied_if_a_longer_path_joins_its_nodes(rng, density):
    n, order = 20, rng.permutation(20)
    joined = np.triu(rng.random((n, n)) < density, 1)[order][:, order].astype(int)
    longer_paths = sum(np.linalg.matrix_power(joined, length) for length in range(2, n))
    edges, expected = ([tuple(edge) for edge in np.argwhere(A).tolist()] for A in (joined, joined * longer_paths))
    assert sorted(implied_edges(edges)) == expected

"""SciPy's matrices in a format, and back."""

import numpy as np
import scipy.sparse as sp

import psbd
from tests.support import host, random_values


def with_hubs(rng, n, dtype=float):
    """Three entries a row, and dense and nearly dense rows and columns."""
    rows = np.concatenate([np.arange(3 * n) // 3, np.zeros(n, int), np.full(n // 3, n // 2), rng.integers(n, size=40)])
    columns = np.concatenate([rng.integers(n, size=3 * n), np.arange(n), np.arange(n // 3), np.zeros(40, int)])
    return sp.csr_array((random_values(rng, rows.size, dtype), (rows, columns)), (n, n))


def on_device(ctx, S):
    return psbd.formats.from_matrix(S, "csr", ctx.device)


def assert_identical(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    for name in ("indptr", "indices", "data"):
        assert np.array_equal(host(getattr(actual, name)), getattr(expected, name))

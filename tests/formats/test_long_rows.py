"""Rows that are far longer than the rest, in a row kernel and in a sum."""

import numpy as np
import pytest
import scipy.sparse as sp

from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max, team_sum, zero
from psbd.formats.long_rows import longer_than
from psbd.formats.sums import merged
from tests.formats.support import assert_identical, on_device, with_hubs
from tests.support import host

pytestmark = pytest.mark.serial


@RowKernel
def measure(i, offsets, values, sums, largest):
    total, most = zero(values), 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += values[k]
        most = max(most, abs(values[k]))
    sums[i], largest[i] = team_sum(total), team_max(most)


def test_a_block_of_threads_takes_a_long_row(ctx, rng):
    S, xp = with_hubs(rng, 2000, complex), ctx.backend.xp
    A, sums, largest = on_device(ctx, S), xp.zeros(2000, complex), xp.zeros(2000)
    long_rows = longer_than(ctx.backend, A.row_offsets, A.nnz, 100)
    assert sorted(host(long_rows.rows)) == [0, 1000]
    measure(ctx.backend, 2000, 2, A.row_offsets, A.values, sums, largest, long_rows=long_rows)
    np.testing.assert_allclose(host(sums), S.sum(axis=1))
    np.testing.assert_allclose(host(largest), abs(S).max(axis=1).toarray().ravel())


def test_long_rows_are_merged(ctx, rng):
    lengths = np.array([0, 1, 127, 128, 129, 130, 257, 258, 3000, 0])
    S, R = (sp.csr_array((rng.random((10, 3000)).argsort() < own[:, None]) * 1.5) for own in (lengths, lengths[::-1]))
    for left, right in [(S, R), (R, S), (S, S)]:
        A, B = on_device(ctx, left), on_device(ctx, right)
        assert_identical(merged(A, 1.0, B, A.dtype).to_scipy(), left + right)

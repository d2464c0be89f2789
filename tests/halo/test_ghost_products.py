"""Products with several vectors take the same recorded exchange as those with one."""

from itertools import cycle, product

import numpy as np
import pytest

import psbd
from psbd.formats import FORMATS
from tests.support import assert_close, random_matrix, random_values

LAYOUTS = [(3, "C", "F"), (11, "F", "C"), (1, "C", "C")]


@pytest.mark.parametrize(("format", "layout"), sorted({*product(["csr"], LAYOUTS), *zip(FORMATS, cycle(LAYOUTS))}))
def test_several_vectors_in_either_memory_order(ctx, format, rng, layout):
    count, x_order, out_order = layout
    S = random_matrix(rng, (70, 45), 400, "float64")
    X, Y = random_values(rng, (45, count), complex), random_values(rng, (70, count), complex)
    A, xp = psbd.Matrix.from_global(S, ctx, format), ctx.backend.xp
    rows, columns = A.row_desc.owned, A.col_desc.owned
    x, out = xp.array(X[columns], order=x_order), xp.array(Y[rows], order=out_order)
    A.blocks.apply(x, out, alpha=2j, beta=-1)
    assert_close(out, (2j * S @ X - Y)[rows], complex)
    out[:] = np.nan
    assert_close(A.blocks.apply(x, out), (S @ X)[rows], complex)

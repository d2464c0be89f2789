"""What users of Python, NumPy and SciPy do without thinking."""

import copy
import operator
import pickle

import numpy as np
import pytest

import psbd
from tests.support import host, laplacian, system, whole


@pytest.mark.parametrize("operation", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_augmented_assignments_work_in_place(ctx, operation, rng):
    desc, values = psbd.Descriptor.block(9, ctx), 1 + rng.random((9, 2))
    X = psbd.MultiVector.from_global(values, desc, "float32")
    x, y = X[0], psbd.Vector.from_global(values[:, 1], desc)
    shared = ctx.backend.xp.from_dlpack(x)
    for other, plain in ((y, values[:, 1]), (2.0, 2.0), (x, values[:, 0])):
        assert operation(x, other) is x
        operation(values[:, 0], plain)
        np.testing.assert_allclose(whole(X), values, atol=1e-6)
        np.testing.assert_allclose(host(shared), values[desc.owned, 0], atol=1e-6)
    with pytest.raises(psbd.InputError, match="complex, but the vector is float32"):
        operation(x, 1j)


def test_multiples_and_sums_keep_the_near_null_space(ctx):
    A, _ = psbd.gallery.problem("elasticity3d:3", ctx, "csr")
    plain = psbd.Matrix.from_global(A.gather(), ctx, "csr")
    for B in (2 * A, -A, A + plain, plain - A):
        assert B.blocks.near_nullspace.block_size == 3
        assert np.array_equal(whole(B.blocks.near_nullspace.vectors), whole(A.blocks.near_nullspace.vectors))


def test_no_preconditioner_is_none(ctx):
    assert psbd.solve(*system(ctx, laplacian(9), np.ones(9)), preconditioner=None).preconditioner == "none"


def test_a_matrix_takes_an_array_on_one_rank_only(ctx):
    A, b = psbd.Matrix.from_global(laplacian(9), ctx), np.arange(9.0)
    if ctx.size > 1:
        with pytest.raises(psbd.InputError, match=r"b must be a psbd\.Vector"):
            psbd.solve(A, b)
        return
    x = psbd.solve(A, b, x0=np.ones(9)).x
    assert isinstance(x, np.ndarray)
    np.testing.assert_allclose(x, np.linalg.solve(laplacian(9).toarray(), b))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_have_their_own_values_on_the_same_descriptors(ctx, duplicate):
    A, x = system(ctx, laplacian(9), np.ones(9))
    B, y, Y = map(duplicate, (A, x, psbd.MultiVector.from_vectors([x])))
    B.scale(2)
    y *= 3
    assert (whole(A @ x)[0], whole(B @ y)[0], whole(A @ Y)[0, 0]) == (1, 6, 1)
    assert (duplicate(ctx), duplicate(A.row_desc)) == (ctx, A.row_desc)
    with pytest.raises(TypeError, match=r"cannot copy a psbd\.Solver"):
        duplicate(psbd.Solver(A))


def test_pickling_is_refused_by_name(ctx):
    A, x = system(ctx, laplacian(9), np.ones(9))
    for item in (ctx, A, x, A.row_desc, A.halo, psbd.Solver(A), psbd.Jacobi().set_up(A), psbd.MatrixBuilder(x.desc)):
        with pytest.raises(TypeError, match=rf"cannot pickle a psbd\.{type(item).__name__}, .*gather"):
            pickle.dumps(item)

"""Rules for duplicates, vector assembly, and new values on an assembled pattern."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import (
    assert_close,
    assert_refused,
    assert_same_matrix,
    distributed,
    laplacian,
    random_descriptor,
    random_pair,
    random_values,
    system,
    true_residual,
    whole,
)


def combined(shape, indices, values, duplicates):
    """Entries applied one by one to a dense array."""
    dense = np.zeros(shape, values.dtype)
    for *index, value in zip(*indices, values, strict=True):
        dense[*index] = value + (dense[*index] if duplicates == "add" else 0)
    return dense


@pytest.mark.parametrize("duplicates", ["add", "overwrite"])
def test_duplicates_count_in_the_order_of_ranks_and_calls(ctx, duplicates, dtype, rng):
    for _ in range(4):
        desc, xp = random_descriptor(ctx, 9, rng), ctx.backend.xp
        rows, columns = rng.integers(9, size=(2, ctx.size, 3, 12))
        values = random_values(rng, rows.shape, dtype)
        matrix = psbd.MatrixBuilder(desc, dtype, duplicates=duplicates)
        vector = psbd.VectorBuilder(desc, dtype, duplicates)
        for call, module in enumerate((np, xp, np)):
            own = [module.asarray(array[ctx.rank, call]) for array in (rows, columns, values)]
            matrix.add(*own)
            vector.add(own[0], own[2])
        rows, columns, values = (array.ravel() for array in (rows, columns, values))
        assert_close(whole(matrix.assemble()).toarray(), combined((9, 9), (rows, columns), values, duplicates), dtype)
        assert_close(whole(vector.assemble()), combined(9, (rows,), values, duplicates), dtype)


@pytest.mark.parametrize("column", [0, 8])
def test_duplicates_can_be_refused(ctx, column):
    desc = psbd.Descriptor.block(9, ctx)
    matrix, vector = psbd.MatrixBuilder(desc, duplicates="raise"), psbd.VectorBuilder(desc, duplicates="raise")
    matrix.add(ctx.rank, column, 1), vector.add(ctx.rank, 1)
    A = matrix.assemble()
    assert A.nnz == vector.assemble().sum() == ctx.size
    if ctx.rank == ctx.size - 1:
        matrix.add(0, column, 1), vector.add(0, 1)
    assert_refused(
        [
            (matrix.assemble, rf"entry \(0, {column}\), counting from 0, is given more than once"),
            (vector.assemble, r"entry \(0\), counting from 0, is given more than once"),
            (lambda: A.updater([0, 0], [column] * 2, "raise"), rf"entry \(0, {column}\), .* more than once"),
            (lambda: psbd.VectorBuilder(desc, duplicates="first"), "unknown rule for duplicates 'first'"),
        ]
    )


def test_a_bad_add_to_a_vector_raises_on_all_and_loses_nothing_else(ctx):
    builder = psbd.VectorBuilder(psbd.Descriptor.block(3, ctx))
    builder.add([2], [1.0])
    if ctx.rank == 0:
        builder.add([0, 3], [1.0, 1.0])
    assert_refused([(builder.assemble, "index 3 is out of range")])
    assert whole(builder.assemble()).tolist() == [0, 0, ctx.size]


@pytest.mark.parametrize("duplicates", ["add", "overwrite"])
def test_new_values_from_any_rank(ctx, format, duplicates, rng):
    for _ in range(3):
        A, S = random_pair(ctx, rng, float, format)
        stored, x = S.tocoo(), rng.random(S.shape[1])
        chosen = rng.integers(max(1, S.nnz), size=(ctx.size, S.nnz // 2))
        indices = stored.row[chosen], stored.col[chosen]
        updater = A.updater(*(array[ctx.rank] for array in indices), duplicates)
        X = psbd.Vector.from_global(x, A.col_desc)
        for module in (np, ctx.backend.xp):
            old_transpose, old, values = A.T, whole(A), rng.random(chosen.shape)
            updater.set(module.asarray(values[ctx.rank]))
            new = combined(S.shape, [array.ravel() for array in indices], values.ravel(), duplicates)
            stored.data[chosen] = new[indices]
            assert_same_matrix(A, stored)
            assert_close(whole(A @ X), stored @ x, float)
            assert_same_matrix(A.T, stored.T)
            assert_same_matrix(old_transpose, old.T)


@pytest.mark.mpi(min_size=2)
def test_an_update_sends_values_only(ctx):
    A = psbd.Matrix.from_global(sp.eye_array(1000 * ctx.size), ctx)
    of_the_next_rank = (A.row_desc.owned + 1000) % A.shape[0]
    updater = A.updater(of_the_next_rank, of_the_next_rank)
    with ctx.profile() as profile:
        updater.set(of_the_next_rank)
    assert 8 * A.nnz <= profile.phases["assembly"]["bytes"] < 9 * A.nnz
    assert whole(A.diagonal()).tolist() == list(range(A.nnz))


def test_scaling(ctx, format, rng):
    A, S = random_pair(ctx, rng, complex, format)
    left, right = rng.random(S.shape[0]), random_values(rng, S.shape[1], complex)
    A.scale(psbd.Vector.from_global(left, A.row_desc), psbd.Vector.from_global(right, A.col_desc))
    A.scale(2j)
    assert_same_matrix(A, sp.diags_array(2j * left) @ S @ sp.diags_array(right))


def test_new_values_reach_no_other_matrix(ctx, format):
    desc = psbd.Descriptor.block(6, ctx)
    builder = psbd.MatrixBuilder(desc)
    builder.add(desc.owned, desc.owned, np.ones(desc.local_size))
    A, twin = builder.assemble(format), builder.assemble(format)
    others = [twin, A.copy(), A.T, A @ A, 1 * A, A.redistribute("block")]
    A.scale(2)
    assert [B.norm(1) for B in (A, *others, builder.assemble(format))] == [2] + [1] * 7
    A.T.scale(5)
    assert A.T.norm(1) == 2


@pytest.mark.parametrize("method", ["cg", "bicg", "gmres"])
def test_solvers_follow_new_values(ctx, method):
    S, b = laplacian(20) + sp.eye_array(20), np.ones(20)
    A, B = system(ctx, S, b)
    solver, weights = psbd.Solver(A, method, "jacobi"), 10.0 ** np.linspace(-3, 3, 20)
    solver.solve(B)
    A.scale(*[psbd.Vector.from_global(weights, A.row_desc)] * 2)
    scaled = sp.diags_array(weights) @ S @ sp.diags_array(weights)
    results = [solver.solve(B), psbd.solve(A, B, method, "jacobi")]
    fresh = psbd.solve(*system(ctx, whole(A), b), method, "jacobi")
    for result in results:
        assert true_residual(scaled, b, result.x) < 1.1e-8
        assert result.iterations == fresh.iterations  # a stale diagonal would take many more


def test_each_entry_outside_the_pattern_is_refused(ctx, rng):
    """Its row may or may not have ghosts, and its column may be the rank's own, a ghost or neither."""
    pattern = np.eye(7, dtype=bool) | (rng.random((7, 7)) < 0.15)
    A = distributed(sp.csr_array(pattern, dtype=float), *[random_descriptor(ctx, 7, rng)] * 2)
    assert_refused(
        (partial(A.updater, [row], [column]), rf"entry \({row}, {column}\), counting from 0, is not in")
        for row, column in np.argwhere(~pattern)
    )


def test_a_refused_change_changes_nothing(ctx):
    S, last = laplacian(9), ctx.rank == ctx.size - 1
    A = psbd.Matrix.from_global(S, ctx)
    updater, huge = A.updater([[0, 8]], [[0, 7]]), psbd.Vector.from_global([1] * 8 + [1e308], A.row_desc)
    assert_refused(
        [
            (lambda: A.updater([0], [8 * last]), r"entry \(0, 8\), counting from 0, is not in the matrix's pattern"),
            (lambda: A.updater([0], [2]), r"entry \(0, 2\), counting from 0, is not in the matrix's pattern"),
            (lambda: A.updater([0, 1], [0]), "must match in size"),
            (lambda: updater.set([1] * (2 + last)), r"the values have shape \(3,\)"),
            (lambda: updater.set([[1], [1]]), r"the values have shape \(2, 1\)"),
            (lambda: updater.set([1, 1j if last else 1]), "are complex"),
            (lambda: updater.set([1, np.nan if ctx.rank == 0 else 1]), r"entry \(8, 7\) .* is nan"),
            (lambda: A.scale(right=huge), r"entry \(8, 8\) .* is inf"),
            (lambda: A.scale(1j), "left is complex, but the matrix is float64"),
            (lambda: A.scale(right=np.ones(9)), "right must be a number"),
        ]
    )
    assert_same_matrix(A, S)

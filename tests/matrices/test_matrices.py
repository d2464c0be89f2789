from itertools import cycle, product

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from psbd.formats import FORMATS
from tests.support import (
    assert_close,
    assert_refused,
    host,
    laplacian,
    peak_host_memory,
    random_descriptor,
    random_matrix,
    random_triplets,
    random_values,
    system,
    whole,
)


@pytest.mark.parametrize(
    ("format", "dtype"), [*product(FORMATS, ["float64"]), *zip(FORMATS, cycle(["complex128", "float32", "complex64"]))]
)
def test_any_entries_from_any_rank_give_scipys_matrix_and_product(ctx, format, dtype, rng):
    for _ in range(12):
        shape = tuple(int(size) for size in rng.integers(1, 90, 2))
        row_desc, col_desc = (random_descriptor(ctx, size, rng) for size in shape)
        rows, columns, values = random_triplets(rng, shape, rng.integers(400), dtype)
        batches, xp = rng.integers(4 * ctx.size, size=rows.size), ctx.backend.xp
        builder = psbd.MatrixBuilder(row_desc, dtype, col_desc)
        for batch, modules in enumerate([(np, np, xp), (np, np, np), (xp, xp, xp), (np, np, np)]):
            parts = (array[batches == 4 * ctx.rank + batch] for array in (rows, columns, values))
            builder.add(*(module.asarray(part) for module, part in zip(modules, parts, strict=True)))
        A, S = builder.assemble(format), sp.csr_array((values, (rows, columns)), shape)

        assert (A.shape, A.nnz, A.dtype, A.format) == (shape, S.nnz, dtype, format)
        assert_close(whole(A).toarray(), S.toarray(), dtype)
        x, y = random_values(rng, shape[1], dtype), random_values(rng, shape[0], dtype)
        X, Y = psbd.Vector.from_global(x, col_desc), psbd.Vector.from_global(y, row_desc)
        assert_close(whole(A @ X), S @ x, dtype)
        assert A.apply(X, out=Y, alpha=2, beta=-3) is Y
        assert_close(whole(Y), 2 * (S @ x) - 3 * y, dtype)


PATTERNS = {
    "trailing empty rows": ([0, 1], [0, 11]),
    "ghosts only": (np.arange(12), (np.arange(12) + 6) % 12),
    "one-way coupling": ([*range(12), 11], [*range(12), 0]),
    "one irregular rank": ([*range(12), *[11] * 11], [*range(12), *range(11)]),
    "no entries": ([], []),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_awkward_patterns(ctx, format, pattern, rng):
    rows, columns = PATTERNS[pattern]
    S, x = sp.coo_array((rng.random(len(rows)), (rows, columns)), (12, 12)), rng.random(12)
    A, X = system(ctx, S, x, format)
    Y = psbd.Vector.from_global(np.full(12, np.nan), A.row_desc)
    assert_close(whole(A.apply(X, out=Y)), S @ x, float)


def test_a_very_long_row_among_the_ghosts(ctx, format, rng):
    S = sp.vstack([rng.random((1, 7000)), random_matrix(rng, (99, 7000), 300, float)])
    A, x = psbd.Matrix.from_global(S, ctx, format), rng.random(7000)
    assert_close(whole(A @ psbd.Vector.from_global(x, A.col_desc)), S @ x, float)


def test_imaginary_entries_and_stored_zeros_survive(ctx, format):
    S = sp.csr_array(([2j, 0, -1j, 0], ([0, 0, 3, 3], [0, 3, 0, 3])), (4, 4))
    G = whole(psbd.Matrix.from_global(S, ctx, format))
    assert (G.format, G.indices.tolist(), G.data.tolist()) == ("csr", [0, 3, 0, 3], [2j, 0, -1j, 0])


def test_no_ghost_is_stale_after_a_slow_kernel(ctx):
    xp, n = ctx.backend.xp, 60_000
    S = sp.csr_array((np.ones(n), (np.arange(n), np.arange(n)[::-1])))
    A, x = system(ctx, S, np.zeros(n))
    ballast, products = xp.ones(30_000_000 if ctx.device == "cuda" else 1), []
    for value in range(1, 9):
        for _ in range(20 * ((value + ctx.rank) % 2)):
            ballast += 1
        x.local.fill(value)
        products.append(A @ x)  # nothing waits for the device between rounds
    assert [np.unique(host(y.local)).tolist() for y in products] == [[value] for value in range(1, 9)]


def test_from_local_stacks_uneven_blocks_and_agrees_on_the_type(ctx, rng):
    for width in (3 * ctx.size**2, 7):
        S = random_matrix(rng, (3 * ctx.size**2, width), 40, float).tolil().astype(complex)
        S[-1, 0] = 1j
        block = S.tocsr()[3 * ctx.rank**2 : 3 * (ctx.rank + 1) ** 2]
        A = psbd.Matrix.from_local(block if ctx.rank == ctx.size - 1 else block.real, ctx)
        assert (A.dtype, A.row_desc.local_size) == (complex, block.shape[0])
        assert np.array_equal(whole(A).toarray(), S.toarray())


@pytest.mark.parametrize("convert", [sp.csc_matrix, sp.coo_array, sp.dia_array, sp.lil_array, np.asarray])
def test_from_global_takes_any_kind_of_matrix(ctx, convert):
    dense = np.array([[1, 0, 2], [0, 3, 0]])
    A = psbd.Matrix.from_global(convert(dense) if ctx.rank == 0 else None, ctx)
    assert A.dtype == float
    assert np.array_equal(whole(A).toarray(), dense)


def test_device_input_stays_on_the_device(ctx, format, monkeypatch):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    import cupyx.scipy.sparse

    n, to_host, downloads = 3000, ctx.backend.to_host, []
    block = cupyx.scipy.sparse.csr_matrix(laplacian(n * ctx.size)[n * ctx.rank : n * (ctx.rank + 1)])
    monkeypatch.setattr(ctx.backend, "to_host", lambda array: downloads.append(array.size) or to_host(array))
    A = psbd.Matrix.from_local(block, ctx, format)
    assert max(downloads, default=0) <= 2
    assert (whole(A) != laplacian(n * ctx.size)).nnz == 0


@pytest.mark.parametrize(("of_matrix", "of_vector"), [("float32", "float64"), ("float64", "complex64")])
def test_mixed_types_give_the_wider_one(ctx, of_matrix, of_vector, rng):
    S, x = random_matrix(rng, (20, 20), 90, of_matrix), random_values(rng, 20, of_vector)
    A, X = system(ctx, S, x)
    assert (A @ X).dtype == (S @ x).dtype
    assert_close(whole(A @ X), S @ x, float)


def test_the_matrix_does_not_share_the_callers_arrays(ctx, format):
    desc = psbd.Descriptor.block(6, ctx)
    indices, values = ctx.backend.xp.array(desc.owned), ctx.backend.xp.ones(desc.local_size)
    builder = psbd.MatrixBuilder(desc)
    builder.add(indices, indices, values)
    values *= 2
    first = builder.assemble(format)
    builder.add(indices, indices, values)
    assert whole(builder.assemble(format).diagonal()).tolist() == [3] * 6
    assert whole(first.diagonal()).tolist() == [1] * 6


@pytest.mark.mpi(min_size=2)
def test_global_indices_above_32_bits_need_no_array_of_global_size(ctx):
    rows, columns = psbd.Descriptor.from_counts(1, ctx), psbd.Descriptor.from_counts(2**31 - 1, ctx)
    builder = psbd.MatrixBuilder(rows, col_desc=columns)
    builder.add([ctx.rank] * 2, [0, columns.size - 1], [1.0, 2.0])
    builder.assemble()  # compiles and imports whatever it needs
    with peak_host_memory() as peak:
        A = builder.assemble()
    assert peak() < 10**6
    assert whole(A).indices.tolist() == [0, columns.size - 1] * ctx.size


@pytest.mark.mpi(min_size=3)
@pytest.mark.parametrize("listed", [False, True])
def test_assembly_memory_does_not_grow_with_the_ranks(listed):
    def peak(comm):
        ctx = psbd.Context(comm, "cpu")
        with peak_host_memory() as most:
            desc = psbd.Descriptor.from_counts(20_000, ctx)
            builder = psbd.MatrixBuilder(psbd.Descriptor.from_owned(desc.owned[::-1], ctx) if listed else desc)
            for step in (0, 1, 100):
                builder.add(desc.owned, (desc.owned + step) % desc.size, np.ones(desc.local_size))
            builder.assemble()
        return most()

    world = MPI.COMM_WORLD
    pair = world.Split(world.rank // 2)
    on_two = world.bcast(min(peak(pair), peak(pair)))  # the first imports whatever it needs
    pair.Free()
    assert peak(world) < 1.01 * on_two + 20_000


@pytest.mark.mpi(min_size=2)
def test_products_reach_columns_above_32_bits(ctx):
    rows, columns = psbd.Descriptor.from_counts(1, ctx), psbd.Descriptor.block(2**31 + 100, ctx)
    builder, last = psbd.MatrixBuilder(rows, "float32", columns), columns.size - 1
    builder.add([ctx.rank] * 2, [0, last], [1, 2])
    A = builder.assemble("csr")
    x = psbd.Vector.zeros(columns, "float32")  # untouched pages take no memory on the CPU
    x.local[0], x.local[-1] = 3 + ctx.rank, 10 * ctx.rank
    assert whole(A @ x).tolist() == [3 + 20 * (ctx.size - 1)] * ctx.size
    assert (columns.owner_of(last), A.rows([0]).indices.tolist()) == (ctx.size - 1, [0, last])
    assert psbd.Halo(columns, [last]).exchange(x).tolist() == [10 * (ctx.size - 1)]
    A.updater([0] * (ctx.rank == 0), [last] * (ctx.rank == 0)).set([5] * (ctx.rank == 0))
    assert whole(A).data[:2].tolist() == [1, 5]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (([6], [0], [1.0]), "row index 6 is out of range: indices run from 0 to 5"),
        (([0], [-1], [1.0]), "column index -1 is out of range"),
        ((np.array([2**63], np.uint64), [0], [1.0]), "row index 9223372036854775808"),
        (([0.5], [0], [1.0]), "must be an integer"),
        (([0, 1], [0], [1.0]), "must match in size"),
        (([0], [0], [1j]), "values are complex"),
        (([0], [0], ["one"]), "array of numbers"),
    ],
)
def test_a_bad_add_on_one_rank_raises_on_all_and_loses_nothing_else(ctx, entries, message):
    builder = psbd.MatrixBuilder(psbd.Descriptor.block(6, ctx))
    builder.add(0, 5, 1.0)
    if ctx.rank == ctx.size - 1:
        builder.add(*entries)
    with pytest.raises(psbd.InputError, match=message):
        builder.assemble()
    assert whole(builder.assemble()).data.tolist() == [ctx.size]


@pytest.mark.parametrize("column", [0, 5])
@pytest.mark.parametrize(("values", "dtype"), [([np.nan], "float64"), ([1e300], "float32"), ([1e308] * 2, "float64")])
def test_non_finite_entries_are_refused_with_their_place(ctx, column, values, dtype):
    builder = psbd.MatrixBuilder(psbd.Descriptor.block(6, ctx), dtype)
    if ctx.rank == 0:
        builder.add([5] * len(values), [column] * len(values), values)
    with pytest.raises(psbd.InputError, match=rf"entry \(5, {column}\) .* is (nan|inf)"):
        builder.assemble()


def test_unknown_names_and_unfit_operands_are_refused(ctx):
    A = psbd.Matrix.from_global(np.ones((4, 5)), ctx)
    x, y = psbd.Vector.zeros(A.col_desc), psbd.Vector.zeros(A.row_desc)
    assert_refused(
        [
            (lambda: psbd.Matrix.from_global(np.eye(2), ctx, format="hl"), "unknown format 'hl': choose from auto"),
            (lambda: psbd.Matrix.from_global(np.eye(2), ctx, partition="x"), "unknown partition"),
            (lambda: psbd.Matrix.from_global(np.ones(2), ctx), "two dimensions"),
            (lambda: psbd.Matrix.from_global(None, ctx), "array of numbers"),
            (lambda: A @ y, "x has 4 entries, but the matrix's columns number 5"),
            (lambda: A.apply(x, out=x), "out has 5 entries"),
            (lambda: A @ np.ones(5), "must be a psbd.Vector"),
            (
                lambda: A @ psbd.Vector.zeros(psbd.Descriptor.from_owned([4, 3, 2, 1, 0] * (ctx.rank == 0), ctx)),
                "another way",
            ),
            (A.diagonal, "needs a square matrix"),
        ]
    )

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import psbd
from psbd.formats import FORMATS, from_arrays, from_matrix
from tests.formats.support import assert_identical
from tests.support import DATA, assert_close, collection, host, laplacian, random_matrix, random_triplets, random_values

pytestmark = pytest.mark.serial


def build(ctx, triplets, shape, format):
    return psbd.formats.from_triplets(*map(ctx.backend.xp.asarray, triplets), shape, format)


def reference(triplets, shape):
    rows, columns, values = triplets
    return sp.csr_array((values.astype(np.promote_types(values.dtype, float)), (rows, columns)), shape)


def uneven(rng, dtype):
    """Empty, short, long and very long rows, popular columns, a band, stored zeros and imaginary entries."""
    shape = 1100, 2600
    rows, columns = ((size * rng.random(6000) ** 6).astype(int) for size in shape)
    band = np.arange(300, 700)
    rows = np.concatenate((rows, band, band, np.full(2600, 1090), np.arange(800)))
    columns = np.concatenate((columns, band, band + 1, np.arange(2600), np.full(800, 77)))
    S = sp.csr_array((random_values(rng, rows.size, dtype), (rows, columns)), shape)
    S.data[::50] = 0
    if S.dtype.kind == "c":
        S.data[1::50] = 1j
    return S


# Rows on both sides of a hack and of a CPU chunk, and mean row lengths that select each CSR thread group.
SHAPES = [(1, 1, 1), (31, 40, 0), (32, 7, 60), (33, 33, 200), (1025, 300, 15000), (70, 2000, 2000), (5, 3000, 4000)]


def test_products_and_diagonals_match_scipy(ctx, format, dtype, rng):
    xp = ctx.backend.xp
    alpha, beta = (2 - 1j, 0.5j) if dtype.kind == "c" else (-2.0, 0.5)
    for height, width, count in SHAPES:
        triplets = random_triplets(rng, (height, width), count, dtype)
        S, A = reference(triplets, (height, width)), build(ctx, triplets, (height, width), format)
        x, y = random_values(rng, width, dtype), random_values(rng, height, dtype)
        assert (A.name, A.shape, A.nnz, A.dtype) == (format, S.shape, S.nnz, dtype)
        assert (A @ xp.asarray(x)).dtype == dtype
        assert_close(A @ xp.asarray(x), S @ x, dtype)
        assert_close(A.apply(xp.asarray(x), xp.array(y), alpha, beta), alpha * (S @ x) + beta * y, dtype)
        assert_close(A.diagonal(), np.pad(S.diagonal(), (0, max(0, height - width))), dtype)
        rows, columns, values = map(host, A.triplets())
        assert_close(sp.coo_array((values, (rows, columns)), S.shape).toarray(), S.toarray(), dtype)


def test_uneven_rows_repeat_bit_for_bit(ctx, format, dtype, rng):
    S = uneven(rng, dtype)
    A, x = from_matrix(S, format, ctx.device), random_values(rng, S.shape[1], dtype)
    products = [host(A @ ctx.backend.xp.asarray(x)) for _ in range(5)]
    assert_close(products[0], S.astype(complex) @ x, dtype)
    assert all(np.array_equal(product, products[0]) for product in products)
    assert np.array_equal(host(A.diagonal()), S.diagonal())


def test_transposed_products(ctx, format, dtype, rng):
    S, xp = random_matrix(rng, (45, 70), 900, dtype), ctx.backend.xp
    A, x, y = from_matrix(S, format, ctx.device), random_values(rng, 45, dtype), random_values(rng, 70, dtype)
    assert_close(A.apply(xp.asarray(x), transpose="T"), S.T @ x, dtype)
    assert_close(A.apply(xp.asarray(x), xp.array(y), 2, -1, transpose="C"), 2 * S.conj().T @ x - y, dtype)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_several_vectors(ctx, format, dtype, rng):
    S, xp = uneven(rng, dtype), ctx.backend.xp
    A, X, Y = from_matrix(S, format, ctx.device), *(random_values(rng, (n, 3), dtype) for n in S.shape[::-1])
    for x_order, y_order in ("CC", "CF", "FC"):
        out = xp.array(Y, order=y_order)
        assert A.apply(xp.array(X, order=x_order), out, 2, 3) is out
        assert_close(out, 2 * (S.astype(complex) @ X) + 3 * Y, dtype)


def test_more_vectors_than_one_pass_takes_and_strided_arrays(ctx, format, rng):
    S, xp = random_matrix(rng, (45, 70), 900, float), ctx.backend.xp
    A, X, out = from_matrix(S, format, ctx.device), rng.random((70, 32)), xp.full((45, 32), np.nan)
    A.apply(xp.asarray(X)[:, ::2], out[:, 1::2])
    assert_close(out[:, 1::2], S @ X[:, ::2], float)
    assert np.isnan(host(out[:, ::2])).all()
    assert_close(A.apply(out[:, 1::2], transpose="T"), S.T @ (S @ X[:, ::2]), float)
    assert_close(A @ xp.asarray(X)[:, 5], S @ X[:, 5], float)
    assert (A @ xp.ones((70, 0))).shape == (45, 0)


def test_vectors_of_a_wider_type(ctx, format, rng):
    S, x = uneven(rng, "float32"), random_values(rng, 2600, complex)
    assert_close(from_matrix(S, format, ctx.device) @ ctx.backend.xp.asarray(x), S @ x, float)


def test_conversions_are_exact(ctx, format, dtype, rng):
    for S in (uneven(rng, dtype)[:, :1200], sp.csr_array((3, 0), dtype=dtype), sp.csr_array((0, 3), dtype=dtype)):
        A = from_matrix(S, format, ctx.device)
        assert_identical(A.to_scipy(), S)
        for other in FORMATS:
            B = A.convert(other)
            assert (B.name, B.backend) == (other, ctx.backend)
            assert_identical(B.to_scipy(), S)
        if ctx.device == "cuda" and S.nnz:
            assert_identical(A.to_cupy(), S)
            assert_identical(from_matrix(A.to_cupy(), format).to_cupy(), S)


@pytest.mark.parametrize("base", [0, 1])
def test_raw_arrays_go_through_a_file_and_back(ctx, format, base, rng, tmp_path):
    for S in (uneven(rng, complex)[:400, :300], sp.csr_array((3, 2))):
        arrays = from_matrix(S, format, ctx.device).to_arrays(base)
        np.savez(tmp_path / "raw.npz", **{name: host(array) for name, array in arrays.items()})
        with np.load(tmp_path / "raw.npz") as saved:
            for source in (arrays, saved):
                B = from_arrays(source, format, base, ctx.device)
                assert B.name == format
                assert_identical(B.to_scipy(), S)


def test_raw_arrays_have_the_documented_layout(ctx):
    def raw(format):
        arrays = from_matrix([[1, 0, 2], [0, 0, 0], [0, 0, 3]], format, ctx.device).to_arrays(index_base=1)
        return {name: np.asarray(host(array)).tolist() for name, array in arrays.items()}

    assert raw("csr") == {"shape": [3, 3], "row_offsets": [1, 3, 3, 4], "columns": [1, 3, 3], "values": [1, 2, 3]}
    assert raw("ell")["columns"] == [[1, 3], [0, 0], [3, 0]]
    assert (raw("hdia")["offsets"], raw("hdia")["masks"]) == ([0, 2], [0b101, 0b001])
    hll = raw("hll")
    assert (hll["hack_offsets"], hll["row_lengths"], hll["diagonal_positions"]) == ([1, 65], [2, 0, 1], [1, 0, 1])
    assert (hll["columns"][:3], hll["values"][:3], hll["values"][32]) == ([1, 0, 3], [1, 0, 3], 2)


def test_damaged_raw_arrays_are_refused(ctx, format):
    arrays = from_matrix(laplacian(40), format, ctx.device).to_arrays()
    for name in arrays.keys() - {"diagonal_positions"}:
        with pytest.raises(psbd.InputError, match=name):
            from_arrays({key: array for key, array in arrays.items() if key != name}, format)
    with pytest.raises(psbd.InputError, match=r"out of range|has shape"):
        from_arrays(arrays | {"shape": (40, 39)}, format)
    if format != "dense":
        with pytest.raises(psbd.InputError, match=r"index base 1|out of range"):
            from_arrays(arrays, format, index_base=1)


def test_new_values_come_in_the_order_of_the_triplets(ctx, format, dtype, rng):
    xp, shape = ctx.backend.xp, (70, 45)
    rows, columns, values = random_triplets(rng, shape, 900, dtype)
    A, x = build(ctx, (rows, columns, values), shape, format), random_values(rng, 70, dtype)
    copy, storage = A.convert(format), A.values
    A.apply(xp.asarray(x), transpose="C")
    for _ in range(2):
        new = random_values(rng, 900, dtype)
        A.set_values(xp.asarray(new))
        S = reference((rows, columns, new), shape)
        assert_close(A.to_scipy().toarray(), S.toarray(), dtype)
        assert_close(A.apply(xp.asarray(x), transpose="C"), S.conj().T @ x, dtype)
    assert A.values is storage
    assert_close(copy.to_scipy().data, reference((rows, columns, values), shape).data, dtype)
    copy.set_values(S.data)
    assert_close(copy.to_scipy().toarray(), S.toarray(), dtype)
    for matrix in (A, copy):
        with pytest.raises(psbd.InputError, match="but 5 values were given"):
            matrix.set_values(new[:5])


@pytest.mark.parametrize("row", collection("matrices", lambda row: True))
def test_real_matrices(ctx, row, rng, monkeypatch):
    monkeypatch.setattr(ctx.backend, "free_memory", lambda: 2**26)
    S = sp.csr_array(scipy.io.mmread(DATA / "matrices" / f"{row['name']}.mtx.gz"))
    S = S.astype(np.promote_types(S.dtype, float))
    x, refused = random_values(rng, S.shape[1], S.dtype), set()
    for format in psbd.formats.FORMAT_NAMES:
        try:
            A = from_matrix(S, format, ctx.device)
        except psbd.InputError:
            refused.add(format)
        else:
            assert (abs(host(A @ ctx.backend.xp.asarray(x)) - S @ x) <= 1e-13 * (abs(S) @ abs(x))).all()
            assert_identical(A.to_scipy(), S)
    assert refused <= {"dense", "ell", "hdia"}


def test_more_rows_than_a_gpu_has_threads(ctx, format, rng):
    shape = 700_001, 12
    triplets = random_triplets(rng, shape, 300_000, float)
    x = rng.random(shape[1])
    assert_close(build(ctx, triplets, shape, format) @ ctx.backend.xp.asarray(x), reference(triplets, shape) @ x, float)


def test_no_rows_or_no_columns(ctx, format):
    empty = np.empty(0, int), np.empty(0, int), np.empty(0)
    assert (build(ctx, empty, (0, 3), format) @ ctx.backend.xp.ones(3)).shape == (0,)
    assert host(build(ctx, empty, (3, 0), format) @ ctx.backend.xp.ones(0)).tolist() == [0, 0, 0]


def test_beta_zero_overwrites_nan(ctx, format, dtype):
    xp = ctx.backend.xp
    A = build(ctx, ([0], [1], np.array([3], dtype)), (2, 2), format)
    assert host(A.apply(xp.ones(2, dtype), xp.full(2, np.nan, dtype), beta=0)).tolist() == [3, 0]


@pytest.mark.parametrize("format", sorted(FORMATS.keys() - {"dense"}))
def test_padding_never_touches_x(ctx, format):
    A = build(ctx, ([0, 0, 0, 1], [0, 1, 2, 1], np.ones(4)), (3, 3), format)
    assert host(A @ ctx.backend.xp.array([np.inf, 2, np.nan]))[1:].tolist() == [2, 0]


def test_duplicates_are_summed_without_loss_beside_large_entries(ctx, format):
    A = build(ctx, ([0, 1, 0, 1], [0, 1, 0, 1], np.array([1e300, 1e-300, 1e300, 2e-300])), (2, 2), format)
    assert host(A.diagonal()).tolist() == [2e300, 1e-300 + 2e-300]


def test_output_may_be_the_input(ctx, format):
    n = 1500
    A = build(ctx, (np.arange(n), np.arange(n)[::-1].copy(), np.ones(n)), (n, n), format)
    x = ctx.backend.xp.arange(n, dtype=float)
    assert np.array_equal(host(A.apply(x, out=x)), np.arange(n)[::-1])


def test_arrays_from_a_buffer_may_be_unaligned_and_are_not_written_if_read_only():
    def unaligned(array):
        return np.frombuffer(bytearray(1) + array.tobytes(), array.dtype, offset=1)

    S, x, out = laplacian(5), unaligned(np.arange(5.0)), unaligned(np.zeros(5))
    S.data, S.indices, S.indptr = map(unaligned, (S.data, S.indices, S.indptr))
    A = from_matrix(S, "hll")
    assert A.apply(x, out).tolist() == [-1, 0, 0, 0, 5]
    with pytest.raises(psbd.InputError, match="read-only"):
        A.apply(x, np.frombuffer(bytes(40)))


def test_64_bit_offsets(ctx, format, rng, monkeypatch):
    monkeypatch.setattr(psbd.formats.runs, "LARGEST_NARROW_INDEX", 0)
    S, x = uneven(rng, float), rng.random(2600)
    A = from_matrix(S, format, ctx.device)
    assert A.to_csr().row_offsets.dtype == np.int64
    assert_close(A @ ctx.backend.xp.asarray(x), S @ x, float)


@pytest.mark.parametrize("format", ["hll:4096", "ell", "dense"])
def test_more_than_2_to_the_31_stored_entries(ctx, format):
    if ctx.device != "cuda" or ctx.backend.free_memory() < 2**36:
        pytest.skip("needs a GPU with 64 GiB free")
    xp, shape = ctx.backend.xp, (4096, 2**19 + 7)
    columns = xp.arange(shape[1])
    A = build(ctx, (0 * columns + 4095, columns, (columns == shape[1] - 1).astype("float32")), shape, format)
    assert A.parameters.allocated > 2**31
    assert host(A @ columns.astype("float32")).tolist() == [0] * 4095 + [shape[1] - 1]
    assert A.to_scipy().indices.tolist() == list(range(shape[1]))
    del A
    xp.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("format", ["ell", "dense"])
def test_a_format_that_cannot_fit_is_refused_with_its_size(ctx, format):
    k = np.arange(10**6)
    with pytest.raises(psbd.InputError, match=rf"'{format}', with 1,000,000,000,000 entries.* would need [\d,.]+ GiB"):
        build(ctx, (0 * k, k, np.ones(k.size)), (k.size, k.size), format)


def test_unfit_arguments_are_refused(ctx, format):
    xp = ctx.backend.xp
    A = build(ctx, ([0], [1], np.ones(1)), (2, 3), format)
    for arguments, message in [
        ((xp.ones(2),), r"shape \(3,\)"),
        ((xp.ones((3, 2)), xp.ones(2)), r"out must have shape \(2, 2\)"),
        ((xp.ones(3), None, 1, 0, "H"), "unknown transpose 'H'"),
        (([1, 2, 3],), "array, not list"),
        ((xp.ones(3, int),), "int64"),
        ((xp.ones(3), xp.ones(2), 1j), "product is complex"),
        ((xp.ones(3), None, 1, 1), "`out` must be given"),
        ((xp.ones(3), None, "2"), "alpha must be a number"),
    ]:
        with pytest.raises(psbd.InputError, match=message):
            A.apply(*arguments)

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import psbd
from psbd.io import parsing, sorting, stored, text
from tests.support import DATA, assert_same_matrix, collection, random_matrix, random_triplets, random_values, whole

BANNER = "%%MatrixMarket matrix coordinate real general\n"
PLAIN = BANNER + "2 2 3\n1 1 1.5\n2 1 -2.5\n2 2 300\n"


@pytest.fixture(params=[1 << 22, 64, 40], ids=["whole", "in pieces", "by the fast parser"])
def saved(ctx, folder, request, monkeypatch):
    monkeypatch.setattr(stored, "PIECE", request.param)
    if request.param == 40:
        monkeypatch.setattr(parsing, "SMALLEST_FAST", 0)

    def save(content, name="a.mtx"):
        if ctx.rank == 0:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2"])
def test_what_is_written_reads_back_exactly_here_and_in_scipy(ctx, folder, dtype, suffix, rng):
    S, x = random_matrix(rng, (30, 20), 100, dtype), random_values(rng, 20, dtype)
    A = psbd.Matrix.from_global(S, ctx)
    matrix_path, vector_path = folder / f"A.mtx{suffix}", folder / f"x.mtx{suffix}"
    psbd.write_matrix(matrix_path, A)
    psbd.write_vector(vector_path, psbd.Vector.from_global(x, A.col_desc))
    assert np.array_equal(scipy.io.mmread(matrix_path).toarray(), S.toarray())
    assert np.array_equal(scipy.io.mmread(vector_path).ravel(), x)
    assert np.array_equal(whole(psbd.read_matrix(matrix_path, ctx, dtype=dtype)).toarray(), S.toarray())
    assert np.array_equal(whole(psbd.read_vector(vector_path, A.col_desc)), x)


@pytest.mark.parametrize("order", ["random", "by rows", "by columns"])
def test_many_entries_are_sorted_in_bands(ctx, folder, order, rng, monkeypatch):
    monkeypatch.setattr(sorting, "BAND", 4)
    for case, shape in enumerate([(1, 300), (7, 5), (64, 64), (65, 40), (3000, 9), (200, 2000)]):
        rows, columns, values = random_triplets(rng, shape, 900, float)
        rows = np.where(rng.random(900) < 0.5, rows, rows // 10) if case % 2 else rows  # uneven bands
        places = np.argsort({"random": values, "by rows": rows, "by columns": columns}[order])
        S = scipy.sparse.coo_array((values[places], (rows[places], columns[places])), shape)
        if ctx.rank == 0:
            scipy.io.mmwrite(folder / f"{case}.mtx", S, symmetry="general")
        assert_same_matrix(psbd.read_matrix(folder / f"{case}.mtx", ctx, "csr"), S)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
def test_scipys_files_are_read(ctx, saved, symmetry, layout, rng):
    B = random_matrix(rng, (9, 9), 30, complex).toarray()
    dense = {"general": B, "symmetric": B + B.T, "skew-symmetric": B - B.T, "hermitian": B + B.conj().T}[symmetry]
    path = saved("")
    if ctx.rank == 0:
        scipy.io.mmwrite(path, layout(dense), symmetry=symmetry)
    assert np.array_equal(whole(psbd.read_matrix(path, ctx)).toarray(), dense)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + PLAIN,
        "\n" + PLAIN.replace("\n", " \r\n\r\n"),
        PLAIN.replace("\n", "\r").replace(" ", "\t"),
        PLAIN.replace("300", "0.3+003").replace("real", "unsigned-integer"),
        PLAIN.upper().rstrip() + " ",
        PLAIN.replace("300", "+3.0D+02 % three hundred\n% the end"),
        PLAIN.replace("2 2 3\n", "% Müller\n2 2 4\n2 2 100\n").replace("300", "200").encode("latin-1"),
        "%%MatrixMarket matrix array real general\n2 2\n1.5\n-2.5\n0\n3e2\n",
    ],
)
def test_files_as_people_save_them(ctx, saved, content):
    assert whole(psbd.read_matrix(saved(content), ctx)).toarray().tolist() == [[1.5, 0], [-2.5, 300]]


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: a Matrix Market file is"),
        (PLAIN.encode("utf-16"), "line 1: a"),
        (PLAIN.replace("real", "rael"), "unknown field 'rael'"),
        (BANNER + "2 2\n", "line 2: expected the numbers of rows, columns, entries"),
        (PLAIN.replace("2 2 3\n", "2 2 4\n"), "ends after 3 entries, but its size line promises 4"),
        (PLAIN + "\n1 2 7\n", r"line 7 \('1 2 7'\): there are more entries"),
        (PLAIN.replace("-2.5", "-2,5"), r"line 4 \('2 1 -2,5'\): .*decimal point"),
        (PLAIN.replace("-2.5", "-2.5 1"), "line 4 .*expected the numbers 'row column value'"),
        (PLAIN.replace("2 1 ", "1.5 1 "), "line 4 .*expected"),
        (PLAIN.replace("2 1 ", "2 0 "), "line 4 .*column index is out of range: indices run from 1 to 2"),
        (PLAIN.replace("300", "nan"), "line 5 .*NaN and infinity"),
        (BANNER + "2 2 51\n" + "1 1 1\n% c\n" * 50 + "3 1 1\n", "line 103 .*row index is out of range"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", "line 4 .*both sides of the diagonal"),
        (BANNER.replace("general", "skew-symmetric") + "2 2 1\n1 1 1\n", "line 3 .*zero diagonal"),
        (BANNER + f"{10**14} {10**14} 1\n1 1 1\n", "too large: .*above the limit"),
        (BANNER + f"{2 * 10**9} {2 * 10**9} 1\n1 1 1\n", "too large: it would need"),
    ],
)
def test_damaged_files_are_refused_with_the_line_and_cause(ctx, saved, content, message, monkeypatch):
    monkeypatch.setattr(ctx.backend, "free_memory", lambda: 2**33)
    with pytest.raises(psbd.InputError, match=rf"a\.mtx.*{message}"):
        psbd.read_matrix(saved(content), ctx)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("form", ["{:.16e}", "{:15.6E}", "{:.6f}"])
def test_a_file_that_is_cut_inside_a_padded_number_is_refused(ctx, saved, form):
    numbers, desc = [form.format(value) for value in (1.5, -2.5, 4, -1.23456789)], psbd.Descriptor.block(4, ctx)
    matrix = BANNER + "4 1 4\n" + "\r\n".join(f"{row} 1 {number}" for row, number in enumerate(numbers, 1))
    for content, line in [(matrix, 6), ("\n".join(numbers), 4)]:
        assert whole(psbd.read_vector(saved(content), desc)).tolist() == list(map(float, numbers))
        for missing in range(1, len(numbers[-1].strip(" -"))):
            with pytest.raises(psbd.InputError, match=rf"a\.mtx, line {line}: the file seems cut short"):
                psbd.read_vector(saved(content[:-missing]), desc)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    "content",
    [
        "1.5000\n2.5000\n3\n",
        "1.5000\n2.5000\n3 ",
        "1.5000\n2.5000\n3 % of 4",
        "1.50\n2.50\n3",
        "1.5000\n2.50000\n3",
        "1.5000\n2.5000\n30.000",
        "0.0625\n0.1875\n3",
    ],
)
def test_a_short_last_number_is_read_where_nothing_shows_a_cut(ctx, saved, content):
    expected = [float(line.split()[0]) for line in content.splitlines()]
    assert whole(psbd.read_vector(saved(content), psbd.Descriptor.block(3, ctx))).tolist() == expected


@pytest.mark.two_ranks_suffice
def test_our_own_file_is_refused_however_it_is_cut_and_needs_no_last_line_end(ctx, folder, saved):
    values = np.array([1, 2, 1.5e-112]) / 7
    desc = psbd.Descriptor.block(3, ctx)
    psbd.write_vector(folder / "x.mtx", psbd.Vector.from_global(values, desc))
    content = (folder / "x.mtx").read_bytes()
    assert np.array_equal(whole(psbd.read_vector(saved(content[:-1]), desc)), values)
    for lost in range(2, len(content.splitlines()[-1]) + 2):
        with pytest.raises(psbd.InputError, match=r"cut short|ends after"):
            psbd.read_vector(saved(content[:-lost]), desc)


def test_unreadable_files_are_refused(ctx, folder, saved):
    for path, message in [
        (folder / "absent.mtx", "No such file"),
        (folder, "Is a directory"),
        (saved(gzip.compress(PLAIN.encode())[:-12], "cut.mtx.gz"), "ended before"),
        (saved(PLAIN, "plain.mtx.gz"), "Not a gzipped file"),
    ]:
        with pytest.raises(psbd.InputError, match=f"cannot read .*{message}"):
            psbd.read_matrix(path, ctx)


def test_an_endless_line_is_refused(ctx, saved, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 100)
    with pytest.raises(psbd.InputError, match="line 6: a line is longer than 100 bytes"):
        psbd.read_matrix(saved(PLAIN + "1" * 200), ctx)


def test_vectors_come_as_a_column_a_row_or_coordinates(ctx, saved):
    desc = psbd.Descriptor.block(3, ctx)
    for content in [
        "%%MatrixMarket matrix array integer general\n1 3\n4\n0\n6\n",
        "%%MatrixMarket vector coordinate real general\n3 3\n3 1\n1 4\n3 5\n",
    ]:
        assert whole(psbd.read_vector(saved(content), desc)).tolist() == [4, 0, 6]
    with pytest.raises(psbd.InputError, match="is 2 x 2, but a vector of 3 entries is needed"):
        psbd.read_vector(saved(PLAIN), desc)


def test_a_failed_write_leaves_the_earlier_file_whole(ctx, folder, saved, monkeypatch):
    x = psbd.Vector.zeros(psbd.Descriptor.block(3, ctx))
    with pytest.raises(psbd.InputError, match=r"cannot write .*No such file"):
        psbd.write_vector(folder / "absent" / "x.mtx", x)

    class FillingDisk(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > 200:
                raise OSError(28, "No space left on device")
            return super().write(data)

    def opened(file, mode="r", *arguments, plain=Path.open, **options):
        is_draft = mode == "wb" and folder in file.parents
        return FillingDisk(file, mode) if is_draft else plain(file, mode, *arguments, **options)

    A, b = psbd.gallery.problem("poisson3d:5", ctx, "csr")
    monkeypatch.setattr(stored, "PIECE", 160)
    for name in ("b.npy", "a.mtx", "A.npz", "A.petsc.gz"):
        path = saved(PLAIN, name)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", opened)
            with pytest.raises(psbd.InputError, match="No space left"):
                psbd.write_vector(path, b) if name == "b.npy" else psbd.write_matrix(path, A)
        assert path.read_text() == PLAIN
    assert ctx.rank > 0 or len(list(folder.iterdir())) == 4


@pytest.mark.parametrize("row", collection("files", lambda row: True))
def test_files_from_other_codes(ctx, row):
    try:
        S = whole(psbd.read_matrix(DATA / "files" / row["file"], ctx))
    except psbd.InputError:
        assert row["expect"] == "read or refuse"
    else:
        assert S.shape == (int(row["rows"]), int(row["cols"]))
        assert S.sum() == pytest.approx(complex(row["sum_of_entries"]))

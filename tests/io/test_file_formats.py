"""The formats besides Matrix Market, against files that are made without psbd."""

import bz2
import gzip
import io
import pickle
import struct
import tarfile
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import psbd
from psbd.io import check_output_path, parsing, read_system, stored
from tests.io.support import petsc_bytes, saved_by
from tests.support import DATA, collection, random_matrix, random_values, whole

DENSE, RHS = np.array([[1.5, 0, 4], [-2.5, 300, 0], [0, 0, -1e-100]]), np.array([7.0, 0, -9])
HB = """\
A small system                                                          SMALL
             6             1             1             2             2
RUA                        3             3             5             0
(4I2)           (5I1)           (1P,3D10.3)         (2F5.1)
F                          1             0
 1 3 4 6
12213
 1.500D 00-2.500D+00 3.000D+02
 4.000D+00-1.000-100
  7.0  0.0
 -9.0
"""
SPARSE_RHS = HB[: HB.index("  7.0")].replace("F                          1             0", "M   2   3")
SPARSE_RHS = SPARSE_RHS.replace("2             2\n", "2             4\n") + " 1 3 4\n132\n  7.0 -9.0\n  5.0\n"


def tar_bytes(members, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def npz_bytes(**changes):
    arrays = {"format": b"csr", "shape": (2, 2), "indptr": [0, 1, 2], "indices": [0, 1], "data": [1.0, 2]}
    return saved_by(np.savez, **{**arrays, **changes})


SPARSE = sp.csr_array(DENSE)
MTX, MTX_B = saved_by(scipy.io.mmwrite, SPARSE), saved_by(scipy.io.mmwrite, np.column_stack([RHS, RHS + 1]))
PETSC, NPY = petsc_bytes(SPARSE) + petsc_bytes(RHS), saved_by(np.save, RHS)
SYSTEMS = {
    "hb": HB.encode(),
    "hb with sparse right-hand sides": SPARSE_RHS.encode(),
    "hb from Windows": ("\ufeff" + HB.lower() + "\n").replace("\n", "\r\n").encode(),
    "hb.bz2": bz2.compress(HB.encode()),
    "petsc": PETSC,
    "petsc.gz": gzip.compress(PETSC + petsc_bytes(RHS + 1)),
    "petsc dense": petsc_bytes(DENSE, ">i8") + petsc_bytes(RHS, ">i8"),
    "archive": tar_bytes({"s/s_b.mtx": MTX_B, "s/._s.mtx": b"\0", "s/s_coord.mtx": MTX_B, "s/s.mtx": MTX}),
    "archive of rb": tar_bytes({"s/s.rb": HB.encode()}, "w:bz2"),
    "archive without a folder": tar_bytes({"a.mtx": MTX, "a_b.mtx": MTX_B}, "w"),
}
MATRICES = {
    "mtx": MTX,
    "mtx.gz": gzip.compress(MTX),
    "archive": tar_bytes({"s/s.mtx": MTX}),
    "hb": HB[: HB.index("  7.0")].replace("2             2\n", "2\n").replace(HB.split("\n")[4] + "\n", "").encode(),
    "npy": saved_by(np.save, DENSE),
    "npy by columns": saved_by(np.save, np.asfortranarray(DENSE.astype(">f8"))),
    "npz of an array": saved_by(np.savez_compressed, DENSE),
    **{f"npz {name}": saved_by(sp.save_npz, SPARSE.asformat(name)) for name in ("csr", "csc", "coo", "bsr", "dia")},
}


@pytest.fixture(params=[1 << 22, 48], ids=["whole", "in pieces"])
def saved(ctx, folder, request, monkeypatch):
    monkeypatch.setattr(stored, "PIECE", request.param)

    def save(content):
        ctx.comm.sum(0)  # no rank still reads the last one
        if ctx.rank == 0:
            (folder / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / "input"

    return save


def dense_of(path, ctx):
    return whole(psbd.read_matrix(path, ctx, "csr")).toarray()


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_is_told_by_its_content_and_brings_its_right_hand_side(ctx, saved, name):
    path = saved(SYSTEMS[name])
    A, b = read_system(path, ctx, "csr")
    assert b.desc is A.row_desc
    assert np.array_equal(whole(A).toarray(), DENSE)
    assert np.array_equal(whole(b), RHS)
    assert np.array_equal(dense_of(path, ctx), DENSE)
    assert np.array_equal(whole(psbd.read_vector(path, A.row_desc)), RHS)


def test_a_system_of_one_row_takes_the_first_of_its_right_hand_sides(ctx, saved):
    matrix, sides = (saved_by(scipy.io.mmwrite, np.array([row])) for row in ([2.0], [5.0, 6, 7]))
    _, b = read_system(saved(tar_bytes({"s/s.mtx": matrix, "s/s_b.mtx": sides})), ctx, "csr")
    assert whole(b).tolist() == [5]


@pytest.mark.parametrize("name", MATRICES)
def test_a_matrix_alone_has_no_right_hand_side(ctx, saved, name):
    A, b = read_system(saved(MATRICES[name]), ctx, "csr")
    assert b is None
    assert np.array_equal(whole(A).toarray(), DENSE)


@pytest.mark.parametrize("partition", ["block", "nonzeros", "metis"])
@pytest.mark.parametrize(("integer", "scalar"), [(">i4", ">f4"), (">i8", ">f8"), (">i4", ">c16")])
def test_petsc_files_of_any_build_on_any_partition(ctx, saved, rng, partition, integer, scalar):
    dtype = np.dtype(scalar).newbyteorder("=")
    S, b = random_matrix(rng, (40, 40), 90, dtype), random_values(rng, 40, dtype)
    content = petsc_bytes(S, integer, scalar)
    A, rhs = read_system(saved(content + petsc_bytes(b, integer, scalar)), ctx, "csr", partition)
    assert np.array_equal(whole(A).toarray(), S.toarray())
    assert np.array_equal(whole(rhs), b)
    assert np.array_equal(dense_of(saved(content), ctx), S.toarray())


def test_petscs_single_complex_numbers_are_told_from_doubles(ctx, saved, rng):
    S = random_matrix(rng, (40, 40), 90, "complex64")
    for matrix, scalar in [(S, ">c8"), (S.real, ">f8"), (S.real.astype(float) / 3, ">f8")]:
        assert np.array_equal(dense_of(saved(petsc_bytes(matrix, scalar=scalar)), ctx), matrix.toarray())


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("rsa", "2.0 3.0", [[2, 3], [3, 0]]),
        ("iza", "0.0 3.0", [[0, -3], [3, 0]]),
        ("cha", "2.0 0.0 3.0 1.0", [[2, 3 - 1j], [3 + 1j, 0]]),
        ("psa", "", [[1, 1], [1, 0]]),
    ],
)
def test_rutherford_boeing_symmetries(ctx, saved, kind, values, expected):
    content = f"title\n 3 1 1 1\n{kind} 2 2 2 0\n(3I2) (2I2) (4F4.1)\n 1 3 3\n 1 2\n {values}\n"
    assert dense_of(saved(content), ctx).tolist() == expected


@pytest.mark.parametrize(("kind", "sides", "is_whole"), [("F", 1, True), ("F", 3, False), ("FGX", 1, False)])
def test_overstated_lines_of_right_hand_sides_matter_only_if_values_are_missing(ctx, saved, kind, sides, is_whole):
    lines = ["Title", "8 1 1 1 5", "RUA 2 2 3 0", "(10I4) (10I4) (4E16.8) (4E16.8)", f"{kind} {sides} 0"]
    path = saved("\n".join([*lines, "1 3 4", "1 2 2", "4. -1. 3.", "8. 1.", ""]).encode())
    if is_whole:
        A, b = psbd.read_system(path, ctx)
        assert (whole(A).toarray().tolist(), whole(b).tolist()) == ([[4, 0], [-1, 3]], [8, 1])
    else:
        with pytest.raises(psbd.InputError, match="promises right-hand sides"):
            psbd.read_system(path, ctx)


def test_scipys_harwell_boeing_files_are_read(ctx, saved, rng):
    S, text = random_matrix(rng, (30, 30), 100, float), io.StringIO()
    scipy.io.hb_write(text, sp.csc_matrix(S))
    assert np.array_equal(dense_of(saved(text.getvalue()), ctx), S.toarray())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("7\n0\n-9", RHS),
        ("\ufeff# b\r\n 7.0D0\r\n\r\n0 % none\r\n-9.\r\n", RHS),
        (saved_by(np.savetxt, RHS * (1 + 2j)), RHS * (1 + 2j)),
        (gzip.compress(saved_by(np.savetxt, RHS)), RHS),
        ('"7",\n0;;\n,\n"-9"\n', RHS),
        (NPY, RHS),
        (saved_by(np.save, RHS.astype(np.int8)[None]), RHS),
        (saved_by(np.savez, b=RHS), RHS),
        (petsc_bytes(RHS, scalar=">f4") * 2, RHS),
    ],
    ids=range(9),
)
def test_vectors(ctx, saved, content, expected):
    assert np.array_equal(whole(psbd.read_vector(saved(content), psbd.Descriptor.block(3, ctx))), expected)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("7\n0,5\n-9\n", r"line 2 \('0,5'\): .*decimal point"),
        ("1 7\n2 0\n3 -9\n", "line 1 .*one number on each line"),
        ("7\ninf\n1\n", "line 2 .*NaN and infinity"),
        ("7\n#N/A\n0\n-9\n", "line 2: #N/A is a spreadsheet's error"),
        ("7\n0\n", "is 2 x 1, but a vector of 3"),
        ("3\n7\n0\n-9\n", "line 4 .*more numbers than the 3"),
        ("7\n0\n1e300\n", "1e.300, which is too large for float32"),
        ("7\n0\n1j\n", "are complex, but the dtype is float32"),
        (NPY[:-1], "byte 151: the file ends"),
        (NPY + b"\0" * 8, "more data than"),
        (petsc_bytes(RHS)[:20], "ends halfway"),
        (petsc_bytes(SPARSE) + petsc_bytes(RHS[:2]), "right-hand side in .* is 2 x 1"),
    ],
    ids=range(12),
)
def test_bad_vectors_are_refused(ctx, saved, content, message):
    with pytest.raises(psbd.InputError, match=message):
        psbd.read_vector(saved(content), psbd.Descriptor.block(3, ctx), "float32")


REFUSED = [
    (HB.replace("RUA", "RXA"), "line 3: unknown matrix type 'RXA'"),
    (HB.replace("RUA", "RUE"), "line 3: .*unassembled finite elements"),
    (HB.replace("RUA", "RSA"), "line 7: at number 4 .*both sides of the diagonal"),
    (HB.replace("(5I1)", "(5A1)"), "line 4: the row indices need a format"),
    (HB.replace(" 1 3 4 6", " 1 4 3 6"), "line 6: at number 3 .*pointers decrease"),
    (HB.replace(" 1 3 4 6", " 1 3 4 7"), "line 6: .*give 6 entries, but the header promises 5"),
    (HB.replace("12213", "12413"), "line 7: at number 3 .*row index is out of range"),
    (HB.replace("4.000D", "4,000D"), r"line 9 \('4,000D\+00'\): .*decimal point"),
    (HB.replace("4.000D+00", "        4"), "line 9 .*without a decimal point"),
    (HB.replace("4.000D+00", "    4.000"), "line 9 .*without an exponent"),
    (HB[: HB.index(" 4.000")], "line 9: the file ends after 3 values, but its header promises 5"),
    (HB[:-2], "line 11: the file ends in the middle"),
    (HB + "1.0\n", "line 12: the header promises nothing more"),
    (HB.replace("   5  ", f" {10**14} "), "too large"),
    (f"%%MatrixMarket matrix coordinate real general\n2 2 {10**14}\n1 1 1\n", "entries, which is too large"),
    (f"%%MatrixMarket matrix coordinate real general\n2 {10**30} 1\n1 1 1\n", "line 2: .*too large"),
    (struct.pack(">4i", 1211216, 2**31 - 1, 5, 2**31 - 1), "byte 16: the header promises"),
    (struct.pack(">4i", 1211216, -3, 5, 0), "byte 0: .*negative size"),
    (struct.pack(">7id", 1211216, 2, 2, 1, 1, 0, 2, 1.0), "byte 24: the column index is out of range"),
    (struct.pack(">7id", 1211216, 2, 2, 1, 1, 1, 0, 1.0), "byte 20: the rows have more entries"),
    (struct.pack(">7id", 1211216, 2, 2, 1, 0, 0, 0, 1.0), "byte 24: the rows have 0 entries"),
    (struct.pack(">7id", 1211216, 2, 2, 1, 1, 0, 0, np.nan), "byte 28: NaN"),
    (PETSC[:-3], "cut short"),
    (saved_by(np.save, np.array([{}])), "pickled objects"),
    (npz_bytes(data=np.array([1.0, None])), "pickled objects"),
    (pickle.dumps(DENSE), "line 1: .*Nor is it"),
    (npz_bytes(indices=[0, 2]), "not a valid .npz file"),
    (npz_bytes(indptr=[0, 9, 0]), "indptr decrease"),
    (npz_bytes(indices=[0.5, 1]), "must hold integers"),
    (npz_bytes(data=[1, np.inf]), r"entry \(1, 1\).*NaN"),
    (npz_bytes(format=b"coo", row=[0, 1], col=[0, 1], shape=(10**14, 2)), "too large"),
    (saved_by(np.savez, A=DENSE, b=RHS), "must hold one array.*A.npy, b.npy"),
    (NPY.replace(b"(3,), }" + b" " * 13, b"(%d,), }" % 10**13), "too large"),
    (saved_by(np.save, np.ones((2, 2, 2))), "one or two dimensions"),
    (tar_bytes({"a.mtx": MTX, "c.mtx": MTX}), "only one such matrix, but has: a.mtx, c.mtx"),
    (tar_bytes({"s/s.mtx": MTX.replace(b"1.5", b"x")}), r":s/s\.mtx, line 4"),
    (tar_bytes({"s/s.mtx": MTX})[:-6] + b"\0" * 6, "CRC check failed"),
    (b"MATLAB 7.3 MAT-file", "is a MATLAB file of version 7.3.*-v7"),
]


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_bad_files_are_refused_with_the_place_and_cause(ctx, saved, content, message):
    with pytest.raises(psbd.InputError, match=f"input.*{message}"):
        psbd.read_matrix(saved(content), ctx, "csr")


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("name", [*SYSTEMS, "npz csr", "npy", "mtx.gz"])
def test_a_file_that_is_cut_anywhere_is_refused_or_right(ctx, saved, rng, name):
    content, refusals = {**MATRICES, **SYSTEMS}[name], 0
    for size in rng.integers(len(content) * 3 // 4 if "without" not in name else 600, size=6):
        try:
            assert np.array_equal(dense_of(saved(content[:size]), ctx), DENSE)
        except psbd.InputError:
            refusals += 1
    assert refusals >= 5


@pytest.mark.serial
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_random_damage_raises_nothing_but_input_errors(ctx, saved, rng):
    samples, refusals = [*SYSTEMS.values(), *MATRICES.values()], 0
    for sample in samples * 15:
        content, place = bytearray(sample), rng.integers(min(len(sample), 1000))
        content[place : place + rng.integers(3)] = rng.choice(list(b"\0\xff\n -.9E"), rng.integers(3)).tolist()
        try:
            assert np.isfinite(whole(read_system(saved(bytes(content)), ctx, "csr")[0]).data).all()
        except psbd.InputError:
            refusals += 1
    assert refusals > 8 * len(samples)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("suffixes", [(".npz", ".npy"), (".petsc", ".BIN"), (".dat.gz", ".petsc.bz2"), (".txt", "")])
def test_what_is_written_reads_back_exactly(ctx, folder, dtype, suffixes, rng):
    matrix_path, vector_path = folder / f"A{suffixes[0]}", folder / f"x{suffixes[1]}"
    for count in (0, 7, 200):
        shape = tuple(int(size) for size in rng.integers(1, 30, 2))
        S, x = random_matrix(rng, shape, count, dtype), random_values(rng, shape[0], dtype)
        S.data *= (10.0 ** rng.integers(-30, 30, S.nnz)).astype(dtype)
        S.data[:1] = 0
        A = psbd.Matrix.from_global(S, ctx, "csr")
        psbd.write_matrix(matrix_path, A)
        psbd.write_vector(vector_path, psbd.Vector.from_global(x, A.row_desc))
        back = whole(psbd.read_matrix(matrix_path, ctx, "csr", dtype=dtype))
        assert (back.nnz, back.dtype) == (S.nnz, dtype)
        assert np.array_equal(back.toarray(), S.toarray())
        assert np.array_equal(whole(psbd.read_vector(vector_path, A.row_desc, dtype)), x)


def test_written_files_are_those_of_the_other_programs(ctx, folder):
    A = psbd.Matrix.from_global(SPARSE, ctx, "csr")
    for suffix in ("npz", "petsc"):
        psbd.write_matrix(folder / f"A.{suffix}", A)
    for suffix in ("npy", "petsc"):
        psbd.write_vector(folder / f"b.{suffix}", psbd.Vector.from_global(RHS, A.row_desc))
    assert np.array_equal(sp.load_npz(folder / "A.npz").toarray(), DENSE)
    assert np.array_equal(np.load(folder / "b.npy"), RHS)
    assert (folder / "A.petsc").read_bytes() + (folder / "b.petsc").read_bytes() == PETSC


@pytest.mark.parametrize(
    ("name", "what", "message"),
    [
        ("x.npz", "vector", "not for a vector"),
        ("A.npy", "matrix", "not for a matrix"),
        ("x.npy.gz", "vector", "compressed .npy"),
        ("A.rua", "matrix", "does not write .rua"),
        ("A.tar.gz", "matrix", "does not write .tar"),
        ("absent/x.npy", "vector", "No such file"),
        ("absent/", "vector", "names a folder"),
        (".", "matrix", "not a writable regular file"),
    ],
)
def test_the_check_refuses_what_the_write_refuses(ctx, folder, name, what, message):
    A, path = psbd.Matrix.from_global(SPARSE, ctx, "csr"), f"{folder}/{name}"
    write, item = (psbd.write_matrix, A) if what == "matrix" else (psbd.write_vector, psbd.Vector.zeros(A.row_desc))
    for call in (lambda: check_output_path(path, what), lambda: write(path, item)):
        with pytest.raises(psbd.InputError, match=f"cannot write .*{message}"):
            call()
    ctx.comm.sum(0)
    assert not list(folder.iterdir())


@pytest.mark.serial
def test_the_fast_parser_agrees_with_python_or_leaves_a_line_to_the_strict_one(ctx, saved, rng, monkeypatch):
    monkeypatch.setattr(parsing, "SMALLEST_FAST", 0)
    fast_parser = mock.Mock(wraps=scipy.io.mmread)
    monkeypatch.setattr(scipy.io, "mmread", fast_parser)
    words = ["".join(rng.choice(list("1205..eE+- \t"), rng.integers(1, 6))) for _ in range(200)]
    for word in [*words, "1e999", "1e-999", "-.5e+1", "5.", "1,5", "0x1", "2 ", "4.9e-324", "1" * 40]:
        lines = ["1 1 1"] * 7
        lines.insert(line := rng.integers(8), f" 2\t2 {word}")
        path = saved("%%MatrixMarket matrix coordinate real general\n2 2 8\n" + "\n".join(lines) + "\n")
        try:
            value = float(word)
        except ValueError:
            value = np.nan
        if np.isfinite(value):
            assert dense_of(path, ctx).tolist() == [[7, 0], [0, value]]
        elif not any(sign in word.strip()[1:] for sign in "+-"):  # Fortran's 1.+100 is tested elsewhere
            with pytest.raises(psbd.InputError, match=f"line {line + 3} "):
                dense_of(path, ctx)
    assert fast_parser.call_count > 30


@pytest.mark.parametrize("row", collection("files", lambda row: "RHS" in row["exercises"] or "Vec" in row["exercises"]))
def test_right_hand_sides_from_other_codes(ctx, row):
    path = DATA / "files" / row["file"]
    A, b = read_system(path, ctx, "csr")
    values = whole(b)
    assert values.size == A.shape[0]
    if path.name == "mahindas.rua":
        assert ((values == 1).sum(), (values == -1).sum(), values[719]) == (54, 54, 1)
    elif path.name == "illc1033.rra":
        assert values[-1] == -29.17049148
    else:
        single = "float32" in path.name
        assert values.astype(">f4" if single else values.dtype.newbyteorder(">")).tobytes() in path.read_bytes()

"""The files of AmgX, hypre and MATLAB, and plain triplets. They are laid out here as those programs' writers do."""

import gzip
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp

import psbd
from psbd import cli
from psbd.io import parsing, stored
from tests.io.support import saved_by
from tests.support import random_matrix, random_values, whole

DENSE = np.array([[4, -2, 0, 0], [-1, 4.5, -2, 0], [0, -1, 4, -2], [0.25, 0, -1, 4]])
SPARSE, RHS = sp.csc_array(DENSE), np.array([1.5, 2, 0, -4])


@pytest.fixture(params=[1 << 22, 96], ids=["whole", "in pieces, by the fast parser"])
def saved(ctx, folder, request, monkeypatch):
    """Save one file, or a dict of them, in a new folder. Return the path of `input` there."""
    monkeypatch.setattr(stored, "PIECE", request.param)
    if request.param == 96:
        monkeypatch.setattr(parsing, "SMALLEST_FAST", 0)
    folders = []

    def save(content):
        folders.append(folder / str(len(folders)))
        if ctx.rank == 0:
            folders[-1].mkdir()
            for ending, data in (content if isinstance(content, dict) else {"": content}).items():
                (folders[-1] / f"input{ending}").write_bytes(data if isinstance(data, bytes) else data.encode())
        return folders[-1] / "input"

    return save


def system(path, ctx, **options):
    A, b = psbd.read_system(path, ctx, "csr", **options)
    return whole(A).toarray().tolist(), b and whole(b).tolist()


def vector(path, ctx, size=4):
    return whole(psbd.read_vector(path, psbd.Descriptor.block(size, ctx))).tolist()


def written(value, between=" "):
    return f"{value.real:.16e}{between}{value.imag:.16e}" if np.iscomplexobj(value) else f"{value:.16e}"


def lines(S, base=1, between=" "):
    S = sp.coo_array(S)
    return "".join(f"{i + base} {j + base} {written(v, between)}\n" for i, j, v in zip(*S.coords, S.data, strict=True))


def amgx_parts(dense, block, has_diagonal):
    """Return the blocks as a BSR matrix, and those of the diagonal if they are kept apart."""
    diagonal = [dense[k : k + block, k : k + block] for k in range(0, len(dense), block)] if has_diagonal else []
    rest = dense - scipy.linalg.block_diag(*diagonal) if has_diagonal else dense
    return sp.bsr_array(rest, blocksize=(block, block)), diagonal


def amgx_text(dense=DENSE, block=1, has_diagonal=False, base=1, has_lengths=True, **vectors):
    S, diagonal = amgx_parts(dense, block, has_diagonal)
    options = ["diagonal"] * has_diagonal + ["sorted"] + ["base0"] * (base == 0) + list(vectors)
    text = f"%%MatrixMarket matrix coordinate {'complex' if np.iscomplexobj(dense) else 'real'} general\n"
    text += f"%%NVAMG {block} {block} {' '.join(options)}\n{len(dense)} {len(dense)} {S.nnz}\n{lines(S, base)}"
    text += "".join(" ".join(map(written, one.ravel())) + " \n" for one in diagonal)
    for values in vectors.values():
        text += f"{values.size}\n" * has_lengths + "".join(f"{written(value)}\n" for value in values)
    return text


def amgx_binary(dense=DENSE, block=1, has_diagonal=False, **vectors):
    S, diagonal = amgx_parts(dense, block, has_diagonal)
    flags = [1, "rhs" in vectors, "solution" in vectors, 16 * np.iscomplexobj(dense), has_diagonal]
    integers = np.array([*flags, block, block, len(dense) // block, S.indices.size, *S.indptr, *S.indices], "<i4")
    return b"%%NVAMGBinary\n" + b"".join(array.tobytes() for array in (integers, S.data, *diagonal, *vectors.values()))


def hypre_text(dense=DENSE, cuts=(0, 3, 3, 4), base=0, column_cuts=None):
    files, column_cuts = {}, column_cuts or cuts
    for rank in range(len(cuts) - 1):
        (start, stop), (left, right) = cuts[rank : rank + 2], column_cuts[rank : rank + 2]
        if dense.ndim == 1:
            body = "\n" + "".join(f"{row + base} {written(dense[row])}\n" for row in range(start, stop))
        else:
            is_own = (start <= np.arange(len(dense))) & (np.arange(len(dense)) < stop)
            body = f" {left + base} {right - 1 + base}\n" + lines(dense * is_own[:, None], base, " , ")
        files[f".{rank:05}"] = f"{start + base} {stop - 1 + base}{body}"
    return files


def hypre_binary(dense=DENSE, cuts=(0, 3, 3, 4), integer=4, scalar=8):
    files, size = {}, len(dense)
    for rank in range(len(cuts) - 1):
        start, stop = cuts[rank : rank + 2]
        header, indices, values = [1, scalar, start, stop, size, stop - start, 1, 0], [], dense[start:stop]
        if dense.ndim == 2:
            S = sp.coo_array(values)
            header = [1, integer, scalar, size, size, np.count_nonzero(dense), S.nnz, *[start, stop - 1] * 2]
            indices, values = [*(S.row + start), *S.col], S.data
        arrays = np.array(header, "<i8"), np.array(indices, f"<i{integer}"), values.astype(f"<f{scalar}")
        files[f".{rank:05}.bin"] = b"".join(array.tobytes() for array in arrays)
    return files


def mat(options=None, **variables):
    return saved_by(scipy.io.savemat, variables, **options or {})


def changed(content, place, word):
    return content[:place] + struct.pack("<I", word) + content[place + 4 :]


def packed(content):
    """Compress the only variable of a .mat file."""
    data = zlib.compress(content[128:])
    return content[:128] + struct.pack("<2I", 15, len(data)) + data


TRIPLETS, AMGX, IJ, MAT = lines(DENSE), amgx_text(rhs=RHS), hypre_text(), mat(A=SPARSE)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    ("scalar", "block", "has_diagonal"), [(float, 1, False), (complex, 1, True), (complex, 3, False), (float, 6, True)]
)
def test_amgx_systems_come_with_their_vectors(ctx, saved, rng, scalar, block, has_diagonal):
    dense = random_matrix(rng, (12, 12), 25, scalar).toarray()
    b, x = (random_values(rng, 12, scalar) for _ in range(2))
    for write in (amgx_text, amgx_binary, lambda *given, **vectors: amgx_text(*given, 0, False, **vectors)):
        path = saved(write(dense, block, has_diagonal, rhs=b, solution=x))
        assert system(path, ctx) == (dense.tolist(), b.tolist())
        assert [vector(f"{path}{name}", ctx, 12) for name in ("", ":solution")] == [b.tolist(), x.tolist()]
        assert system(saved(write(dense, block, has_diagonal, solution=x)), ctx) == (dense.tolist(), None)


def test_an_amgx_file_as_people_type_it(ctx, saved):
    text = "%%MatrixMarket matrix coordinate real symmetric\n%%AMGX diagonal\n%%amgx RHS\n2 2 1\n\n% below\n2 1 -1\n"
    text += "% the diagonal\n4 5 % both\n\n1\t2"
    assert system(saved(text.replace("\n", "\r\n")), ctx) == ([[4, -1], [-1, 5]], [1, 2])


@pytest.mark.parametrize("base", [0, 1, 7])
def test_hypre_files_are_read_whatever_ranks_wrote_them(ctx, saved, rng, base):
    for ranks, scalar in [(1, float), (2, complex), (5, float)]:
        dense, x = random_matrix(rng, (9, 7), 30, scalar).toarray(), random_values(rng, 9, float)
        cuts, column_cuts = ([0, *np.sort(rng.integers(size + 1, size=ranks - 1)), size] for size in dense.shape)
        path = saved(hypre_text(dense, cuts, base, column_cuts))
        for name in (path, f"{path}.{ranks - 1:05}"):
            assert system(name, ctx) == (dense.tolist(), None)
        assert vector(saved(hypre_text(x, cuts, base)), ctx, 9) == x.tolist()


@pytest.mark.parametrize("width", [4, 8])
def test_hypre_binary_files(ctx, saved, width):
    path = saved(hypre_binary(DENSE, (0, 0, 3, 4), width, width))
    assert system(path, ctx)[0] == system(f"{path}.00001.bin", ctx)[0] == DENSE.tolist()
    assert vector(saved(hypre_binary(RHS, (0, 4, 4), scalar=width)), ctx) == RHS.tolist()


def test_older_hypre_ends_a_vectors_range_behind_its_last_row(ctx, saved):
    first, second = "0 1.5\n1 2.0\n2 0.0\n", "3 -4.0\n"
    assert (
        vector(saved({".00000": f"0 3\n{first}", ".00001": "3 3\n", ".00002": f"3 4\n{second}"}), ctx) == RHS.tolist()
    )
    alone = saved({".00000": f"0 4\n{first}{second}"})
    assert vector(alone, ctx) == RHS.tolist()
    with pytest.raises(psbd.InputError, match="ends after 4 values"):
        vector(alone, ctx, 5)


def test_hypre_adds_an_entry_in_another_ranks_row(ctx, saved):
    files = {".00000": "0 0 0 0\n0 0 1\n1 1 2\n", ".00001": "1 1 1 1\n1 1 3\n"}
    assert system(saved(files), ctx)[0] == [[1, 0], [0, 5]]


@pytest.mark.parametrize(
    "content",
    [
        TRIPLETS,
        lines(DENSE, 0),
        "\ufeff% from a run\r\n\r\n" + TRIPLETS.replace(" ", "\t").replace("\n", " \r\n").rstrip(),
        "row,col,value\n" + TRIPLETS.replace(" ", ",") + ",,\n",
        "".join('"' + line.replace(" ", '";"') + '";\n' for line in TRIPLETS.splitlines()),
        "".join("".join(f"{float(word):16.7e}" for word in line.split()) + "\n" for line in TRIPLETS.splitlines()),
        "4 4 0\n" + lines(DENSE / 2) * 2,
        gzip.compress(TRIPLETS.encode()),
        hypre_text(cuts=(0, 4))[".00000"],
        {f"{ending}.gz": gzip.compress(text.encode()) for ending, text in IJ.items()},
        {ending: "\ufeff\n" + text.replace("\n", "\r\n") for ending, text in IJ.items()},
        MAT,
        mat({"format": "4"}, title="a system", A=SPARSE, n=4),
        mat({"do_compression": True}, K=SPARSE, points=np.ones((4, 2)), b=3.0, notes=np.array(["a", 1], object)),
        mat(K=DENSE, x=RHS, cube=np.ones((2, 2, 2))),
    ],
    ids=lambda content: "",
)
def test_a_matrix_as_people_save_it(ctx, saved, content):
    assert system(saved(content), ctx) == (DENSE.tolist(), None)


def test_triplets_mean_what_they_do_to_spconvert(ctx, saved):
    A = psbd.read_matrix(saved("1 1 1 2\n3 4 0 0\n2 1 0 -1\n1 1 1 0\n"), ctx, "csr", index_base=1)
    assert (A.nnz, whole(A).toarray().tolist()) == (2, [[2 + 2j, 0, 0, 0], [-1j, 0, 0, 0], [0] * 4])
    assert system(saved("1 1 4\n2 2 5\n3 3 6\n"), ctx)[0] == np.diag([4, 5, 6]).tolist()
    assert vector(saved("2 1 5\n4 1 0\n"), ctx) == vector(saved("1 0 5\n3 0 0\n"), ctx) == [0, 5, 0, 0]


def test_the_index_base_settles_triplets(ctx, saved):
    path = saved("2 2 5.5\n")
    assert system(path, ctx, index_base=1)[0] == np.diag([0, 5.5]).tolist()
    assert system(path, ctx, index_base=0)[0] == np.diag([0, 0, 5.5]).tolist()
    for content, base, message in [
        (lines(DENSE, 0), 1, "line 1 .*an index is below 1"),
        (TRIPLETS, 2, "must be 0 or 1"),
        (AMGX, 0, "only for plain triplets"),
    ]:
        with pytest.raises(psbd.InputError, match=message):
            system(saved(content), ctx, index_base=base)


def test_a_table_of_points_is_not_taken_for_triplets(ctx, saved):
    with pytest.raises(psbd.InputError, match="a Matrix Market file is"):
        system(saved(TRIPLETS), ctx, partition="rcb", coordinates=saved("1 1 1\n2 1 2\n3 2 3\n4 2 4\n"))


@pytest.mark.parametrize("options", [{}, {"do_compression": True}, {"format": "4"}])
def test_matlab_variables_are_found_or_named(ctx, saved, options):
    path = saved(mat(options, K=SPARSE, M=SPARSE * 1j, b=RHS, x=RHS[:, None] + 1, xy=DENSE[:, :2]))
    assert system(f"{path}:K", ctx, partition="rcb", coordinates=f"{path}:xy") == (DENSE.tolist(), RHS.tolist())
    assert system(f"{path}:M", ctx)[0] == (1j * DENSE).tolist()
    assert [vector(f"{path}{name}", ctx) for name in ("", ":x")] == [RHS.tolist(), (RHS + 1).tolist()]
    with pytest.raises(psbd.InputError, match=r"ambiguous.*K \(4 x 4\), M \(4 x 4\).*as in .*input:K"):
        system(path, ctx)
    with pytest.raises(psbd.InputError, match=r"no numeric matrix or vector 'A', but has K \(4 x 4\)"):
        system(f"{path}:A", ctx)


def test_suitesparses_struct_gives_its_matrix_and_first_right_hand_side(ctx, saved):
    problem = {"title": "small", "Zeros": SPARSE * 2, "A": SPARSE, "b": np.c_[RHS, RHS + 1], "aux": {"M": SPARSE * 3}}
    path = saved(mat({"do_compression": True}, Problem=problem))
    assert system(path, ctx) == (DENSE.tolist(), RHS.tolist())
    assert system(f"{path}:Problem.aux.M", ctx) == ((3 * DENSE).tolist(), None)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("name", ["testsparse", "testsparsecomplex", "testmatrix"])
@pytest.mark.parametrize("version", ["4.2c_SOL2", "6.1_SOL2", "6.5.1_GLNX86", "7.4_GLNX86"])
def test_files_that_matlab_wrote(ctx, name, version):
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / f"{name}_{version}.mat"
    if not path.exists():
        pytest.skip("this SciPy comes without its test data")
    corner = 1 + 1j if "complex" in name else 1
    assert system(path, ctx)[0] == [[corner, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]]


REFUSED = [
    ("2 2 1.5\n3 3 1.5\n", "no index below 2.*index_base"),
    ("1 1 1.5\n0 2 1.5\n", "a row 0 but no column 0.*index_base"),
    (lines(DENSE, 0) + "4 4 0\n", "an entry or for the size.*index_base"),
    ("4 4 11\n" + TRIPLETS, "line 1: '4 4 11' may be the sizes or an entry"),
    ("4 4 20\n" + TRIPLETS, "may be the sizes or an entry"),
    ("4 1 1\n1 4 1\n1 1 4\n", "may be a dense matrix"),
    ("1 1 1\n2 2.5 1\n", "line 2 .*column index must be a whole number"),
    ("1 1 1\n1e19 2 1\n", "line 2 .*row index must be a whole number"),
    ("1 1 1\n2 -2 1\n", "line 2 .*an index is below 0"),
    (f"1 1 1\n{10**14} {10**14} 0\n", "too large"),
    ("1;1;1,5\n", "line 1 .*decimal point"),
    ("1 1 1,5\n", "line 1 .*decimal point"),
    ('1,1,"1,5"\n', "line 1 .*expected the numbers"),
    (TRIPLETS + "4 4\n", "line 12 .*expected the numbers 'row column value'"),
    (TRIPLETS + "4 4 1e999\n", "line 12 .*infinity"),
    (TRIPLETS[:-9], "seems cut short"),
    (",row,col,value\n0,1,1,4.0\n", "line 2: there are 4 cells for the columns row, col, value"),
    ("row,col,value\n1,1,\n", "line 2: there are 2 cells"),
    ("col,row,value\n1,1,1\n", "line 1: .*'row column value'"),
    ("# Created by Octave 9\n# name: A\n1 1 1\n", "Octave's own text format: save it with -v7"),
    (AMGX.replace("\n1 1 ", "\n0 1 "), "line 4 .*row index is out of range.*base0"),
    (AMGX.replace("4 4 11", "4 4 12"), "line 15 .*expected the numbers 'row column value'"),
    (AMGX.replace(" rhs", ""), "line 15 .*promises 11 entries, and then nothing"),
    (AMGX + "1 2\n", r"line 20 \('1 2'\): the header promises 11 entries, and then rhs"),
    (AMGX.replace("\n4\n", "\n5\n"), "length is given as 5"),
    (AMGX.replace("\n1.5", "\n1,5"), "line 16 .*expected the numbers of rhs"),
    (AMGX[: AMGX.rindex("-4")], "seems cut short"),
    (AMGX[: AMGX.rindex("\n0.0") + 1], "3 numbers behind its entries, but needs 4"),
    (AMGX[: AMGX.index("\n3 2") + 1], "ends after 5 entries"),
    (AMGX.replace("general", "general symmetric"), "line 1: .*both 'general' and 'symmetric'"),
    (AMGX.replace("NVAMG 1 1", "NVAMG 3 3"), "cannot have blocks of 3 x 3"),
    (amgx_text(block=2).replace("general", "symmetric"), "symmetric matrix of blocks is ambiguous"),
    (AMGX.replace("4 4 11", f"4 4 {10**15}"), "too large"),
    (amgx_binary(rhs=RHS)[:-1], "ends before"),
    (amgx_binary() + b"\0", "more data"),
    (changed(amgx_binary(), 54, 9), "byte 58: the row offsets decrease"),
    (changed(amgx_binary(), 70, 4), "byte 70: the column index is out of range"),
    (changed(amgx_binary(), 42, 10**6), "ends before"),
    ({".00000": IJ[".00000"]}, "00000, line 9 .*column index is out of range.*last rank's file missing"),
    ({".00000": IJ[".00000"], ".00002": IJ[".00002"]}, "rank 00001 is missing"),
    ({**IJ, ".00003": IJ[".00002"]}, "00003 begins at row 3.*left from a run on more ranks"),
    ({**IJ, ".00001": ""}, "00001 must begin with its first and last indices"),
    ({**IJ, ".00002": IJ[".00002"] + "3 2 1.0\n"}, r"00002 has the entry \(3, 2\) twice"),
    ({**IJ, **hypre_binary()}, "may stand for"),
    (IJ[".00002"], "begins at row 3, as a later rank's file does"),
    ({".00000": f"0 {10**15} 0 {10**15}\n0 0 1\n"}, "too large"),
    ({".00000": "0 2\n0 1.5\n1 2.5\n"}, "ends after 2 values"),
    ({".00000": "0 1\n0 1.5\n0 2.5\n"}, "lacks row 1"),
    ({".00000.bin": hypre_binary()[".00000.bin"]}, r"a part of \(4, 4\)"),
    ({ending: data[:-1] for ending, data in hypre_binary(cuts=(0, 4)).items()}, "ends before"),
    (mat(title="none"), "has no numeric matrix"),
    (mat(A=SPARSE, b=RHS, rhs=RHS), "the right-hand side meant may be b"),
    (mat(A=SPARSE, b=RHS[:3]), "b is 1 x 3, but a vector of 4"),
    (mat(A=np.where(DENSE == 4.5, np.nan, DENSE)), r"A\(2, 2\): NaN"),
    (MAT[:-8], "cut short"),
    (changed(mat({"format": "4"}, abc=np.ones((3, 1))), 4, 2**32 - 3), "cut short"),  # a height that leads back
    (changed(MAT, 176, 99), "lacks some of its numbers"),  # a type of numbers that would crash SciPy
    (packed(changed(MAT, 180, 2**32 - 8)), "lacks some of its numbers"),  # a length that it would allocate
    (packed(changed(MAT, 132, 2**20)), "has not the length that it claims"),
    (changed(MAT, 184, 4), "not a valid .mat file"),  # a row index
]


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_faulty_and_ambiguous_files_are_refused_with_the_cause(ctx, saved, content, message):
    with pytest.raises(psbd.InputError, match=f"input.*{message}"):
        system(saved(content), ctx)


@pytest.mark.serial
def test_random_damage_raises_nothing_but_input_errors(ctx, saved, rng):
    texts = [TRIPLETS, amgx_text(DENSE, 2, True, rhs=RHS), *hypre_text(cuts=(0, 4)).values()]
    samples = [amgx_binary(rhs=RHS), *hypre_binary(cuts=(0, 4)).values(), MAT, mat({"format": "4"}, A=SPARSE)]
    samples += [mat(Problem={"A": SPARSE, "b": RHS}), *map(str.encode, texts)]
    refusals = 0
    for sample in samples * 25:
        content = bytearray(sample)
        content[rng.integers(len(content))] = rng.choice(list(b"\0\1\x0e\xff\n -.9E,"))
        try:
            assert np.isfinite(whole(psbd.read_system(saved(bytes(content)), ctx, "csr")[0]).data).all()
        except psbd.InputError:
            refusals += 1
    assert refusals > 8 * len(samples)


def test_only_some_files_have_variables(ctx, saved):
    for content, message in [(AMGX, "no vector 'solution', but: rhs"), (TRIPLETS, "only MATLAB's and AmgX's")]:
        with pytest.raises(psbd.InputError, match=message):
            vector(f"{saved(content)}:solution", ctx)
    assert vector(f"{saved({'': AMGX, ':rhs': '1 1 7'})}:rhs", ctx, 1) == [7]  # a file of that name goes first


@pytest.mark.serial
def test_the_commands_take_these_files_and_never_write_over_them(saved, folder, capsys):
    matrix, variables, output = saved(IJ), saved(mat(f=RHS, g=RHS + 1)), str(folder / "out.npy")
    solve = ["solve", str(matrix), "--device", "cpu", "--rhs", f"{variables}:g"]
    assert cli.main([*solve, "--output", output]) == 0
    assert np.allclose(np.load(output), np.linalg.solve(DENSE, RHS + 1))
    for taken in (f"{matrix}.00001", str(variables)):
        assert cli.main([*solve, "--output", taken]) == 2
        assert "would overwrite" in capsys.readouterr().err
    assert cli.main(["convert", f"{variables}:f", output]) == 0
    assert np.array_equal(np.load(output), RHS)
    capsys.readouterr()
    assert cli.main(["convert", str(saved("2 3 1.5\n")), str(folder / "A.npz"), "--index-base", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == 4

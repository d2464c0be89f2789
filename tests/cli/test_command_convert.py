"""`psbd convert`, read back by SciPy and NumPy."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from tests.cli.support import petsc_system
from tests.support import environment, random_matrix, random_values


@pytest.fixture
def convert(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return partial(command, name="convert")


@pytest.mark.parametrize("kind", [float, complex])
def test_a_matrix_and_a_vector_pass_through_every_format_exactly(ctx, convert, rng, kind):
    S, v = random_matrix(rng, (7, 11), 30, kind), random_values(rng, 9, kind)
    if ctx.rank == 0:
        sp.save_npz("A.npz", S)
        np.savetxt("v.txt", v)
    for names in (["A.npz", "A.petsc", "A.mtx.gz", "B.npz"], ["v.txt", "v.petsc", "v.mtx", "v.npy"]):
        for step in range(3):
            assert convert(*names[step : step + 2])[0] == 0
    for back in (scipy.io.mmread("A.mtx.gz"), sp.load_npz("B.npz")):
        assert np.array_equal(back.toarray(), S.toarray())
    assert np.array_equal(scipy.io.mmread("v.mtx"), v[:, None])
    assert np.array_equal(np.load("v.npy"), v)


def test_a_right_hand_side_is_written_on_request_and_else_mentioned(ctx, convert, folder):
    if ctx.rank == 0:
        (folder / "system.petsc").write_bytes(petsc_system([2.0, 4], [6.0, 20]))
    assert "not written: add --rhs-output" in convert("system.petsc", "A.npz")[1]
    report = json.loads(convert("system.petsc", "A.npz", "--rhs-output", "b.npy", "--dtype", "float32", "--json")[1])
    assert report.items() >= {"kind": "matrix", "rows": 2, "nonzeros": 2, "has_rhs": True}.items()
    assert (np.load("b.npy").tolist(), sp.load_npz("A.npz").dtype) == ([6, 20], np.float32)
    assert convert("poisson3d:2", "P.npz")[0] == 0
    assert sp.load_npz("P.npz").sum() == 8 * (6 - 3)


def test_the_input_is_read_once_so_it_may_be_a_pipe(ctx, convert):
    reader, writer = os.pipe()
    os.write(writer, b"1 1 4.5\n2 1 -1\n2 2 3\n")
    os.close(writer)
    assert convert(f"/dev/fd/{reader}", "A.npz")[0] == 0
    os.close(reader)
    assert sp.load_npz("A.npz").toarray().tolist() == [[4.5, 0], [-1, 3]]


def test_the_index_base_holds_for_a_vector_too(ctx, convert, folder):
    if ctx.rank == 0:
        (folder / "v.txt").write_text("2 0 4.5\n")
    assert convert("v.txt", "v.npy", "--index-base", "0")[0] == 0
    assert np.load("v.npy").tolist() == [0, 0, 4.5]


def test_a_sparse_column_stays_a_matrix_in_npz_even_without_entries(ctx, convert):
    if ctx.rank == 0:
        scipy.io.mmwrite("A.mtx", sp.coo_array((3, 1)))
    assert convert("A.mtx", "A.npz")[0] == 0
    assert sp.load_npz("A.npz").shape == (3, 1)


def test_a_named_variable_comes_with_its_right_hand_side(ctx, convert):
    if ctx.rank == 0:
        scipy.io.savemat("model.mat", {"K": sp.eye_array(3), "M": sp.eye_array(3), "b": [1.0, 2, 3]})
    assert convert("model.mat:K", "K.npz", "--rhs-output", "b.npy")[0] == 0
    assert np.load("b.npy").tolist() == [1, 2, 3]


@pytest.mark.parametrize("content", ["", "\n \n", "% only a comment\n"])
def test_an_empty_file_is_refused_and_the_output_kept(ctx, convert, folder, content):
    if ctx.rank == 0:
        (folder / "in.mtx").write_text(content)
        (folder / "out.mtx").write_text("earlier")
    status, _, error = convert("in.mtx", "out.mtx")
    assert (status, (folder / "out.mtx").read_text()) == (2, "earlier")
    assert "in.mtx is empty" in error


@pytest.mark.serial
@pytest.mark.parametrize("output", ["/dev/stdout", "job.log"])
def test_a_log_that_the_output_is_appended_to_is_not_replaced(folder, output):
    log = folder / "job.log"
    log.write_text("earlier results\n")
    with log.open("a") as stream:
        command = [sys.executable, "-m", "psbd", "convert", "poisson3d:2", output]
        run = subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, cwd=folder, env=environment(), check=False)
    assert (run.returncode, log.read_text()) == (2, "earlier results\n")
    assert b"output is redirected to that file" in run.stderr


def test_bad_input_is_refused_and_nothing_is_lost(ctx, convert, folder):
    if ctx.rank == 0:
        scipy.io.mmwrite("A.mtx", sp.eye_array(3))
        np.save("v.npy", np.ones(3))
        (folder / "link.mtx").symlink_to("A.mtx")
        (folder / "cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n")
    ctx.comm.sum(0)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for arguments, message in [
        (["A.mtx", "./A.mtx"], "would overwrite the input"),
        (["A.mtx", "link.mtx"], "would overwrite the input"),
        (["A.mtx", "B.mtx", "--rhs-output", "B.mtx"], "would overwrite the file of OUT"),
        (["A.mtx", "B.mtx", "--rhs-output", "b.mtx"], "holds no right-hand side"),
        (["A.mtx", "B.npy"], "not for a matrix"),
        (["v.npy", "B.npz"], "not for a vector"),
        (["absent.mtx", "A.mtx"], "No such file"),
        (["cut.mtx", "A.mtx"], "cut.mtx"),
    ]:
        status, out, err = convert(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

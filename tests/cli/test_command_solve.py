"""`psbd solve`."""

import json
import sys

import numpy as np
import pytest
import scipy.io

from psbd.utils.version import __version__
from tests.cli.support import petsc_system, svg_texts
from tests.solids import elastic
from tests.support import launch


def test_a_file_is_solved_and_x_is_written(ctx, command, files, folder):
    dense, b, matrix, rhs = files
    status, out, _ = command(matrix, "--rhs", rhs, "--output", folder / "x.mtx", "--rtol", "1e-11", "--json")
    report = json.loads(out)
    assert status == 0
    assert report.items() >= {"converged": True, "reason": "converged", "method": "cg", "rhs": str(rhs)}.items()
    assert report.items() >= {"preconditioner": "jacobi", "device": ctx.device, "ranks": ctx.size}.items()
    assert report.keys() >= {"iterations", "relative_residual", "setup_seconds", "solve_seconds", "format"}
    np.testing.assert_allclose(scipy.io.mmread(folder / "x.mtx").ravel(), np.linalg.solve(dense, b), atol=1e-9)


@pytest.mark.two_ranks_suffice
def test_a_multigrid_solve_reports_its_levels(command):
    arguments = "elasticity3d:6", "--preconditioner", "amg", "--format", "csr"
    hierarchy = json.loads(command(*arguments, "--json")[1])["hierarchy"]
    assert (hierarchy["levels"][0]["rows"], hierarchy["levels"][-1]["solver"]) == (648, "direct")
    assert f"operator complexity {hierarchy['operator_complexity']:.2f}" in command(*arguments)[1]


def test_the_report_says_which_b_and_which_device(ctx, command, files):
    for matrix, rhs in [(files[2], "all ones"), ("pde3d:5", "the problem's own")]:
        status, out, err = command(matrix, "--format", "hll", "--dtype", "float32")
        assert (status, err) == (0, "")
        for text in (str(matrix), rhs, f"{ctx.device} ({ctx.device_name})", "float32, format hll", "converged"):
            assert out.count(text) == 1


def test_the_report_lists_what_auto_tried(ctx, command, folder):
    if ctx.rank == 0:
        scipy.io.mmwrite(folder / "A.mtx", np.diag([1.0, 2, 3, 4]) - 0.9)
    attempts = json.loads(command(folder / "A.mtx", "--json")[1])["attempts"]
    assert [(a["method"], a["reason"]) for a in attempts] == [("cg", "indefinite"), ("minres", "converged")]
    assert command(folder / "A.mtx")[1].count("tried    CG() with Jacobi(): indefinite") == 1


@pytest.mark.two_ranks_suffice
def test_the_stopping_rule_can_be_chosen(command):
    usual, backward, absolute = (
        json.loads(command("poisson3d:6", "--json", *options)[1])
        for options in ([], ["--criterion", "backward", "--rtol", "1e-2"], ["--atol", "1"])
    )
    assert backward["error"] <= 1e-2 < backward["relative_residual"]
    assert 0 < absolute["iterations"] < usual["iterations"]


def test_no_convergence_exits_1_and_keeps_an_earlier_x(ctx, command, files):
    *_, matrix, earlier = files
    status, out, _ = command(matrix, "--maxiter", "2", "--output", earlier)
    assert status == 1
    assert "not converged" in out
    assert "not written" in out
    assert np.array_equal(scipy.io.mmread(earlier).ravel(), files[1])


def test_bad_input_is_printed_once_and_exits_2(command, files, folder):
    *_, matrix, rhs = files
    for arguments, message in [
        ([folder / "absent.mtx"], "No such file"),
        (["poison3d:4"], "unknown problem"),
        (["poisson3d:4", "--rhs", rhs], "vector of 64 entries"),
        ([rhs], "needs a square matrix"),
        ([matrix, "--method", "bicgstap"], "unknown method"),
        ([matrix, "--format", "coo"], "unknown format"),
        ([matrix, "--dtype", "half"], "unknown dtype"),
        ([matrix, "--rtol", "tight"], "invalid float value"),
        ([matrix, "--output", folder], "not a writable regular file"),
        ([matrix, "--rhs", rhs, "--output", rhs], "would overwrite the input"),
        ([matrix, "--method", "gmres:restrat=5"], "gmres has the options restart=30"),
        ([matrix, "--plot", folder / "a.txt"], "must end in one of .png"),
        ([matrix, "--plot", folder / "absent" / "a.png"], "cannot write"),
        ([matrix, "--plot", folder / "a.png", "--output", folder / "a.png"], "would overwrite the file of --output"),
        ([], "required: MATRIX"),
    ]:
        status, out, err = command(*arguments)
        assert (status, out) == (2, "")
        assert err.startswith("psbd: error: ")
        assert err.count("\n") == 1
        assert message in err


@pytest.mark.two_ranks_suffice
def test_options_reach_the_solve(command):
    usual = "poisson3d:6", "--preconditioner", "jacobi", "--method"
    full, restarted = (json.loads(command(*usual, method, "--json")[1]) for method in ("gmres", "gmres:restart=2"))
    assert restarted["iterations"] > 2 * full["iterations"]
    assert "options  GMRES(restart=2) with Jacobi()\n" in command(*usual, "gmres:restart=2")[1]


def test_the_right_hand_side_of_a_file_is_used_unless_another_is_given(ctx, command, folder):
    if ctx.rank == 0:
        (folder / "system.petsc").write_bytes(petsc_system([2.0, 4, 8], [6.0, 20, 56]))
        np.savetxt(folder / "b.txt", [2, 4, 8])
    for arguments, rhs, x in [([], "the file's own", [3, 5, 7]), (["--rhs", folder / "b.txt"], "b.txt", [1, 1, 1])]:
        out = command(folder / "system.petsc", *arguments, "--output", folder / "x.npy", "--json")[1]
        assert json.loads(out)["rhs"].endswith(rhs)
        np.testing.assert_allclose(np.load(folder / "x.npy"), x)
        ctx.comm.sum(0)  # all have read it


def test_progress_on_request_is_plain_and_leaves_the_json_alone(command, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")  # the tests may run on a terminal
    status, out, err = command("poisson3d:6", "--progress", "--json")
    assert (status, json.loads(out)["converged"]) == (0, True)
    assert err.startswith("loading\nsetting up\niteration ")
    assert err.replace("\n", "").isprintable()


@pytest.mark.two_ranks_suffice
def test_the_plot_shows_each_attempt_and_keeps_a_name_as_text(ctx, command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    name = r"$\bad{$ <a>_&.mtx"
    if ctx.rank == 0:
        scipy.io.mmwrite(name, np.diag([1.0, 2, 3, 4]) - 0.9)
    assert command(name, "--plot", "a.svg")[0] == 0
    assert svg_texts("a.svg") >= {name, "cg with jacobi: indefinite", "minres with jacobi: converged", "rtol 1e-08"}
    assert command(name, "--plot", "b.PNG", "--maxiter", "0")[0] == 1
    assert (folder / "b.PNG").read_bytes().startswith(b"\x89PNG")
    assert {path.name for path in folder.iterdir()} == {name, "a.svg", "b.PNG"}


def test_a_plot_without_matplotlib_is_refused_before_the_matrix_is_read(command, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    status, _, err = command(folder / "absent.mtx", "--plot", folder / "a.png")
    assert (status, err.count("pip install matplotlib")) == (2, 1)


@pytest.mark.serial
def test_three_rows_on_four_ranks_from_the_launcher(device, tmp_path):
    scipy.io.mmwrite(tmp_path / "A.mtx", np.eye(3) + np.ones((3, 3)))
    run = launch("-m", "psbd", "solve", "A.mtx", "--device", device, "--output", "x.mtx", ranks=4, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("4 ranks") == 1
    np.testing.assert_allclose(scipy.io.mmread(tmp_path / "x.mtx"), 0.25)


@pytest.mark.serial
def test_a_first_run_on_a_terminal_prints_json_alone(tmp_path):
    on_a_terminal = "import pty, sys; pty.spawn([sys.executable, *sys.argv[1:]])"
    arguments = "-m", "psbd", "solve", "poisson3d:2", "--device", "cpu", "--json"
    run = launch("-c", on_a_terminal, *arguments, PSBD_CACHE_DIR=str(tmp_path))
    assert json.loads(run.stdout)["converged"]


@pytest.mark.serial
def test_the_version_is_printed_once():
    run = launch("-m", "psbd", "--version", ranks=2)
    assert (run.returncode, run.stdout.splitlines()) == (0, [f"psbd {__version__}"]), run.stderr


@pytest.mark.serial
def test_the_report_names_the_transport_and_profiles_the_phases():
    arguments = "-m", "psbd", "solve", "poisson3d:6", "--device", "cpu", "--partition", "metis", "--profile"
    report = json.loads(launch(*arguments, "--json", ranks=2).stdout)
    assert (report["transport"], report["partition"], report["converged"]) == ("staged", "metis", True)
    assert report["profile"]["halo wait"]["messages"] >= 2 * report["iterations"]
    lines = launch(*arguments, ranks=2).stdout.splitlines()
    assert "halo     partition metis, transport staged" in lines
    assert lines[-7].split() == ["phase", "max", "seconds", "max/min", "messages", "bytes", "sent"]
    assert lines[-3].split()[-2:] == [f"{report['profile']['halo wait'][key]:,}" for key in ("messages", "bytes")]
    refused = launch(*arguments, "--transport", "nccl", ranks=2)
    assert (refused.returncode, refused.stderr.count("transport 'nccl' is unavailable")) == (2, 1)
    assert "Traceback" not in refused.stderr


@pytest.mark.two_ranks_suffice
def test_a_block_size_and_coordinates_go_to_multigrid(ctx, command, folder):
    body = elastic(24, 12).clamped()
    if ctx.rank == 0:
        scipy.io.mmwrite(folder / "A.mtx", body.S)
        scipy.io.mmwrite(folder / "B.mtx", body.by_component().S)
        np.save(folder / "x.npy", body.points[::2])

    def iterations(name, *options):
        status, out, _ = command(folder / name, *options, "--json", "--format", "csr")
        assert (status, json.loads(out)["preconditioner"]) == (0, "amg")
        return json.loads(out)["iterations"]

    points = "--coordinates", folder / "x.npy"
    divided = iterations("A.mtx", *points, "--partition", "rcb", "--preconditioner", "amg")
    with_points = max(divided, iterations("A.mtx", *points), iterations("B.mtx", *points))
    assert with_points < iterations("A.mtx", "--block-size", 2) < iterations("A.mtx", "--block-size", 1)
    status, _, error = command(folder / "A.mtx", *points, "--preconditioner", "ilu")
    assert (status, "is for amg or --partition rcb" in error) == (2, True)

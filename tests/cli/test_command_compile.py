"""`psbd compile`, and how many kernels a first solve needs."""

import json

import pytest

from psbd import cli
from tests.support import launch

pytestmark = pytest.mark.serial

# Of a first solve with multigrid. On a GPU some of them are only compiled ahead, in case they are needed.
MOST_KERNELS = {"cpu": 72, "cuda": 115}


@pytest.fixture
def command(device, tmp_path):
    def run(*arguments, ranks=None):
        folders = {"PSBD_CACHE_DIR": str(tmp_path), "CUPY_CACHE_DIR": str(tmp_path)}
        done = launch("-m", "psbd", *arguments, "--device", device, "--json", ranks=ranks, **folders)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run


def names(folder):
    return {path.name for path in folder.iterdir()}


def own(folder):
    return {name for name in names(folder) if name.startswith("psbd_")}


def test_a_first_solve_compiles_few_kernels(command, device, tmp_path):
    assert command("solve", "poisson3d:40")["preconditioner"] == "amg"
    assert 0 < len(own(tmp_path)) <= MOST_KERNELS[device]
    assert names(tmp_path) == own(tmp_path), "CuPy's kernels compile in turn, in up to two seconds each"


def test_after_it_a_job_on_several_ranks_compiles_nothing(command, tmp_path):
    choices = "--method", "cg", "--preconditioner", "jacobi", "--dtype", "float32"
    report, compiled = command("compile", *choices, "--jobs", "2"), names(tmp_path)
    assert (report["folders"], report["compiled"], report["kernels"]) == ([str(tmp_path)], len(compiled), len(compiled))
    assert command("solve", "poisson27:24", *choices, ranks=3)["converged"]
    assert own(tmp_path) <= compiled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dtype", "float64", "int8"], "int8"),
        (["--preconditioner", "all", "ilu:fil=1"], "unknown option 'fil'"),
        (["--jobs", "0"], "--jobs"),
        (["--device", "cpu"], "set PSBD_CACHE_DIR to a folder"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(arguments, message, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PSBD_CACHE_DIR", str(tmp_path / "file" / "kernels"))
    assert cli.main(["compile", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_without_a_gpu_it_says_what_to_do():
    done = launch("-m", "psbd", "compile", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "of the same compute capability, and copy the folder" in done.stderr

"""The scaling scripts."""

import json
import shlex
import sys

import pytest

from tests.support import ROOT, launch

pytestmark = pytest.mark.serial

SCALING = ROOT / "scripts" / "scaling.py"


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")


def test_weak_scaling_writes_its_figures_and_says_what_is_shared(tmp_path, device):
    # A launcher in the manner of srun, which holds all ranks to one core.
    launcher = tmp_path / "my launcher.py"
    launcher.write_text(
        "import os, shutil, sys\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "path = os.pathsep.join([os.path.dirname(sys.executable), os.environ['PATH']])\n"
        "options = ['-n', sys.argv[1].removeprefix('--ntasks='), '-bind-to', 'none']\n"
        "os.execv(shutil.which('mpiexec', path=path), ['mpiexec', *options, *sys.argv[2:]])\n"
    )
    command = shlex.join([sys.executable, str(launcher), "--ntasks={ranks}"])
    options = "--ranks", 2, 1, "--launcher", command, "--device", device, "--repeats", 1, "--rtol", 1e-2
    run = launch(SCALING, "weak", "poisson3d:4", *options, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    one, two = json.loads((tmp_path / "weak.json").read_text())["runs"]
    assert [(job["ranks"], job["rows"], job["converged"]) for job in (one, two)] == [(1, 64, True), (2, 125, True)]
    assert (one["shared_core"], one["shared_gpu"], two["shared_core"]) == (False, False, True)
    assert "ranks share a core" in run.stdout
    assert two["profile"]["halo wait"]["bytes"] > one["profile"]["halo wait"]["bytes"] == 0
    assert (one["preconditioner"], one["levels"][0], two["profile"]["set-up"]["messages"] > 0) == ("amg", 64, True)
    assert (tmp_path / "weak.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("mode", "jobs", "expected"),
    [
        # Twice the ranks in half the time is perfect. Four times the ranks would have to take 4 s in all, and take 10.
        ("strong", {2: (1000, 8, 8, 10), 4: (1000, 4, 4, 10), 8: (1000, 6, 4, 20)}, [(1, 1), (1, 1), (0.4, 1)]),
        # With the same rows on each rank, an unchanged time is perfect.
        ("weak", {1: (1000, 1, 3, 10), 8: (8000, 5, 3, 10), 27: (27000, 4, 12, 20)}, [(1, 1), (0.5, 1), (0.25, 0.5)]),
    ],
)
@pytest.mark.usefixtures("scripts")
def test_the_efficiency_of_jobs_with_known_times(tmp_path, mode, jobs, expected):
    """`jobs` has the rows, the seconds of set-up and solve, and the iterations, which a launcher reports at once."""
    from scaling_run import REPORT

    for ranks, (rows, setup, seconds, iterations) in jobs.items():
        report = {
            **dict.fromkeys(["problem", "transport", "method", "device_name"], "any"),
            **{"solve_seconds": seconds, "setup_seconds": setup, "assembly_seconds": 100},
            **{"ranks": ranks, "rows": rows, "iterations": iterations, "iteration_seconds": seconds / iterations},
            **{"converged": True, "shared_gpu": False, "shared_core": False},
        }
        (tmp_path / f"report{ranks}").write_text(REPORT + json.dumps(report))
    launcher = "sh -c 'cat report{ranks}'"
    run = launch(SCALING, mode, "poisson3d:10", "--ranks", *jobs, "--launcher", launcher, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    runs = json.loads((tmp_path / f"{mode}.json").read_text())["runs"]
    for job, efficiencies in zip(runs, expected, strict=True):
        assert (job["efficiency"], job["iteration_efficiency"]) == pytest.approx(efficiencies)


def test_strong_scaling_takes_a_file(tmp_path):
    (tmp_path / "a $b.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 2\n2 2 3\n")
    run = launch(SCALING, "strong", "a $b.mtx", "--ranks", 1, "--output", "v1.2", "--device", "cpu", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    (job,) = json.loads((tmp_path / "v1.2.json").read_text())["runs"]
    assert (job["nonzeros"], job["converged"], job["efficiency"]) == (2, True, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["weak", "a.mtx"], "needs a built-in problem"),
        (["weak", "poisson3d:4", "--launcher", "no-such-launcher"], "no-such-launcher was not found"),
        (["weak", "poisson3d:4", "--output", "missing/study"], "cannot write missing/study.json"),
        (["weak", "poisson3d:4", "--methd", "cg"], "unrecognized arguments"),
        (["strong", "missing.mtx", "--device", "cpu"], "missing.mtx"),
    ],
)
def test_a_study_that_cannot_run_says_why(tmp_path, arguments, message):
    run = launch(SCALING, *arguments, "--ranks", 1, cwd=tmp_path)
    assert run.returncode != 0
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("scripts")
def test_sharing_is_judged_node_by_node():
    from scaling_run import is_crowded

    def crowded(*places):
        return is_crowded([(node, frozenset(cores)) for node, cores in places])

    assert not crowded((0, "a"), (1, "a"), (0, "b"))
    assert not crowded((0, "ab"), (0, "ab"))
    assert crowded((0, "ab"), (0, "ab"), (0, "a"))
    assert crowded((0, "a"), (0, "a"), (0, "bcd"))


@pytest.mark.usefixtures("scripts")
def test_the_projection_counts_the_faces_that_leave_a_node():
    from project_scaling import faces

    assert faces(8, gpus_per_node=8) == {(3, 0)}
    assert faces(8, gpus_per_node=4) == {(2, 1)}
    assert max(faces(1024, gpus_per_node=8)) == (2, 4)


def test_the_projection_of_a_study_that_can_be_worked_out_on_paper(tmp_path):
    """On 8 ranks, in two nodes, there is a fourth level, and 11.5 iterations.

    Set-up: 90 ms, 30 for the level, 4/3 of 57 ms and 100 reductions of 30 us, and 40 MB at 40 GB/s: 201 ms.
    Iteration: 3 ms, 1 for the level, and 4/3 of 1.2 ms, 12 exchanges of 20 us and 2 reductions: 6 ms.
    """
    alike = {"rows": 32**3, "levels": [32**3, 16**3, 8**3], "iterations": 10, "device": "cuda", "shared_gpu": True}
    profile = {"set-up": {"bytes": 8e7}, "halo wait": {"messages": 240, "bytes": 0}, "reductions": {"messages": 40}}
    one = {"ranks": 1, "setup_seconds": 0.09, "solve_seconds": 0.03}
    two = {"ranks": 2, "setup_seconds": 0.147, "solve_seconds": 0.042, "setup_communications": 100, "profile": profile}
    for name, runs in (("both", [one, two]), ("one", [one])):
        (tmp_path / name).write_text(json.dumps({"runs": [{**alike, **run} for run in runs]}))
    script, options = (
        ROOT / "scripts" / "project_scaling.py",
        ("--ranks", 1, 8, "--gpus-per-node", 4, "--iterations-per-doubling", 0.5),
    )
    table = launch(script, "both", *options, cwd=tmp_path).stdout.splitlines()
    assert table[2:] == ["| 1 | 0 | 90 + 30 | 100% |", "| 8 | 1 | 201 + 69 | 44% |"]
    assert "on 1 and 2 ranks" in launch(script, "one", cwd=tmp_path).stderr

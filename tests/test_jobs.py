"""Whole jobs: how they start, fail and share their cache."""

import json
import shutil

import pytest

from tests.support import ROOT, launch

pytestmark = pytest.mark.serial

SOLVE = ["-m", "psbd", "solve", "poisson3d:4", "--json"]
WITHOUT_MPI = "import sys; sys.modules['mpi4py.MPI'] = None; from psbd.cli import main; sys.exit(main(sys.argv[3:]))"


def test_importing_starts_neither_mpi_nor_cuda():
    run = launch("-c", "import sys, psbd; print(sorted({'mpi4py.MPI', 'cupy', 'numba'} & set(sys.modules)))")
    assert run.stdout == "[]\n"


@pytest.mark.parametrize("before", ["", "from mpi4py import MPI", "psbd.Context(device='cpu')"])
def test_an_uncaught_exception_on_one_rank_ends_the_job(before):
    script = f"""
import psbd
{before}
if psbd.comm.Launch.current().rank == 1:
    raise KeyError("on one rank")
psbd.Descriptor.block(4, psbd.Context(device="cpu"))
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="60")
    assert run.returncode == 1
    assert "KeyError: 'on one rank'" in run.stderr


def test_an_uncaught_exception_ends_the_job_even_if_nccl_blocks_the_shutdown():
    script = """
import atexit, sys, time, psbd
ctx = psbd.Context(device="cpu")
psbd.comm.startup._SECONDS_TO_EXIT, sys.modules["cupy.cuda.nccl"] = 1, sys
if ctx.rank == 1:
    atexit.register(time.sleep, 400)
    raise KeyError("on one rank")
psbd.Descriptor.block(4, ctx)
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="400")
    assert run.returncode != 0
    assert "KeyError: 'on one rank'" in run.stderr


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_is_killed_in_mid_solve_ends_the_job(device, victim):
    script = f"""
import signal, psbd
ctx = psbd.Context(device="{device}")
A, b = psbd.gallery.problem("poisson3d:8", ctx)
solver = psbd.Solver(A, "cg")
solver.solve(b)
if ctx.rank == {victim}:
    print("solving", flush=True)
    signal.setitimer(signal.ITIMER_REAL, 0.2)  # with no handler, its signal kills the process where it stands
while True:
    solver.solve(b)
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="400")  # longer than `launch` waits, so that a hang fails
    assert run.returncode != 0
    assert "solving" in run.stdout


def test_a_failing_test_on_one_rank_ends_the_run_with_its_traceback(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_one.py").write_text(
        "from mpi4py.MPI import COMM_WORLD\n"
        "def test_one():\n"
        "    assert COMM_WORLD.rank == 0, 'only on rank 1'\n"
        "    COMM_WORLD.Barrier()\n"
    )
    run = launch("-m", "pytest", "--with-mpi", ranks=2, cwd=tmp_path, MPIEXEC_TIMEOUT="60")
    assert run.returncode == 1
    assert "FAILED on rank 1" in run.stderr
    assert "AssertionError: only on rank 1" in run.stderr


def test_one_process_solves_without_an_mpi_library():
    run = launch("-c", WITHOUT_MPI, *SOLVE)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout).items() >= {"converged": True, "ranks": 1}.items()


def test_a_launcher_without_an_mpi_library_is_refused():
    run = launch("-c", WITHOUT_MPI, *SOLVE, ranks=2)
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr.count("finds no MPI library") == 1


def test_a_launcher_of_another_mpi_is_refused():
    # MPI starts alone, as it does when it cannot understand the launcher.
    script = """
import os, sys
from mpi4py import MPI
from psbd.cli import main
os.environ.update(OMPI_COMM_WORLD_SIZE="4", OMPI_COMM_WORLD_RANK="0")
sys.exit(main(["solve", "poisson3d:4"]))
"""
    run = launch("-c", script)
    assert (run.returncode, run.stdout) == (2, "")
    assert "started 4 processes, but each is alone" in run.stderr


def test_cuda_without_a_gpu_says_what_to_install_and_auto_takes_the_cpu():
    refused = launch(*SOLVE, "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert refused.returncode == 2
    assert "pip install 'cupy-cuda13x[ctk]'" in refused.stderr
    assert json.loads(launch(*SOLVE, CUDA_VISIBLE_DEVICES="").stdout)["device"] == "cpu"


def test_ranks_that_compile_at_once_leave_a_sound_cache(tmp_path):
    script = """
import sys, numpy as np, psbd
from mpi4py import MPI
rank, ctx = MPI.COMM_WORLD.rank, psbd.Context(MPI.COMM_SELF, "cpu")
for dtype in np.roll(psbd.checks.SCALAR_TYPES, rank // 2):
    A = psbd.Matrix.from_global(np.array([[1, 2], [0, 3]], dtype), ctx)
    assert (A @ psbd.Vector.from_global([5, 7], A.col_desc, dtype)).local.tolist() == [19, 21]
"""

    def run_and_list():
        run = launch("-c", script, ranks=3, PSBD_CACHE_DIR=str(tmp_path), NUMBA_CACHE_DIR="")
        assert run.returncode == 0, run.stderr
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}

    compiled = run_and_list()
    assert len(compiled) == len(list(tmp_path.glob("*.py"))) == 4  # one version of each function: nothing to mix up
    assert run_and_list() == compiled


def test_an_unusable_cache_folder_does_not_stop_a_solve(tmp_path):
    (tmp_path / "file").touch()
    script = "import psbd; print(psbd.gallery.problem('poisson3d:4', psbd.Context(device='cpu')).b.norm())"
    assert launch("-c", script, PSBD_CACHE_DIR=str(tmp_path / "file" / "cache")).stdout == "8.0\n"

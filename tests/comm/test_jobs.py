"""Whole jobs: how they start, and what they run on."""

import json
import shutil

import pytest

from tests.support import ROOT, launch

pytestmark = pytest.mark.serial

SOLVE = ["-m", "psbd", "solve", "poisson3d:4", "--json"]
WITHOUT_MPI = "import sys; sys.modules['mpi4py.MPI'] = None; from psbd.cli import main; sys.exit(main(sys.argv[3:]))"


def test_importing_starts_neither_mpi_nor_cuda():
    run = launch("-c", "import sys, psbd; print(sorted({'mpi4py.MPI', 'cupy', 'llvmlite'} & set(sys.modules)))")
    assert run.stdout == "[]\n"


def test_a_failing_test_on_one_rank_ends_the_run_with_its_traceback(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_one.py").write_text(
        "from mpi4py.MPI import COMM_WORLD\n"
        "def test_one():\n"
        "    assert COMM_WORLD.rank == 0, 'only on rank 1'\n"
        "    COMM_WORLD.Barrier()\n"
    )
    run = launch("-m", "pytest", ranks=2, cwd=tmp_path, MPIEXEC_TIMEOUT="60")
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


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        ("raise ImportError('libnvrtc.so.13 is missing')", "libnvrtc.so.13 is missing"),
        ("raise RuntimeError('cudaErrorMemoryAllocation: out of memory')", "out of memory"),
    ],
)
def test_auto_says_why_it_leaves_a_gpu_unused(tmp_path, cupy, cause):
    (tmp_path / "cupy.py").write_text(cupy)
    run = launch(*SOLVE, cwd=tmp_path, CUDA_VISIBLE_DEVICES="0")
    assert json.loads(run.stdout)["device"] == "cpu"
    assert run.stderr.startswith("psbd: warning: psbd computes on the CPU")
    assert cause in run.stderr

"""What psbd makes of each launcher's environment."""

import os
import subprocess

import pytest
from mpi4py import MPI

from psbd import Context, InputError
from psbd.comm import Launcher
from tests.support import launch

pytestmark = pytest.mark.serial

BATCH = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8"
SRUN = "SLURM_STEP_NUM_TASKS=11 SLURM_PROCID=9 SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3"
PROXIES = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0"  # mpiexec starts one on each node, by srun
SHELL = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_PTY_PORT=40000"
HYDRA = "PMI_SIZE=4 PMI_RANK=3 MPI_LOCALNRANKS=2 MPI_LOCALRANKID=1"
OPEN_MPI = "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1"


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("", Launcher()),
        (BATCH, Launcher()),
        (SRUN, Launcher(11, 9, 3, 1, is_srun=True)),
        (f"{SRUN} PMI_SIZE=11 PMI_RANK=9", Launcher(11, 9, 3, 1, is_srun=True)),
        (f"{SRUN} PMI_SIZE=11 PMI_RANK=9 PMI_LOCAL_SIZE=3 PMI_LOCAL_RANK=1", Launcher(11, 9, 3, 1, is_srun=True)),
        (f"{PROXIES} {HYDRA}", Launcher(4, 3, 2, 1)),
        (f"{PROXIES} {OPEN_MPI}", Launcher(4, 3, 2, 1)),
        (f"{BATCH} PMI_SIZE=4 PMI_RANK=3", Launcher(4, 3)),
        ("PMI_SIZE=8 PMI_RANK=6 PMI_LOCAL_SIZE=4 PMI_LOCAL_RANK=2", Launcher(8, 6, 4, 2)),
        ("PALS_RANKID=6 PALS_LOCAL_SIZE=4 PALS_LOCAL_RANKID=2", Launcher(7, 6, 4, 2)),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 LOCAL_RANK=3", Launcher(1, 0, 1, 3, is_srun=True)),
        (SHELL, Launcher(is_in_shell=True)),
        (f"{SHELL} PMI_SIZE=4 PMI_RANK=0", Launcher(is_in_shell=True)),
        (f"{SHELL} PMI_SIZE=4 PMI_RANK=0 MPI_LOCALRANKID=0", Launcher(4, 0, 1, 0)),
        ("LOCAL_RANK=-1 PMI_RANK=x PMI_SIZE=", Launcher()),
    ],
)
def test_a_launchers_variables_are_understood(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables(environment))
    assert Launcher.current() == expected


@pytest.mark.parametrize(("command", "size"), [(["sh"], 1), (["sh", "-c", "echo; read line"], 4), (None, 4)])
def test_a_step_that_is_started_from_an_interactive_shell_is_a_job(command, size, monkeypatch):
    """It inherits the shell's variables, but its task is a script or this process."""
    with subprocess.Popen(command or ["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task:
        os.write(task.stdin.fileno(), b"echo\n" if command in (None, ["sh"]) else b"")
        task.stdout.readline()  # it has started
        monkeypatch.setattr(os, "environ", variables(f"{SHELL} SLURM_TASK_PID={task.pid if command else os.getpid()}"))
        assert Launcher.current().size == size


def test_a_command_in_the_shell_of_srun_solves_alone_and_leaves_mpi_alone():
    script = "import sys; from psbd.cli import main; print(main(['solve', 'poisson3d:3']), 'mpi4py.MPI' in sys.modules)"
    done = launch("-c", script, **variables(f"{SHELL} PMI_SIZE=4 PMI_RANK=0"))
    assert done.stdout.endswith("0 False\n"), done.stderr


@pytest.mark.parametrize(
    ("environment", "advice"),
    [
        (SRUN, r"srun started 11 .* given no plugin for MPI\. Run `srun --mpi=pmi[2x]`"),
        (f"{SRUN} PMI_SIZE=11 PMI_RANK=9 PMI_FD=99", "does not speak srun's pmi2"),
        (f"{SRUN} PALS_RANKID=9", "module load cray-mpich-abi"),
        (f"{PROXIES} {HYDRA}", "belongs to a different MPI"),
    ],
)
def test_ranks_that_cannot_reach_each_other_are_told_why(environment, advice, monkeypatch):
    for name, value in variables(environment).items():  # MPI has started already, alone
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=advice):
        Context(device="cpu")


def test_an_mpich_without_pmix_is_not_started_under_it():
    if MPI.get_vendor()[0] != "MPICH" or "pmix" in MPI.Get_library_version():
        pytest.skip("this MPI may speak PMIx")
    environment = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 PMIX_NAMESPACE=slurm.pmix.7.0 PMIX_RANK=0"
    done = launch("-m", "psbd", "solve", "poisson3d:3", **variables(environment))
    assert "does not speak srun's pmix. Run `srun --mpi=pmi2`" in done.stderr

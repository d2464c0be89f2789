"""What the environment tells a process about its job, without starting MPI."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

# A launcher inside a Slurm job also passes on Slurm's variables, so in both tables those count last.
_JOB = (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("PMI_SIZE", "PMI_RANK"))
_NODE = (
    ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MPI_LOCALNRANKS", "MPI_LOCALRANKID"),  # Hydra, the launcher of MPICH and of Intel MPI
    ("MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_LOCAL_SIZE", "PMI_LOCAL_RANK"),  # Cray
    ("PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    ("LOCAL_WORLD_SIZE", "LOCAL_RANK"),  # torchrun, and many sites' wrapper scripts
)
_MPIEXEC = "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"  # srun sets none of these


@dataclass(frozen=True)
class Launcher:
    """What the launcher says of this process. It is known without starting MPI."""

    size: int = 1
    rank: int = 0
    node_size: int = 1
    node_rank: int | None = None
    is_srun: bool = False
    is_in_shell: bool = False  # whether it was started by hand in the shell of `srun -n N --pty`, and so is alone

    @classmethod
    def current(cls) -> "Launcher":
        job = _first(pair for pair in _JOB if pair[0] in os.environ)
        node = _first(_NODE)
        step = _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_PROCID")
        # A batch script has SLURM_PROCID and SLURM_LOCALID too, but no step.
        is_srun = None not in step and job in (None, step) and not any(name in os.environ for name in _MPIEXEC)
        if is_srun and step[1] == 0 and _is_in_shell():
            return cls(is_in_shell=step[0] != 1)
        if is_srun:
            job, node = step, node or (_slurm_node_size(), _number("SLURM_LOCALID"))
        elif job is None and node and (rank := _number("PALS_RANKID")) is not None:
            job = max(node[0] or 1, rank + 1), rank  # under PMIx it names no size, so this is the least it can be
        (size, rank), (node_size, node_rank) = job or (1, 0), node or (1, None)
        return cls(size or 1, rank or 0, node_size or 1, node_rank, is_srun)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def _first(table: Iterable[tuple[str, str]]) -> tuple[int | None, int | None] | None:
    """Return the first size and rank of which the rank is set."""
    return next(((_number(size), _number(rank)) for size, rank in table if _number(rank) is not None), None)


def _slurm_node_size() -> int | None:
    """Read this node's count from a list such as `4(x2),3`."""
    node = _number("SLURM_NODEID") or 0
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return None


def _is_in_shell() -> bool:
    """Whether the step's task is an interactive shell. The steps that are started from one inherit its port."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    task = _number("SLURM_TASK_PID")
    if task is None:
        return True
    try:
        _, *arguments = psutil.Process(task).cmdline()
    except (psutil.Error, ValueError):
        return False
    return task != os.getpid() and all(argument.startswith("-") for argument in arguments)

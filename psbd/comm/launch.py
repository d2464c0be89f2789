"""What a process knows of its job, and can do to it, without a communicator."""

import gc
import io
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType

# Size, rank and rank on the node. An mpiexec inside a Slurm job also sees Slurm's variables, so those come last.
_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
)


@dataclass(frozen=True)
class Launcher:
    """What the launcher says of this process. It is known without starting MPI."""

    size: int = 1
    rank: int = 0
    node_rank: int | None = None

    @classmethod
    def current(cls) -> "Launcher":
        for size, rank, node_rank in _LAUNCHER_VARIABLES:
            if size in os.environ and rank in os.environ:
                on_node = int(os.environ[node_rank]) if node_rank in os.environ else None
                return cls(int(os.environ[size]), int(os.environ[rank]), on_node)
        return cls()


def start_mpi() -> ModuleType | None:
    """Return `mpi4py.MPI`, or None where no MPI library is installed."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def abort(cause: str) -> None:
    """End all ranks now, from any thread. MPI must be running."""
    from mpi4py import MPI

    with suppress(OSError, ValueError):  # the stream may be closed
        print(f"psbd: rank {MPI.COMM_WORLD.Get_rank()} ends the job, since {cause}", file=sys.stderr)
    flush_files()
    time.sleep(0.5)  # lets the launcher pass the text on
    MPI.COMM_WORLD.Abort(1)


def flush_files() -> None:
    """Write out what Python's open files still hold, which an abort would lose."""
    for item in gc.get_objects():
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                item.flush()

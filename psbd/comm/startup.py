"""How a process joins its job, and how it ends the job if it fails."""

import os
import signal
import sys
from dataclasses import dataclass
from types import ModuleType, TracebackType

from psbd.comm.communicator import Communicator
from psbd.errors import InputError

# Size, rank and rank on the node. An mpiexec inside a Slurm job also sees Slurm's variables, so those come last.
_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
)
_SECONDS_TO_EXIT = 10
_ALONE = Communicator()


@dataclass(frozen=True)
class Launch:
    """What the launcher says of this process. It is known without starting MPI."""

    size: int = 1
    rank: int = 0
    node_rank: int | None = None

    @classmethod
    def current(cls) -> "Launch":
        for size, rank, node_rank in _LAUNCHER_VARIABLES:
            if size in os.environ and rank in os.environ:
                on_node = int(os.environ[node_rank]) if node_rank in os.environ else None
                return cls(int(os.environ[size]), int(os.environ[rank]), on_node)
        return cls()


def connect(comm: object = None) -> Communicator:
    """Return the communicator for an mpi4py one, or for the whole job. One of ours stays as it is. Collective."""
    if isinstance(comm, Communicator):
        return comm
    launched = Launch.current().size
    mpi = _start_mpi()
    if mpi is None:
        if launched > 1:
            raise InputError(
                f"the launcher started {launched} processes, but mpi4py finds no MPI library. "
                "Load the MPI that the launcher belongs to, or run `pip install mpich` and use its mpiexec"
            )
        return _ALONE
    from psbd.comm.mpi import MpiCommunicator

    comm = mpi.COMM_WORLD if comm is None else comm
    if launched > 1 and mpi.COMM_WORLD.Get_size() == 1 and comm != mpi.COMM_SELF:
        raise _mismatch(mpi, f"the launcher started {launched} processes, but each is alone in MPI_COMM_WORLD")
    return MpiCommunicator.of(comm)


def connect_program() -> Communicator:
    """`connect` for a program that is ours, and so may choose how MPI starts. Collective.

    Under Open MPI's launcher, an MPICH without PMIx aborts as it starts. So the library is looked at before that.
    """
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "mpi4py.MPI" not in sys.modules:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        if mpi := _start_mpi():
            if mpi.get_vendor()[0] == "MPICH" and "pmix" not in mpi.Get_library_version():
                raise _mismatch(mpi, "MPI cannot start under Open MPI's launcher")
            if not mpi.Is_initialized():  # the variable MPI4PY_RC_INITIALIZE overrules us
                mpi.Init_thread()
    return connect()


def end_job_on_uncaught_exception() -> None:
    """Make an uncaught exception on one rank abort the job, since the others would wait for that rank for ever."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        if Launch.current().size > 1 or "mpi4py.MPI" in sys.modules:
            # Some launchers overlook a process that ends before it has started MPI, so start it even now.
            mpi = _start_mpi()
            if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1:
                from mpi4py.run import set_abort_status

                set_abort_status(error if isinstance(error, KeyboardInterrupt) else 1)
                if "cupy.cuda.nccl" in sys.modules:  # CUDA's shutdown waits for kernels that may wait for other ranks
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(_SECONDS_TO_EXIT)

    sys.excepthook = hook


def _mismatch(mpi: ModuleType, symptom: str) -> InputError:
    return InputError(
        f"{symptom}: the launcher belongs to a different MPI than the {mpi.get_vendor()[0]} library that mpi4py "
        "loaded. Use that library's mpiexec, or make mpi4py load the launcher's MPI (`pip uninstall mpich` if pip "
        "installed one)"
    )


def _start_mpi() -> ModuleType | None:
    """Return `mpi4py.MPI`, or None where no MPI library is installed."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI

"""How a process joins its job."""

import os
import sys
from types import ModuleType

from psbd.comm.communicator import Communicator
from psbd.comm.job import start_mpi
from psbd.utils.errors import InputError
from psbd.utils.launcher import Launcher

_ALONE = Communicator()

_ON_A_CRAY = (
    "Run `module load cray-mpich-abi`, put $CRAY_LD_LIBRARY_PATH first in LD_LIBRARY_PATH, and "
    "`pip uninstall mpich` if pip installed one"
)


def connect(comm: object = None) -> Communicator:
    """Return the communicator for an mpi4py one, or for the whole job. One of ours stays as it is. Collective."""
    if isinstance(comm, Communicator):
        return comm
    launcher = Launcher.current()
    if launcher.is_in_shell and comm is None and "mpi4py.MPI" not in sys.modules:
        return _ALONE  # MPI's start would wait for the step's other tasks, which are idle shells
    mpi = start_mpi()
    if mpi is None:
        if launcher.size > 1:
            remedy = "Load the MPI that the launcher belongs to, or run `pip install mpich` and use its mpiexec"
            raise InputError(
                f"the launcher started {launcher.size} processes, but mpi4py finds no MPI library. "
                + (_ON_A_CRAY if _is_cray() else remedy)
            )
        return _ALONE
    from psbd.comm.mpi import MpiCommunicator

    comm = mpi.COMM_WORLD if comm is None else comm
    if launcher.size > 1 and mpi.COMM_WORLD.Get_size() == 1 and comm != mpi.COMM_SELF:
        who = "srun" if launcher.is_srun else "the launcher"
        raise _mismatch(mpi, f"{who} started {launcher.size} processes, but each is alone in MPI_COMM_WORLD")
    return MpiCommunicator.of(comm)


def connect_program() -> Communicator:
    """`connect` for a program that is ours, and so may choose how MPI starts. Collective.

    An MPICH without PMIx aborts as it starts under a launcher that offers PMIx, such as Open MPI's or
    `srun --mpi=pmix`. So the library is looked at before that.
    """
    has_pmix = "OMPI_COMM_WORLD_SIZE" in os.environ or ("PMIX_NAMESPACE" in os.environ and not _has_pmi())
    if has_pmix and "mpi4py.MPI" not in sys.modules and not Launcher.current().is_in_shell:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        if mpi := start_mpi():
            if mpi.get_vendor()[0] == "MPICH" and _lacks_pmix(mpi.Get_library_version()):
                launcher = "Open MPI's launcher" if "OMPI_COMM_WORLD_SIZE" in os.environ else "PMIx"
                raise _mismatch(mpi, f"MPI cannot start under {launcher}")
            if not mpi.Is_initialized():  # the variable MPI4PY_RC_INITIALIZE overrules us
                mpi.Init_thread()
    return connect()


def _lacks_pmix(version: str) -> bool:
    """Whether an MPICH's own description shows that. Cray's does not say how it was configured."""
    return "MPICH configure:" in version and "pmix" not in version


def _has_pmi() -> bool:
    """Whether the launcher offers PMI-1 or PMI-2, which MPICH speaks."""
    return "PMI_FD" in os.environ or "PMI_PORT" in os.environ


def _is_cray() -> bool:
    return "PALS_RANKID" in os.environ


def _mismatch(mpi: ModuleType, symptom: str) -> InputError:
    """The message's first full stop parts the cause from the remedy."""
    vendor = mpi.get_vendor()[0]
    library = f"the {vendor} library that mpi4py loaded"
    if _is_cray():
        return InputError(f"{symptom}: {library} does not understand Cray's launcher. {_ON_A_CRAY}")
    if not Launcher.current().is_srun:
        return InputError(
            f"{symptom}: the launcher belongs to a different MPI than {library}. Use that library's mpiexec, or make "
            "mpi4py load the launcher's MPI (`pip uninstall mpich` if pip installed one)"
        )
    wanted = "pmix" if vendor == "Open MPI" else "pmi2"
    offered = "pmi2" if _has_pmi() else "pmix" if "PMIX_NAMESPACE" in os.environ else None
    cause = f"{library} does not speak srun's {offered}" if offered else "srun was given no plugin for MPI"
    remedy = "Use the cluster's MPI" if offered == wanted else f"Run `srun --mpi={wanted}`, or use the cluster's MPI"
    return InputError(
        f"{symptom}: {cause}. {remedy} (`pip uninstall mpich` if pip installed one); `srun --mpi=list` shows the "
        "plugins. For separate solves on purpose, pass psbd.Context(MPI.COMM_SELF)"
    )

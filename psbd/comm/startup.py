"""How a process joins its job."""

import os
import sys
from types import ModuleType

from psbd.comm.communicator import Communicator
from psbd.comm.launch import Launcher, start_mpi
from psbd.utils.errors import InputError

_ALONE = Communicator()


def connect(comm: object = None) -> Communicator:
    """Return the communicator for an mpi4py one, or for the whole job. One of ours stays as it is. Collective."""
    if isinstance(comm, Communicator):
        return comm
    launched = Launcher.current().size
    mpi = start_mpi()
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
        if mpi := start_mpi():
            if mpi.get_vendor()[0] == "MPICH" and "pmix" not in mpi.Get_library_version():
                raise _mismatch(mpi, "MPI cannot start under Open MPI's launcher")
            if not mpi.Is_initialized():  # the variable MPI4PY_RC_INITIALIZE overrules us
                mpi.Init_thread()
    return connect()


def _mismatch(mpi: ModuleType, symptom: str) -> InputError:
    return InputError(
        f"{symptom}: the launcher belongs to a different MPI than the {mpi.get_vendor()[0]} library that mpi4py "
        "loaded. Use that library's mpiexec, or make mpi4py load the launcher's MPI (`pip uninstall mpich` if pip "
        "installed one)"
    )

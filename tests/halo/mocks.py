"""A GPU and an NCCL for machines that have neither."""

import threading
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI

from psbd.backend import cpu_backend


class PretendArray(np.ndarray):
    """An array whose "device pointer" is the array itself."""

    @property
    def data(self):
        return SimpleNamespace(ptr=self.view(np.ndarray))


def pretend_backend():
    """Return a back end that passes for this rank's own GPU, and computes on the CPU."""
    backend, nothing = type(cpu_backend())(), SimpleNamespace(ptr=0, use=lambda: None)
    backend.name, backend.card = "cuda", f"card {MPI.COMM_WORLD.rank}"
    cuda = SimpleNamespace(get_current_stream=lambda: nothing, Device=lambda: nothing)
    backend.xp = SimpleNamespace(zeros=lambda *arguments: np.zeros(*arguments).view(PretendArray), cuda=cuda)
    return backend


class PretendNccl:
    """As much of CuPy's binding as psbd needs. It works through MPI. Making one is collective."""

    NCCL_FLOAT64 = NCCL_SUM = NCCL_UINT8 = None
    NcclError = ConnectionError
    version, starts, fault = 1, 0, None
    can_start = can_return = can_add = can_receive = True

    def __init__(self):
        self._comm, self._requests, self.was_aborted = MPI.COMM_WORLD.Dup(), [], threading.Event()

    def get_version(self):
        return self.version

    def get_unique_id(self):
        return "identity"

    def NcclCommunicator(self, size, identity, rank):
        if not self.can_start:
            raise self.NcclError("no route")
        if not self.can_return:
            threading.Event().wait()
        self.starts += 1
        return self

    def allReduce(self, local, total, *_):
        self._comm.Allreduce(local * self.can_add, total)

    def groupStart(self):
        self._requests = []

    def send(self, array, size, kind, rank, stream):
        self._requests.append(self._comm.Isend(array, rank))

    def recv(self, array, size, kind, rank, stream):
        self._requests.append(self._comm.Irecv(array, rank))

    def groupEnd(self):
        MPI.Request.Waitall(self._requests)
        if not self.can_receive:
            self.was_aborted.wait()

    def check_async_error(self):
        if self.fault:
            raise self.NcclError(self.fault)

    def abort(self):
        self.was_aborted.set()

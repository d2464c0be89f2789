"""The communicator over MPI. Importing this module starts MPI."""

import ctypes
import weakref
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from psbd.comm import farewells
from psbd.comm.communicator import Communicator, Messages, Parcels
from psbd.utils.errors import InputError

T = TypeVar("T")


class MpiCommunicator(Communicator):
    """A private duplicate of the user's communicator, so that our messages never meet theirs."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        self._comm = comm.Dup()
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank = node.Get_rank()
        self.node = node.bcast(self.rank)
        node.Free()
        self._farewell = farewells.Farewell(self._comm, lambda: self.communications) if self.size > 1 else None
        if self._farewell and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            farewells.start_watching()

    @classmethod
    def of(cls, comm: object) -> "MpiCommunicator":
        """Return the one duplicate of `comm`.

        Communicators are finite and a destructor cannot free one safely, so the duplicate is kept as an
        attribute of `comm`, and MPI frees it when the user frees `comm`.
        """
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise InputError(f"comm must be a live mpi4py intracommunicator, not {comm!r}")
        if comm.Get_attr(_DUPLICATE) is None:
            comm.Set_attr(_DUPLICATE, cls(comm))
        duplicate: Any = comm.Get_attr(_DUPLICATE)
        return duplicate

    def free(self) -> None:
        if self._farewell:
            self._farewell.send()
        self._comm.Free()

    def takes_device_memory(self) -> bool:
        library = ctypes.CDLL(MPI.__file__)  # mpi4py wraps neither extension, but is linked to the library
        if hasattr(library, "MPIX_GPU_query_support"):  # in some versions of MPICH the other one aborts
            cuda, answer = 0, ctypes.c_int(0)
            return library.MPIX_GPU_query_support(cuda, ctypes.byref(answer)) == MPI.SUCCESS and answer.value == 1
        vendor, version = MPI.get_vendor()
        if vendor == "Open MPI" and version[0] < 5:  # it answers for its build, even if the support is switched off
            return False
        return hasattr(library, "MPIX_Query_cuda_support") and library.MPIX_Query_cuda_support() == 1

    def allgather(self, item: T) -> list[T]:
        self.checkpoint()
        return self._comm.allgather(item) if self.size > 1 else [item]

    def broadcast(self, item: T, root: int = 0) -> T:
        self.checkpoint()
        return self._comm.bcast(item, root) if self.size > 1 else item

    def allreduce(self, local: NDArray[Any], total: NDArray[Any]) -> None:
        self.checkpoint()
        self._comm.Allreduce(local, total)
        if self.size > 1:
            self.traffic.add(1, local.nbytes)

    def maxima(self, numbers: NDArray[np.float64]) -> list[float]:
        largest = numbers.copy()
        self.checkpoint()
        self._comm.Allreduce(MPI.IN_PLACE, largest, MPI.MAX)
        return largest.tolist()

    def alltoall(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        received = np.empty_like(counts)
        self.checkpoint()
        self._comm.Alltoall(counts, received)
        return received

    def alltoallv(self, data: NDArray[Any], sent: NDArray[np.int64], received: NDArray[np.int64]) -> NDArray[Any]:
        if self.size == 1:
            return super().alltoallv(data, sent, received)
        result = np.empty(received.sum(), data.dtype)
        self.checkpoint()
        self._comm.Alltoallv((data, sent.tolist()), (result, received.tolist()))
        to_others = np.delete(sent, self.rank)
        self.traffic.add(int(np.count_nonzero(to_others)), int(to_others.sum()) * data.itemsize)
        return result

    def messages(self, sends: Parcels, receives: Parcels) -> Messages:
        return _PersistentRequests(
            [self._comm.Recv_init(buffer, rank, tag=0) for rank, buffer in receives]
            + [self._comm.Send_init(buffer, rank, tag=0) for rank, buffer in sends]
        )


class _PersistentRequests:
    def __init__(self, requests: list[MPI.Prequest]) -> None:
        self._requests = requests
        weakref.finalize(self, _free_requests, requests)  # local, so safe whenever a rank collects garbage

    def start(self) -> None:
        MPI.Prequest.Startall(self._requests)

    def wait(self) -> None:
        MPI.Request.Waitall(self._requests)


def _free_requests(requests: list[MPI.Prequest]) -> None:
    if not MPI.Is_finalized():
        for request in requests:
            request.Free()


def _before_finalize(*_: object) -> None:
    farewells.leave()


_DUPLICATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.free())

# A program's own MPI.Finalize begins by deleting the attributes of COMM_SELF.
MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_before_finalize), None)

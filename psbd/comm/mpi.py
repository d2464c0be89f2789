"""The communicator over MPI. Importing this module starts MPI."""

import ctypes
import itertools
import os
import pickle
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from psbd.comm import farewells
from psbd.comm.communicator import Communicator, Messages, Parcels
from psbd.utils.errors import InputError

T = TypeVar("T")

_LONGEST_MESSAGE = 2**30  # bytes. Open MPI 5 counts in 32 bits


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
        self._tags = itertools.cycle((2, 3))  # of `tell`. Messages have 0, and farewells 1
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
            self._farewell = None  # it refers back to us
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
        if self.size == 1:
            return item
        content = pickle.dumps(item, pickle.HIGHEST_PROTOCOL) if self.rank == root else b""
        self.checkpoint()
        size = self._comm.bcast(len(content), root)
        buffer = np.frombuffer(content, np.uint8) if self.rank == root else np.empty(size, np.uint8)
        for piece in _pieces(buffer):
            self._comm.Bcast(piece, root)
        return item if self.rank == root else pickle.loads(buffer.data)

    def allreduce(self, local: NDArray[Any], total: NDArray[Any]) -> None:
        self.checkpoint()
        self._comm.Allreduce(local, total)
        if self.size > 1:
            self.traffic.add(1, local.nbytes)

    def largest(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        self._comm.Allreduce(MPI.IN_PLACE, numbers, MPI.MAX)
        self.traffic.add(1, numbers.nbytes)
        return numbers

    def tell(self, numbers: Mapping[int, int]) -> dict[int, int]:
        """The non-blocking consensus of Hoefler, Siebert and Lumsdaine (2010).

        A rank enters a barrier once its numbers have been received, and takes numbers until all have entered it. It
        may then begin the next round while others still look for this one's, so rounds take two tags in turn.
        """
        if self.size == 1:
            return dict(numbers)
        outgoing, incoming, told = np.array(list(numbers.values()), np.int64), np.empty(1, np.int64), {}
        self.checkpoint()
        comm, tag, status = self._comm, next(self._tags), MPI.Status()
        requests = [comm.Issend(outgoing[k : k + 1], rank, tag) for k, rank in enumerate(numbers)]
        for is_barrier in (False, True):
            while not MPI.Request.Testall(requests):
                if comm.Iprobe(MPI.ANY_SOURCE, tag, status):
                    comm.Recv(incoming, status.source, tag)
                    told[status.source] = incoming.item()
                else:
                    os.sched_yield()
            requests = [] if is_barrier else [comm.Ibarrier()]
        self.traffic.add(1 + len(numbers), outgoing.nbytes)
        return dict(sorted(told.items()))

    def messages(self, sends: Parcels, receives: Parcels) -> Messages:
        return _PersistentRequests(
            [
                prepare(piece, rank, tag=0)
                for prepare, parcels in ((self._comm.Recv_init, receives), (self._comm.Send_init, sends))
                for rank, buffer in parcels
                for piece in _pieces(buffer)
            ]
        )


def _pieces(buffer: Any) -> list[Any]:
    """Cut a contiguous array, on either device, into messages whose sizes every MPI library can count."""
    if buffer.nbytes <= _LONGEST_MESSAGE:
        return [buffer]
    flat, step = buffer.reshape(-1), _LONGEST_MESSAGE // buffer.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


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

"""The communicator over MPI. Importing this module starts MPI."""

import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from psbd.comm.communicator import Communicator, Messages
from psbd.errors import InputError

T = TypeVar("T")


class MpiCommunicator(Communicator):
    """A private duplicate of the user's communicator, so that our messages never meet theirs."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm.Dup()
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank = node.Get_rank()
        node.Free()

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
        self._comm.Free()

    def allgather(self, item: T) -> list[T]:
        return self._comm.allgather(item)

    def broadcast(self, item: T, root: int = 0) -> T:
        return self._comm.bcast(item, root)

    def sum_into(self, local: NDArray[Any], total: NDArray[Any]) -> None:
        self._comm.Allreduce(local, total)

    def swap_counts(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        received = np.empty_like(counts)
        self._comm.Alltoall(counts, received)
        return received

    def swap(self, data: NDArray[Any], sent: NDArray[np.int64], received: NDArray[np.int64]) -> NDArray[Any]:
        result = np.empty(received.sum(), data.dtype)
        self._comm.Alltoallv((data, sent.tolist()), (result, received.tolist()))
        return result

    def messages(self, sends: Mapping[int, NDArray[Any]], receives: Mapping[int, NDArray[Any]]) -> Messages:
        return _PersistentRequests(
            [self._comm.Recv_init(buffer, rank, tag=0) for rank, buffer in receives.items()]
            + [self._comm.Send_init(buffer, rank, tag=0) for rank, buffer in sends.items()]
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


_DUPLICATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.free())

"""The interface behind which device memory travels between ranks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array, Backend, Launch, Step
from psbd.comm import Communicator, Parcels

Runs: TypeAlias = Sequence[tuple[int, slice]]  # for each message its other rank, and its rows of an array


class TransportUnavailable(Exception):
    """Why a transport cannot be used here. `auto` then tries the next one."""


class Side(NamedTuple):
    """A contiguous device array that is sent or received, and how it is divided into messages."""

    array: Array
    runs: Runs

    def parcels(self) -> Parcels:
        return [(rank, self.array[run]) for rank, run in self.runs]


class Transfer(ABC):
    """A set of messages that can be repeated. All of it happens on a branch, so the current stream goes on working.

    Both calls are collective among the ranks that the messages join.
    """

    capturable: ClassVar[bool]  # whether a graph can hold both calls

    def __init__(self, transport: "Transport", outgoing: Side) -> None:
        self._side_stream = transport.backend.side_stream()
        self._traffic, self._sent = transport.comm.traffic, (len(outgoing.runs), outgoing.array.nbytes)

    def begin(self, pack: Launch | None = None) -> None:
        """Send the outgoing array, once the kernels launched so far and `pack` have filled it."""
        self._side_stream.fork()
        with self._side_stream:
            if pack:
                pack()
            self._send()
        self._traffic.add(*self._sent)

    def end(self, unpack: Launch | None = None) -> None:
        """Launch `unpack` behind the incoming array. Kernels launched from now on see both."""
        with self._side_stream:
            self._receive()
            if unpack:
                unpack()
        self._side_stream.join()

    @abstractmethod
    def _send(self) -> None: ...

    @abstractmethod
    def _receive(self) -> None: ...


class Transport(ABC):
    """A way to move data between the devices of a communicator's ranks.

    Making one is collective, and raises `TransportUnavailable` on every rank unless all of them can use it.
    """

    name: ClassVar[str]
    needs_gpu: ClassVar[bool] = False

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        if self.needs_gpu and backend.name != "cuda":
            raise TransportUnavailable(f"it moves GPU memory, but the device is '{backend.name}'")
        self.comm = comm
        self.backend = backend

    @abstractmethod
    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        """Prepare messages. Those between two ranks match in order, and a rank may send to itself. Not collective."""

    @abstractmethod
    def allreduce(self, local: Array, total: Array) -> Step:
        """Return the step that adds `local` over the ranks. It is out of place, so a repeat changes nothing."""

    def alltoallv(self, data: Array, sent: NDArray[np.int64], received: NDArray[np.int64]) -> Array:
        """Send consecutive runs of `data` to the ranks in turn, and return the runs received, in rank order."""
        result = self.backend.xp.empty(int(received.sum()), data.dtype)
        transfer = self.transfer(Side(data, runs_of(sent)), Side(result, runs_of(received)))
        self.comm.checkpoint()
        transfer.begin()
        transfer.end()
        return result


@contextmanager
def needed_on_all_ranks(comm: Communicator) -> Iterator[None]:
    """Raise `TransportUnavailable` on every rank if the enclosed code raises it on any. Collective."""
    own = None
    with comm.collective_errors():
        try:
            yield
        except TransportUnavailable as obstacle:
            own = obstacle
    reason = comm.first_obstacle(None if own is None else str(own))
    if reason is not None:
        raise TransportUnavailable(reason) from own


def runs_of(counts: NDArray[Any]) -> Runs:
    """Return the messages of an array that holds `counts[rank]` rows for each rank in turn."""
    stops = np.cumsum(counts)
    return [(int(rank), slice(int(stops[rank] - counts[rank]), int(stops[rank]))) for rank in np.flatnonzero(counts)]

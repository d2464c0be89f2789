"""The interface behind which device memory travels between ranks."""

import math
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from psbd.backend import Array, Backend, Launch, Step
from psbd.backend.codegen.kernel import Cell
from psbd.comm import Communicator, Parcels, Runs
from psbd.utils.errors import InputError

_PROCESS = uuid.uuid4()
_SECONDS_TO_START = 120


class TransportUnavailable(Exception):
    """Why a transport cannot be used here. `auto` then tries the next one."""


class Side(NamedTuple):
    """A contiguous device array that is sent or received, and how it is divided into messages."""

    array: Array
    runs: Runs

    def parcels(self) -> Parcels:
        return [(rank, self.array[run]) for rank, run in self.runs]

    def extents(self) -> list[tuple[int, int, int]]:
        """Return the rank, the first byte and the number of bytes of each message that is not empty."""
        array = self.array
        if not array.flags.c_contiguous:
            raise ValueError("an array that travels between ranks must be contiguous, row after row")
        length, row_bytes = array.shape[0], array.itemsize * math.prod(array.shape[1:])
        bounds = [(rank, *run.indices(length)[:2]) for rank, run in self.runs if row_bytes]
        return [(rank, start * row_bytes, (stop - start) * row_bytes) for rank, start, stop in bounds if stop > start]


class Gather(NamedTuple):
    """Entries to send: `source.data[positions]`, of the outgoing array's type and size. The source may be replaced."""

    source: Cell
    positions: Array


class Transfer(ABC):
    """A set of messages that can be repeated. All of it happens on a branch, so the current stream goes on working.

    Both calls are collective among the ranks that the messages join, and all ranks begin their transfers and sums in
    the same order. The arrays belong to the transfer from `begin` to `end`.
    """

    def __init__(self, transport: "Transport", outgoing: Side) -> None:
        self._side_stream = transport.backend.side_stream()
        self.capturable = transport.capturable
        sizes = [size for *_, size in outgoing.extents()]
        self._traffic, self._sent = transport.comm.traffic, (len(sizes), sum(sizes))

    def begin(self, pack: Launch | None = None) -> None:
        """Send the outgoing array, once the kernels launched so far and `pack` have filled it."""
        self._begin(pack, self._send)

    def gathering(self, gather: Gather) -> Launch | None:
        """Return a `begin` that packs as it sends, and leaves the outgoing array alone, or None if there is none."""
        return None

    def end(self, unpack: Launch | None = None) -> None:
        """Launch `unpack` behind the incoming array. Kernels launched from now on see both."""
        with self._side_stream:
            self._receive()
            if unpack:
                unpack()
        self._side_stream.join()

    def _begin(self, pack: Launch | None, send: Launch) -> None:
        self._side_stream.fork()
        with self._side_stream:
            if pack:
                pack()
            send()
        self._traffic.add(*self._sent)

    @abstractmethod
    def _send(self) -> None: ...

    @abstractmethod
    def _receive(self) -> None: ...


class Transport(ABC):
    """A way to move data between the devices of a communicator's ranks.

    Making one is collective, and raises `TransportUnavailable` on every rank unless all of them can use it.
    """

    name: str
    needs_gpu: ClassVar[bool] = False
    capturable = False  # whether a graph can hold its transfers and sums
    connects_lazily = False  # whether a first message to a rank does more than later ones, and so must precede a graph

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

    def accept(self) -> None:  # noqa: B027
        """Note that it has passed its trial. A fault from now on ends the job."""

    def give_up(self) -> bool:
        """End its waits for good, from any thread, and return whether that is possible. Not collective."""
        return False


@contextmanager
def needed_on_all_ranks(comm: Communicator) -> Iterator[None]:
    """Raise `TransportUnavailable` on every rank if the enclosed code raises it on any. Collective."""
    own = None
    with comm.collective_errors():
        try:
            yield
        except TransportUnavailable as obstacle:
            own = str(obstacle.with_traceback(None))  # which would hold all callers' frames in a cycle
    reason = comm.first_obstacle(own)
    if reason is not None:
        raise TransportUnavailable(reason)


def processes_of(comm: Communicator, backend: Backend) -> tuple[tuple[uuid.UUID, str], ...]:
    """Return what identifies these processes, in this order and on these GPUs. Collective."""
    return tuple(comm.allgather((_PROCESS, backend.card)))


def seconds_to_start() -> float:
    """Return how long a transport may take to start, or to answer in its trial, once all ranks are there."""
    text = os.environ.get("PSBD_START_SECONDS", str(_SECONDS_TO_START))
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise InputError(f"PSBD_START_SECONDS must be a positive number, not {text!r}")
    return seconds

"""The transport over NCCL, whose messages and sums are kernels on a stream. The host never waits for them."""

import ctypes
import os
import time
from collections import Counter
from concurrent.futures import wait
from typing import Any

from psbd.backend import Array, Backend, Phase, Step
from psbd.comm import Communicator
from psbd.halo.transport import (
    Side,
    Transfer,
    Transport,
    TransportUnavailable,
    needed_on_all_ranks,
    processes_of,
    seconds_to_start,
)
from psbd.halo.watching import in_background, watch
from psbd.utils.errors import InputError

_BETWEEN_NOTES = 0.5  # seconds
_connections: dict[tuple[object, ...], "_Connection | str"] = {}  # by device and processes, or why there is none


class Nccl(Transport):
    """NVIDIA's library for GPU to GPU communication. It needs a GPU for each rank."""

    name = "nccl"
    needs_gpu = True
    capturable = True
    connects_lazily = True

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        super().__init__(comm, backend)
        _require_own_cards(comm, backend)
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")  # else a graph with small and large messages can hang
        with needed_on_all_ranks(comm):
            self.library = load_library()
        _require_one_version(comm, self.library.get_version())
        key = backend, processes_of(comm, backend)
        if key not in _connections:
            try:
                _connections[key] = _Connection(self._connect(), self.library.NcclError)
            except TransportUnavailable as obstacle:  # a start may still be stuck, so there is no second try
                _connections[key] = str(obstacle)
                raise
        connection = _connections[key]
        if isinstance(connection, str) or connection.is_given_up:
            raise TransportUnavailable(connection if isinstance(connection, str) else "it has failed in this job")
        self._connection, self.group = connection, connection.group

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        return _NcclTransfer(self, outgoing, incoming)

    def allreduce(self, local: Array, total: Array) -> Step:
        operation = self.library.NCCL_FLOAT64, self.library.NCCL_SUM  # a complex sum is two real ones

        def run() -> None:
            self.group.allReduce(local.data.ptr, total.data.ptr, local.nbytes // 8, *operation, self.stream())
            self.comm.traffic.add(1, local.nbytes)

        return Step(run, capturable=True, phase=Phase.REDUCTIONS)

    def stream(self) -> int:
        return self.backend.xp.cuda.get_current_stream().ptr

    def accept(self) -> None:
        self._connection.start_watching()

    def give_up(self) -> bool:
        self._connection.give_up()
        return True

    def _connect(self) -> Any:
        """Return a new communicator. If it fails on one rank it blocks on the others, so a thread makes it."""
        comm, device = self.comm, self.backend.xp.cuda.Device()
        with needed_on_all_ranks(comm):
            limit = seconds_to_start()
            identity = self._checked(self.library.get_unique_id) if comm.rank == 0 else None
        identity = comm.broadcast(identity)

        def start() -> Any:
            device.use()
            group = self._checked(self.library.NcclCommunicator, comm.size, identity, comm.rank)
            # Its destructor waits for the other ranks, and for every graph that uses it, so it must never run.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))
            return group

        outcome, end = in_background(start), time.monotonic() + limit
        while True:  # the ranks compare notes, so that one's failure spares the others the whole wait
            is_done = bool(wait([outcome], _BETWEEN_NOTES).done)
            with needed_on_all_ranks(comm):
                if is_done:
                    outcome.result()
                elif time.monotonic() > end:
                    raise TransportUnavailable(f"it did not start in {limit:g} seconds. NCCL_DEBUG=INFO shows why")
            if comm.sum(is_done) == comm.size:
                return outcome.result()

    def _checked(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self.library.NcclError as error:
            raise TransportUnavailable(f"it failed to start ({error}). NCCL_DEBUG=WARN shows why") from error


class _Connection:
    """One of NCCL's communicators. After a fault in the network its kernels spin, and only polling it tells."""

    def __init__(self, group: Any, error_type: type[Exception]) -> None:
        self.group, self._error_type = group, error_type
        self.is_given_up = self._is_watched = False

    def start_watching(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            watch(self._find_fault)

    def give_up(self) -> None:
        if not self.is_given_up:
            self.is_given_up = True
            in_background(self.group.abort)

    def _find_fault(self) -> str | None:
        try:
            if not self.is_given_up:
                self.group.check_async_error()
        except self._error_type as error:
            self.give_up()
            return f"NCCL reports a fault ({error}). NCCL_DEBUG=WARN shows more"
        return None


class _NcclTransfer(Transfer):
    def __init__(self, transport: Nccl, outgoing: Side, incoming: Side) -> None:
        super().__init__(transport, outgoing)
        self._transport, self._arrays = transport, (outgoing.array, incoming.array)
        self._calls = [
            (call, (parcel.data.ptr, parcel.nbytes, transport.library.NCCL_UINT8, rank))
            for call, side in ((transport.group.send, outgoing), (transport.group.recv, incoming))
            for rank, parcel in side.parcels()
        ]

    def _send(self) -> None:
        if not self._calls:
            return
        library, stream = self._transport.library, self._transport.stream()
        library.groupStart()
        for call, arguments in self._calls:
            call(*arguments, stream)
        library.groupEnd()

    def _receive(self) -> None:
        """The kernel that sends also receives."""


def load_library() -> Any:
    """Return CuPy's binding of NCCL."""
    from cupy.cuda import nccl

    if not nccl.available:
        raise TransportUnavailable("CuPy cannot load the NCCL library: install psbd's extra `cuda12` or `cuda13`")
    return nccl


def _require_one_version(comm: Communicator, version: int) -> None:
    try:
        comm.same(version, "NCCL's version")
    except InputError as error:
        raise TransportUnavailable(str(error)) from None


def _require_own_cards(comm: Communicator, backend: Backend) -> None:
    """Refuse what NCCL would refuse only on the ranks concerned, leaving the others to wait."""
    cards = comm.allgather((os.environ.get("NCCL_HOSTID", comm.node), backend.card))  # NCCL's own idea of a host
    ((card, users),) = Counter(cards).most_common(1)
    if users > 1:
        first, second, *_ = (rank for rank, other in enumerate(cards) if other == card)
        raise TransportUnavailable(f"ranks {first} and {second} share a GPU, and NCCL needs one for each rank")

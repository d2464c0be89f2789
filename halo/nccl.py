"""The transport over NCCL, whose messages and sums are kernels on a stream. The host never waits for them."""

import ctypes
import os
import uuid
from collections import Counter
from typing import Any

import numpy as np

from psbd.backend import Array, Backend, Phase, Step
from psbd.comm import Communicator
from psbd.halo.transport import Side, Transfer, Transport, TransportUnavailable, needed_on_all_ranks

_PROCESS = uuid.uuid4()
_groups: dict[tuple[Backend, tuple[uuid.UUID, ...]], Any] = {}  # NCCL's communicators, by device and processes


class Nccl(Transport):
    """NVIDIA's library for GPU to GPU communication. It needs a GPU for each rank."""

    name = "nccl"
    needs_gpu = True

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        super().__init__(comm, backend)
        _require_own_cards(comm, backend)
        with needed_on_all_ranks(comm):
            self.library = load_library()
        _require_one_version(comm, self.library.get_version())
        key = backend, tuple(comm.allgather(_PROCESS))
        if key not in _groups:
            _groups[key] = self._connect()
        self.group = _groups[key]

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        return _NcclTransfer(self, outgoing, incoming)

    def allreduce(self, local: Array, total: Array) -> Step:
        def run() -> None:
            self._add(self.group, local, total)
            self.comm.traffic.add(1, local.nbytes)

        return Step(run, capturable=True, phase=Phase.REDUCTIONS)

    def stream(self) -> int:
        return self.backend.xp.cuda.get_current_stream().ptr

    def _add(self, group: Any, local: Array, total: Array) -> None:
        operation = self.library.NCCL_FLOAT64, self.library.NCCL_SUM  # a complex sum is two real ones
        group.allReduce(local.data.ptr, total.data.ptr, local.nbytes // 8, *operation, self.stream())

    def _connect(self) -> Any:
        """Return a new communicator that has passed a first sum."""
        comm, xp = self.comm, self.backend.xp
        with needed_on_all_ranks(comm):
            local, total = xp.ones(1, np.float64), xp.zeros(1, np.float64)
            identity = self._checked(self.library.get_unique_id) if comm.rank == 0 else None
        identity = comm.broadcast(identity)
        with needed_on_all_ranks(comm):
            group = self._checked(self.library.NcclCommunicator, comm.size, identity, comm.rank)
            # Its destructor waits for the other ranks, and for every graph that uses it, so it must never run.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))
        with needed_on_all_ranks(comm):
            self._checked(self._add, group, local, total)
            if total.item() != comm.size:
                raise TransportUnavailable(f"its first sum over {comm.size} ranks gave {total.item()}")
        return group

    def _checked(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self.library.NcclError as error:
            raise TransportUnavailable(f"it failed to start ({error}). NCCL_DEBUG=WARN shows why") from error


class _NcclTransfer(Transfer):
    capturable = True

    def __init__(self, transport: Nccl, outgoing: Side, incoming: Side) -> None:
        super().__init__(transport, outgoing)
        self._transport, self._arrays = transport, (outgoing.array, incoming.array)
        self._calls = [
            (call, (parcel.data.ptr, parcel.nbytes, transport.library.NCCL_UINT8, rank))
            for call, side in ((transport.group.send, outgoing), (transport.group.recv, incoming))
            for rank, parcel in side.parcels()
        ]

    def _send(self) -> None:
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
    versions = comm.allgather(version)
    for rank, other in enumerate(versions):
        if other != versions[0]:
            raise TransportUnavailable(
                f"NCCL's version must be the same on all ranks: rank 0 has {versions[0]}, rank {rank} {other}"
            )


def _require_own_cards(comm: Communicator, backend: Backend) -> None:
    """Refuse what NCCL would refuse only on the ranks concerned, leaving the others to wait."""
    cards = comm.allgather((os.environ.get("NCCL_HOSTID", comm.node), backend.card))  # NCCL's own idea of a host
    ((card, users),) = Counter(cards).most_common(1)
    if users > 1:
        first, second, *_ = (rank for rank, other in enumerate(cards) if other == card)
        raise TransportUnavailable(f"ranks {first} and {second} share a GPU, and NCCL needs one for each rank")

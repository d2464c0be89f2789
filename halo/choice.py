"""The table of transports, and what `auto` takes."""

from contextlib import suppress

from psbd.backend import Backend
from psbd.comm import Communicator
from psbd.halo.mpi import CudaAware, Staged
from psbd.halo.nccl import Nccl
from psbd.halo.transport import Transport, TransportUnavailable
from psbd.utils.errors import InputError

_KINDS: dict[str, type[Transport]] = {kind.name: kind for kind in (Nccl, CudaAware, Staged)}  # the best first
TRANSPORTS = ("auto", *_KINDS)


def open_transport(name: str, comm: Communicator, backend: Backend) -> Transport:
    """Return the transport that all ranks named, or for `auto` the best that all of them can use. Collective."""
    if name != "auto":
        try:
            return _KINDS[name](comm, backend)
        except TransportUnavailable as obstacle:
            raise InputError(f"transport '{name}' is unavailable: {obstacle}") from obstacle
    if comm.size > 1:
        for kind in (Nccl, CudaAware):
            with suppress(TransportUnavailable):
                return kind(comm, backend)
    return Staged(comm, backend)

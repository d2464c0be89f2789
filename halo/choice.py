"""The table of transports, and what `auto` takes."""

from contextlib import suppress

from psbd.backend import Backend
from psbd.comm import Communicator
from psbd.halo.mpi import CudaAware, Staged
from psbd.halo.nccl import Nccl
from psbd.halo.transport import Transport
from psbd.utils.errors import InputError

_KINDS: dict[str, type[Transport]] = {kind.name: kind for kind in (Nccl, CudaAware, Staged)}  # the best first
TRANSPORTS = ("auto", *_KINDS)


def open_transport(name: str, comm: Communicator, backend: Backend) -> Transport:
    """Return the transport that all ranks named, or for `auto` the best that all of them can use. Collective."""
    if name != "auto":
        return _open(name, comm, backend)
    if comm.size > 1:
        for kind in (Nccl, CudaAware):
            with suppress(InputError):
                return _open(kind.name, comm, backend)
    return Staged(comm, backend)


def _open(name: str, comm: Communicator, backend: Backend) -> Transport:
    try:
        if name != Staged.name and backend.name != "cuda":
            raise InputError(f"it moves GPU memory, but the device is '{backend.name}'")
        return _KINDS[name](comm, backend)
    except InputError as error:
        raise InputError(f"transport '{name}' is unavailable: {error}") from error

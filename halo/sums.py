"""Sums of device scalars over all ranks."""

from psbd.backend import Array, Backend, Step
from psbd.comm import Communicator
from psbd.fusion import AllSum


def all_sum(comm: Communicator, backend: Backend) -> AllSum | None:
    """Return what a `Program` needs to add its sums over the ranks. One rank needs nothing."""

    def prepare(local: Array, total: Array) -> Step:
        outgoing, incoming = backend.staging(local), backend.staging(total)

        def run() -> None:
            outgoing.begin_download()
            outgoing.end_download()
            comm.sum_into(outgoing.host, incoming.host)  # out of place, so a repeat after a stop changes nothing
            incoming.upload()

        return Step(run, capturable=False)

    return prepare if comm.size > 1 else None

"""The transports over MPI. MPI knows nothing of streams, so the host waits for the packing, and for the messages."""

from collections import deque

from psbd.backend import Array, Backend, Phase, Step
from psbd.backend.base import Staging
from psbd.comm import Communicator, Parcels, Runs
from psbd.halo.transport import Side, Transfer, Transport, TransportUnavailable, needed_on_all_ranks


class Staged(Transport):
    """MPI on host memory, which works everywhere. A GPU copies through pinned buffers."""

    name = "staged"

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        super().__init__(comm, backend)
        self.unstarted: deque[_MpiTransfer] = deque()  # transfers that have begun, and that MPI does not know of yet

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        if self.backend.asynchronous:
            return _StagedTransfer(self, outgoing, incoming)
        return _MpiTransfer(self, outgoing, outgoing.parcels(), incoming.parcels())

    def allreduce(self, local: Array, total: Array) -> Step:
        backend, comm = self.backend, self.comm
        outgoing, incoming = backend.staging(local), backend.staging(total)

        def run() -> None:
            outgoing.download()
            backend.synchronize()
            comm.allreduce(outgoing.host, incoming.host)
            incoming.upload()
            backend.synchronize()  # the pinned memory may be freed next

        return Step(run, capturable=False, phase=Phase.REDUCTIONS)


class CudaAware(Staged):
    """MPI on GPU memory. Sums are still staged: they are a few numbers, and not every such MPI can reduce on a GPU."""

    name = "cuda-aware"
    needs_gpu = True

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        super().__init__(comm, backend)
        with needed_on_all_ranks(comm):
            if not comm.takes_device_memory():
                raise TransportUnavailable(
                    "the MPI library does not confirm that it takes GPU memory. It must be built with CUDA and have "
                    "that switched on, as by OMPI_MCA_opal_cuda_support=true in Open MPI 5 or later"
                )

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        return _MpiTransfer(self, outgoing, outgoing.parcels(), incoming.parcels())


class _MpiTransfer(Transfer):
    def __init__(self, transport: Staged, outgoing: Side, sends: Parcels, receives: Parcels) -> None:
        super().__init__(transport, outgoing)
        self._backend, self._unstarted = transport.backend, transport.unstarted
        self._messages = transport.comm.messages(sends, receives) if sends or receives else None

    def _send(self) -> None:
        if self._messages and self._backend.asynchronous:
            self._unstarted.append(self)
        elif self._messages:
            self._messages.start()

    def _receive(self) -> None:
        # A GPU is given its next kernels first, and only then does the host wait for the packed entries.
        # That wait also means that the last round's kernels are done with the incoming array.
        while self in self._unstarted:
            self._unstarted.popleft()._start()  # in the order in which they began, which is how they match
        if self._messages:
            self._messages.wait()

    def _start(self) -> None:
        assert self._messages
        self._side_stream.wait()
        self._messages.start()


class _StagedTransfer(_MpiTransfer):
    """Only the rows that go to other ranks, or come from them, pass through the host."""

    def __init__(self, transport: Staged, outgoing: Side, incoming: Side) -> None:
        backend, own = transport.backend, transport.comm.rank
        sources, targets = ([array[run] for rank, run in runs if rank == own] for array, runs in (outgoing, incoming))
        self._copies = [pair for pair in zip(targets, sources, strict=True) if pair[0].size]
        self._downloads, sends = _staged(backend, outgoing.array, [run for run in outgoing.runs if run[0] != own])
        self._uploads, receives = _staged(backend, incoming.array, [run for run in incoming.runs if run[0] != own])
        super().__init__(transport, outgoing, sends, receives)

    def _send(self) -> None:
        for staging in self._downloads:
            staging.download()
        for target, source in self._copies:
            self._backend.copy(target, source)
        super()._send()

    def _receive(self) -> None:
        super()._receive()
        for staging in self._uploads:
            staging.upload()
        if self._uploads:
            self._backend.synchronize()  # the pinned memory may be freed next


def _staged(backend: Backend, array: Array, runs: Runs) -> tuple[list[Staging], Parcels]:
    """Return a host buffer for each stretch of adjacent runs, and the runs' parts of those buffers."""
    stretches: list[list[tuple[int, range]]] = []
    for rank, run in runs:
        rows = range(*run.indices(len(array)))
        if not stretches or stretches[-1][-1][1].stop != rows.start:
            stretches.append([])
        stretches[-1].append((rank, rows))
    stagings, parcels = [], []
    for stretch in stretches:
        first = stretch[0][1].start
        stagings.append(staging := backend.staging(array[first : stretch[-1][1].stop]))
        parcels += [(rank, staging.host[rows.start - first : rows.stop - first]) for rank, rows in stretch]
    return stagings, parcels

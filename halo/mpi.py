"""The transports over MPI. MPI knows nothing of streams, so the host waits for the packing, and for the messages."""

from psbd.backend import Array, Backend, Phase, Step
from psbd.comm import Communicator
from psbd.halo.transport import Side, Transfer, Transport, TransportUnavailable, needed_on_all_ranks


class Staged(Transport):
    """MPI on host memory, which works everywhere. A GPU copies through pinned buffers."""

    name = "staged"

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        return _StagedTransfer(self, outgoing, incoming)

    def allreduce(self, local: Array, total: Array) -> Step:
        backend, comm = self.backend, self.comm
        outgoing, incoming = backend.staging(local), backend.staging(total)

        def run() -> None:
            outgoing.download()
            backend.synchronize()
            comm.allreduce(outgoing.host, incoming.host)
            incoming.upload()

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
        return _DirectTransfer(self, outgoing, incoming)


class _DirectTransfer(Transfer):
    capturable = False

    def __init__(self, transport: Transport, outgoing: Side, incoming: Side) -> None:
        super().__init__(transport, outgoing)
        self._asynchronous = transport.backend.asynchronous
        self._messages = transport.comm.messages(outgoing.parcels(), incoming.parcels())

    def _send(self) -> None:
        if not self._asynchronous:
            self._messages.start()

    def _receive(self) -> None:
        # A GPU is given its next kernels first, and only then does the host wait for the packed entries.
        # That wait also means that the last round's kernels are done with the incoming array.
        if self._asynchronous:
            self._side_stream.wait()
            self._messages.start()
        self._messages.wait()


class _StagedTransfer(_DirectTransfer):
    def __init__(self, transport: Transport, outgoing: Side, incoming: Side) -> None:
        self._outgoing, self._incoming = (transport.backend.staging(side.array) for side in (outgoing, incoming))
        super().__init__(transport, Side(self._outgoing.host, outgoing.runs), Side(self._incoming.host, incoming.runs))

    def _send(self) -> None:
        self._outgoing.download()
        super()._send()

    def _receive(self) -> None:
        super()._receive()
        self._incoming.upload()

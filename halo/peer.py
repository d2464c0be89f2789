"""The transport whose kernels write straight into the memory of a node's other ranks. The host never waits for them."""

from collections import Counter

from psbd.backend import Array, Backend, Launch, Phase, Step
from psbd.comm import Communicator
from psbd.halo.channels import GATHERED_SIZES, MOST_RANKS, Channels, Message
from psbd.halo.ipc import Ipc
from psbd.halo.transport import Gather, Side, Transfer, Transport, TransportUnavailable, processes_of

_channels: dict[tuple[object, ...], Channels | str] = {}  # by device, processes and nodes, or why there are none


class Peer(Transport):
    """CUDA IPC within each node. On several nodes, `network` carries the messages between them, and the sums.

    All launches go to the back end's side stream, which puts those of all contexts in one order.
    """

    name = "peer"
    needs_gpu = True
    capturable = True

    def __init__(self, comm: Communicator, backend: Backend, network: Transport | None = None) -> None:
        super().__init__(comm, backend)
        nodes = comm.allgather(comm.node)
        if (most := max(Counter(nodes).values())) > MOST_RANKS:
            raise TransportUnavailable(f"it serves at most {MOST_RANKS} ranks on a node, and one has {most}")
        self.ipc, self.network = Ipc(backend), network
        key = backend, processes_of(comm, backend), tuple(nodes)
        known = _channels.get(key)
        if isinstance(known, str):
            raise TransportUnavailable(known)
        if known is None or known.failure:
            ranks = [rank for rank, node in enumerate(nodes) if node == comm.node]
            try:
                known = _channels[key] = Channels(comm, backend, self.ipc, ranks)
            except TransportUnavailable as obstacle:  # each attempt would take memory for good
                _channels[key] = str(obstacle)
                raise
        self.channels = known
        self._side_stream = backend.side_stream()
        if network:
            self.name, self.capturable = f"peer+{network.name}", network.capturable
            self.connects_lazily = network.connects_lazily

    def transfer(self, outgoing: Side, incoming: Side) -> Transfer:
        if self.network:
            sides = outgoing, incoming
            far = [Side(array, [run for run in runs if run[0] not in self.channels]) for array, runs in sides]
            if far[0].runs or far[1].runs:
                near = [Side(array, [run for run in runs if run[0] in self.channels]) for array, runs in sides]
                return _MixedTransfer(self, near[0], near[1], self.network.transfer(*far))
        return _PeerTransfer(self, outgoing, incoming)

    def allreduce(self, local: Array, total: Array) -> Step:
        if self.network:
            add = self.network.allreduce(local, total)
            if not add.capturable:
                return add
            launch, messages = add.run, 0
        else:
            if local.dtype.char not in "dD":
                raise TypeError(f"sums over the ranks are taken in double precision, not in {local.dtype}")
            launch = self.channels.sums(self.ipc.address(local), self.ipc.address(total), local.nbytes // 8)
            messages = 1
        stream, traffic = self._side_stream, self.comm.traffic

        # Beside a transfer on another branch, a graph could run the two in a different order on each rank.
        def run(keep: object = (local, total)) -> None:
            stream.fork()
            with stream:
                launch()
            stream.join()
            traffic.add(messages, messages * local.nbytes)

        return Step(run, capturable=True, phase=Phase.REDUCTIONS)

    def give_up(self) -> bool:
        self.channels.give_up("its trial failed")
        return True


class _PeerTransfer(Transfer):
    def __init__(self, transport: Peer, outgoing: Side, incoming: Side) -> None:
        super().__init__(transport, outgoing)
        self._channels, self._address = transport.channels, transport.ipc.address
        self._outgoing, self._incoming = outgoing, incoming
        self._receives = self._messages(incoming)
        self._batches = self._channels.messages(self._messages(outgoing), self._receives)

    def gathering(self, gather: Gather) -> Launch | None:
        entry_bytes, positions = self._outgoing.array.itemsize, gather.positions
        if entry_bytes not in GATHERED_SIZES or positions.dtype.char != "i":
            return None
        first = self._address(positions)
        sends = [
            Message(rank, first + start // entry_bytes * positions.itemsize, size)
            for rank, start, size in self._outgoing.extents()
        ]
        batches = self._channels.messages(sends, self._receives, entry_bytes)

        def send() -> None:
            for batch in batches:
                self._channels.launch(batch, self._address(gather.source.data))

        return lambda: self._begin(None, send)

    def _send(self) -> None:
        for batch in self._batches:
            self._channels.launch(batch)

    def _receive(self) -> None:
        """The kernel that sends also receives."""

    def _messages(self, side: Side) -> list[Message]:
        first = self._address(side.array)
        return [Message(rank, first + start, size) for rank, start, size in side.extents()]


class _MixedTransfer(_PeerTransfer):
    """The messages within the node, behind those to other nodes."""

    def __init__(self, transport: Peer, outgoing: Side, incoming: Side, far: Transfer) -> None:
        super().__init__(transport, outgoing, incoming)
        self._far = far

    def gathering(self, gather: Gather) -> Launch | None:
        return None  # the network reads the outgoing array

    def begin(self, pack: Launch | None = None) -> None:
        self._far.begin(pack)
        super().begin()

    def end(self, unpack: Launch | None = None) -> None:
        self._far.end()
        super().end(unpack)

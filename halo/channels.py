"""The mailboxes of a node's ranks, and the launches of the kernels in `channels.cu`, which explains the protocol."""

import atexit
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Backend, Launch
from psbd.backend.codegen.kernel import Call, Kernel, Parameter, Twin
from psbd.comm import Communicator, Launcher
from psbd.halo.alarm import Alarm, Lookout
from psbd.halo.ipc import Ipc
from psbd.halo.transport import needed_on_all_ranks
from psbd.halo.watching import watch

MOST_RANKS = 16  # on a node
GATHERED_SIZES = 4, 8, 16  # of an entry, in bytes

_THREADS = 512
_MOST_BLOCKS = _MOST_LANES = 64
_LANES_IN_ALL = 256  # of a rank's mailboxes, which bounds them to 80 MiB
_SPARE_MULTIPROCESSORS = 8
_MAILBOX_BYTES, _RING_BYTES = 1 << 13, 1 << 18
_LEAST_CHUNK, _LARGEST_CHUNK, _CHUNK_ALIGNMENT = 1 << 15, 1 << 16, 128

# The structures that the kernels take by value, so that making a transfer touches no device memory.
_HEAD, _MESSAGE = struct.Struct(f"QQ4i{2 * MOST_RANKS}H"), struct.Struct("QqQQihh")
_MESSAGES_BYTES = _HEAD.size + 2 * MOST_RANKS * _MESSAGE.size
_SUMS = struct.Struct(f"QQQii{2 * MOST_RANKS}Q")


def _kernel(function: str, table: str, *sizes: int) -> Kernel:
    """The function checks `sizes` against its own when it is compiled."""
    call = Call(Twin(__name__, function, sizes), ("table",))
    return Kernel((Parameter("table", table, False, False),), "", (), call, None, (), (), 0, (), _THREADS)


KERNELS = (
    _kernel("peer_messages", "Messages", _MESSAGES_BYTES, _MAILBOX_BYTES, _RING_BYTES, _LARGEST_CHUNK),
    _kernel("peer_sums", "Sums", _SUMS.size),
)


class Message(NamedTuple):
    rank: int  # in the communicator
    address: int  # of its data, or of the positions of its entries
    size: int  # in bytes


class Channels:
    """Fixed channels between all pairs of a node's ranks. Making them is collective over all nodes.

    `ranks` are those of this node. The memory lives as long as the process, since freeing it would need all of them.
    """

    def __init__(self, comm: Communicator, backend: Backend, ipc: Ipc, ranks: Sequence[int]) -> None:
        self.failure: str | None = None
        self._launch, self._ranks = backend.launch, ranks
        self._places = {rank: place for place, rank in enumerate(ranks)}
        self._place = self._places[comm.rank]

        def of_node(item: Any) -> list[Any]:
            items = comm.allgather(item)
            return [items[rank] for rank in ranks]

        sharers = of_node(backend.card).count(backend.card)
        if ipc.has_mps:  # ranks of other groups may wait on this card too
            sharers = max(sharers, backend.sharers, Launcher.current().node_size // ipc.visible_cards)
        # Were a waiting block on every multiprocessor, a kernel that needs a whole one could never start.
        self._blocks = min(max(1, (ipc.multiprocessors - _SPARE_MULTIPROCESSORS) // sharers - 1), _MOST_BLOCKS)
        self._lanes = min(*of_node(self._blocks), _LANES_IN_ALL // len(ranks), _MOST_LANES)
        step = _MAILBOX_BYTES + self._lanes * (_RING_BYTES + _LARGEST_CHUNK)
        with needed_on_all_ranks(comm):
            self._messages_kernel, self._sums_kernel = (backend.load(kernel, 0) for kernel in KERNELS)
            self._alarm = Alarm(ipc.host_memory(Alarm.BYTES))
            backend.make_room(step * len(ranks))
            own, handle = ipc.export(step * len(ranks))
        handles, identities = zip(*of_node((handle, Lookout.identity())), strict=True)
        with needed_on_all_ranks(comm):
            bases = [own if place == self._place else ipc.open(other) for place, other in enumerate(handles)]
        self._own = [own + place * step for place in range(len(ranks))]
        self._others = [base + self._place * step for base in bases]
        self._lookout = Lookout(self._alarm, identities)
        if len(ranks) > 1:
            watch(self._find_fault)
            atexit.register(ipc.drain)  # the others may still need what this rank has launched

    def __contains__(self, rank: int) -> bool:
        return rank in self._places

    def give_up(self, cause: str) -> None:
        """End all waits, now and from now on. What does not arrive reads as NaN, and later launches raise."""
        self.failure = self.failure or cause
        self._alarm.set()

    def messages(self, sends: Sequence[Message], receives: Sequence[Message], entry_bytes: int = 0) -> list["Batch"]:
        """Return the launches of messages. The k-th of them has the k-th message to each rank, and from each.

        With `entry_bytes`, the sends gather entries of that size, and their addresses are those of int32 positions.
        """
        turns: list[list[tuple[Message, bool]]] = []
        for messages, is_send in ((sends, True), (receives, False)):
            counts: Counter[int] = Counter()
            for message in messages:
                if counts[message.rank] == len(turns):
                    turns.append([])
                turns[counts[message.rank]].append((message, is_send))
                counts[message.rank] += 1
        return [self._batch(turn, entry_bytes) for turn in turns]

    def launch(self, batch: "Batch", source: int = 0) -> None:
        """Launch messages on the current stream. `source` is the address of the array that they gather from."""
        self._require_sound()
        struct.pack_into("Q", batch.table, 0, source)
        self._launch(self._messages_kernel, 0, batch.blocks * _THREADS, [batch.argument])

    def sums(self, local: int, total: int, count: int) -> Launch:
        """Return the launch that adds `count` doubles over the node's ranks, from one address to another."""
        unused = [0] * (MOST_RANKS - len(self._ranks))
        head = local, total, self._alarm.address, self._place, len(self._ranks)
        argument = _by_value(bytearray(_SUMS.pack(*head, *self._own, *unused, *self._others, *unused)))

        def launch() -> None:
            self._require_sound()
            self._launch(self._sums_kernel, count, _THREADS, [argument])

        return launch

    def _batch(self, messages: Sequence[tuple[Message, bool]], entry_bytes: int) -> "Batch":
        table, task_ends, tasks, rounds = bytearray(_MESSAGES_BYTES), [0] * (2 * MOST_RANKS), 0, 0
        for k, ((rank, address, size), is_send) in enumerate(messages):
            # Both ranks must cut a message alike, so this depends on its size alone.
            even_share = -(-size // (self._lanes * _CHUNK_ALIGNMENT)) * _CHUNK_ALIGNMENT
            chunk = min(max(_LEAST_CHUNK, even_share), _LARGEST_CHUNK)
            chunks, place = -(-size // chunk), self._places[rank]
            task_ends[k] = tasks = tasks + min(chunks, self._lanes)
            rounds = max(rounds, -(-chunks // self._lanes))
            fields = address, size, self._own[place], self._others[place], chunk, place, is_send
            _MESSAGE.pack_into(table, _HEAD.size + k * _MESSAGE.size, *fields)
        _HEAD.pack_into(table, 0, 0, self._alarm.address, entry_bytes, self._lanes, rounds, tasks, *task_ends)
        return Batch(table, _by_value(table), min(tasks, self._blocks))

    def _require_sound(self) -> None:
        if self.failure:
            raise RuntimeError(f"transport 'peer' has stopped, since {self.failure}")

    def _find_fault(self) -> str | None:
        if self.failure or (place := self._lookout.awaited_in_vain()) is None:
            return None
        self.give_up(f"its GPU waits for rank {self._ranks[place]} of the context, which has died")
        return self.failure


class Batch(NamedTuple):
    """Messages that one launch sends and receives."""

    table: bytearray
    argument: Any  # the table, as a kernel takes it
    blocks: int


def _by_value(table: bytearray) -> Any:
    """Return a view that CuPy passes to a kernel as a structure, which it does for a NumPy array of one item."""
    return np.frombuffer(table, f"V{len(table)}")

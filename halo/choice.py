"""The table of transports, and what `auto` takes."""

from collections import Counter
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from psbd.backend import Backend
from psbd.comm import Communicator
from psbd.halo.ipc import BIND_NONE, Ipc
from psbd.halo.mpi import CudaAware, Staged
from psbd.halo.nccl import Nccl
from psbd.halo.peer import Peer
from psbd.halo.transport import Transport, TransportUnavailable
from psbd.halo.trial import Times, try_out
from psbd.utils.errors import InputError

_KINDS: dict[str, type[Transport]] = {kind.name: kind for kind in (Peer, Nccl, CudaAware, Staged)}  # the best first
TRANSPORTS = ("auto", *_KINDS)

# Between nodes the first is taken whose trial took at most so many times as long as the fastest.
_TOLERANCE = 1.5

_verdicts: WeakKeyDictionary[Communicator, dict[Any, Times | TransportUnavailable]] = WeakKeyDictionary()


def open_transport(name: str, comm: Communicator, backend: Backend) -> Transport:
    """Return the transport that all ranks named, or for `auto` the best that all of them can use. Collective."""
    if name in ("auto", "staged") and (comm.size == 1 or backend.name != "cuda"):
        return Staged(comm, backend)
    try:
        choice = _Choice(comm, backend)
        return choice.best() if name == "auto" else choice.named(name)
    except TransportUnavailable as obstacle:
        raise InputError(f"transport '{name}' is unavailable: {obstacle}") from obstacle


class _Choice:
    """Opens transports, each only after a trial. Its methods are collective, and raise `TransportUnavailable`."""

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        self._comm, self._backend = comm, backend
        self._cards = tuple(comm.allgather((comm.node, backend.card)))
        self._nodes = len({node for node, _ in self._cards})

    def named(self, name: str) -> Transport:
        network = self._network() if name == "peer" and self._nodes > 1 else None
        return self._tried(_KINDS[name], network)[0]

    def best(self) -> Transport:
        network = self._network() if self._nodes > 1 else None
        if self._nodes < self._comm.size and not self._ranks_take_turns():
            with suppress(TransportUnavailable):
                return self._tried(Peer, network)[0]
        return network or self._network()

    def _network(self) -> Transport:
        """Return the best but `peer`. Between nodes that takes a timing, since NCCL may have fallen back on TCP."""
        found = []
        for kind in (Nccl, CudaAware, Staged):
            try:
                if kind is CudaAware:
                    self._require_visible_cards()
                found.append(self._tried(kind))
            except TransportUnavailable:
                if kind is Staged and not found:
                    raise
            if found and self._nodes == 1:
                break
        fastest = min(sum(times) for _, times in found)
        return next(link for link, times in found if sum(times) <= _TOLERANCE * fastest)

    def _tried(self, kind: Any, network: Transport | None = None) -> tuple[Transport, Times]:
        """A communicator tries each transport once, however many contexts it has. Only `peer` takes a `network`."""
        verdicts = _verdicts.setdefault(self._comm, {})
        key = self._backend, self._cards, kind, network and network.name
        verdict = verdicts.get(key)
        if isinstance(verdict, TransportUnavailable):
            raise type(verdict)(*verdict.args)
        link = kind(self._comm, self._backend, network) if network else kind(self._comm, self._backend)
        if verdict is None:
            try:
                verdict = verdicts[key] = try_out(link)
            except TransportUnavailable as obstacle:
                verdicts[key] = type(obstacle)(*obstacle.args)  # without its traceback, which holds the arrays
                raise
        link.accept()
        return link, verdict

    def _ranks_take_turns(self) -> bool:
        """Whether ranks share a card without MPS. A kernel that waits would then use up its whole turn."""
        shares_card = Counter(self._cards)[self._cards[self._comm.rank]] > 1
        return self._comm.sum(shares_card and not Ipc(self._backend).has_mps) > 0

    def _require_visible_cards(self) -> None:
        """Where a rank is shut out of its neighbours' GPUs, MPI's use of CUDA IPC can crash the job."""
        cards = {card for node, card in self._cards if node == self._comm.node}
        if self._comm.sum(len(cards) > 1 and Ipc(self._backend).visible_cards < len(cards)):
            raise TransportUnavailable(f"ranks cannot see each other's GPUs. {BIND_NONE}")

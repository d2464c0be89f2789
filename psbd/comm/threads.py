"""Ranks that are threads of one process. They run the code of several ranks without MPI or a launcher."""

import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from psbd.comm.communicator import Communicator, Messages, Parcels

T = TypeVar("T")

_GONE = object()  # what a rank sends when it ends


class RankGoneError(Exception):
    """A rank waits for one that has ended."""


def run_on_threads(size: int, work: Callable[[Communicator], T]) -> list[T]:
    """Return what `work` gives on each of `size` ranks, or raise the first error that is a rank's own."""
    collective, direct = _Mailboxes(size), _Mailboxes(size)

    def run(rank: int) -> T:
        try:
            return work(_ThreadCommunicator(rank, collective, direct))
        finally:
            for other in range(size):
                collective.send(rank, other, _GONE)
                direct.send(rank, other, _GONE)

    with ThreadPoolExecutor(size) as pool:
        outcomes = [pool.submit(run, rank) for rank in range(size)]
    for outcome in outcomes:
        if not isinstance(outcome.exception(), RankGoneError):
            outcome.result()
    return [outcome.result() for outcome in outcomes]


class _Mailboxes:
    """A queue from each rank to each."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._queues: list[list[SimpleQueue[Any]]] = [[SimpleQueue() for _ in range(size)] for _ in range(size)]

    def send(self, source: int, target: int, item: object) -> None:
        self._queues[source][target].put(item)

    def receive(self, source: int, target: int) -> Any:
        item = self._queues[source][target].get()
        if item is _GONE:
            self.send(source, target, _GONE)  # for the next wait
            raise RankGoneError(f"rank {source} has ended")
        return item


class _ThreadCommunicator(Communicator):
    def __init__(self, rank: int, collective: _Mailboxes, direct: _Mailboxes) -> None:
        super().__init__()
        self.rank, self.node_rank, self.size = rank, rank, collective.size
        self._collective, self._direct = collective, direct

    def allgather(self, item: T) -> list[T]:
        self.checkpoint()
        return [pickle.loads(copy) for copy in self._swap([pickle.dumps(item)] * self.size)]

    def broadcast(self, item: T, root: int = 0) -> T:
        return self.allgather(item)[root]

    def allreduce(self, local: NDArray[Any], total: NDArray[Any]) -> None:
        self.checkpoint()
        with np.errstate(all="ignore"):
            total[:] = sum(self._swap([local.copy()] * self.size))

    def largest(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.max(self._swap([numbers] * self.size), axis=0)

    def tell(self, numbers: Mapping[int, int]) -> dict[int, int]:
        self.checkpoint()
        told = self._swap([numbers.get(rank) for rank in range(self.size)])
        return {rank: number for rank, number in enumerate(told) if number is not None}

    def messages(self, sends: Parcels, receives: Parcels) -> Messages:
        return _Messages(self.rank, self._direct, sends, receives)

    def _swap(self, items: list[Any]) -> list[Any]:
        """Send an item to each rank, and return one from each."""
        for other, item in enumerate(items):
            self._collective.send(self.rank, other, item)
        return [self._collective.receive(other, self.rank) for other in range(self.size)]


class _Messages:
    def __init__(self, rank: int, mailboxes: _Mailboxes, sends: Parcels, receives: Parcels) -> None:
        self._rank, self._mailboxes, self._sends, self._receives = rank, mailboxes, sends, receives

    def start(self) -> None:
        for other, buffer in self._sends:
            self._mailboxes.send(self._rank, other, buffer.copy())

    def wait(self) -> None:
        for other, buffer in self._receives:
            buffer[:] = self._mailboxes.receive(other, self._rank)

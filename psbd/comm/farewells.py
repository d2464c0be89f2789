"""Notices a rank that has exited, with any status, while the others still need it.

A communicator's ranks all count its communications alike. As a rank exits, it sends its count to the next one. There a
thread compares the two: a communication beyond that count can never end, so the thread ends the job. A rank that only
takes longer than the others is left alone, and a communication costs nothing more.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from psbd.comm.job import abort

_TAG = 1  # halos have 0
_BETWEEN_LOOKS = 0.5  # seconds

_lock = threading.RLock()
_unfinished: list["Farewell"] = []
_watcher: threading.Thread | None = None


class Farewell:
    """The last messages on one mpi4py communicator: one to the next rank, and one from the rank before."""

    def __init__(self, comm: Any, communications: Callable[[], int]) -> None:
        self._comm, self._communications = comm, communications
        self._before, self._next = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        self._counts = np.zeros((2, 1), np.int64)  # that of the rank before, and this one's
        self._received, self._sent = comm.Irecv(self._counts[0], self._before, _TAG), None
        with _lock:
            _look()
            _unfinished.append(self)

    def send(self, has_failed: bool = False) -> None:
        """Say that this rank will begin no more communications. One that has failed ends the job by itself."""
        with _lock:
            if self._sent is None:
                self._counts[1] = np.iinfo(np.int64).max if has_failed else self._communications()
                self._sent = self._comm.Isend(self._counts[1], self._next, _TAG)

    def look(self) -> bool:
        """Return whether both messages are through. End the job if this rank waits in vain."""
        if not self._received.Test():
            return False
        if self._sent is not None:
            return self._sent.Test()
        if self._communications() > self._counts[0, 0]:
            abort(f"it waits in a collective call for rank {self._before} of the context, which has exited")
        return False


def start_watching() -> None:
    """Start the thread. MPI must allow calls from several threads at once."""
    global _watcher
    if _watcher is None:
        _watcher = threading.Thread(target=_watch, name="psbd farewells", daemon=True)
        _watcher.start()


def leave(seconds: float = math.inf, has_failed: bool = False) -> bool:
    """Send all farewells, and wait for those that are due. Return whether they came within the time."""
    deadline = time.monotonic() + seconds
    with _lock:
        for farewell in _unfinished:
            farewell.send(has_failed)
        while _look() and time.monotonic() < deadline:
            time.sleep(0.002)
        return not _unfinished


def abandon() -> None:
    """Make no more calls to MPI, since the job is about to be aborted."""
    with _lock:
        _unfinished.clear()


def _watch() -> None:
    while True:
        time.sleep(_BETWEEN_LOOKS)
        _look()


def _look() -> bool:
    """Return whether any farewell is unfinished."""
    with _lock:
        _unfinished[:] = [farewell for farewell in _unfinished if not farewell.look()]
        return bool(_unfinished)

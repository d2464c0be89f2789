"""Threads that act while the main one is blocked, in a wait for the device or in a library's call."""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from psbd.comm.job import abort, start_mpi

T = TypeVar("T")

_BETWEEN_LOOKS = 0.25  # seconds
_is_exiting = threading.Event()
atexit.register(_is_exiting.set)


def watch(find_fault: Callable[[], str | None]) -> None:
    """Call a function a few times a second, and end the job once it returns a cause."""

    def look() -> None:
        while not _is_exiting.wait(_BETWEEN_LOOKS):
            mpi = start_mpi()
            if mpi is None or mpi.Is_finalized():  # the other ranks are then free to go
                return
            if cause := find_fault():
                abort(cause)
                return

    threading.Thread(target=look, name="psbd watch", daemon=True).start()


def in_background(function: Callable[[], T]) -> Future[T]:
    """Call a function that may never return. Python does not wait for its thread at exit, as it would for a pool's."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="psbd background", daemon=True).start()
    return outcome

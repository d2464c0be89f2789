"""What a process can do to its job without a communicator."""

import gc
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType


def start_mpi() -> ModuleType | None:
    """Return `mpi4py.MPI`, or None where no MPI library is installed."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def abort(cause: str) -> None:
    """End all ranks now, from any thread. MPI must be running."""
    from mpi4py import MPI

    with suppress(OSError, ValueError):  # the stream may be closed
        print(f"psbd: rank {MPI.COMM_WORLD.Get_rank()} ends the job, since {cause}", file=sys.stderr)
    flush_files()
    time.sleep(0.5)  # lets the launcher pass the text on
    MPI.COMM_WORLD.Abort(1)


@contextmanager
def deadline(seconds: float, on_expiry: Callable[[], object]) -> Iterator[threading.Event]:
    """Call a function, in another thread, if the enclosed code takes too long. The event says whether it did."""
    has_expired = threading.Event()

    def expire() -> None:
        has_expired.set()
        on_expiry()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield has_expired
    finally:
        timer.cancel()
        timer.join()  # until it ends, the thread holds all that `on_expiry` refers to


def flush_files() -> None:
    """Write out what Python's open files still hold, which an abort would lose."""
    for item in gc.get_objects():
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                item.flush()

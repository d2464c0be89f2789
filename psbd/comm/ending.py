"""Ends the whole job when one rank fails, since the others would wait for that rank for ever."""

import atexit
import signal
import sys
import threading
import traceback
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, NoReturn

from psbd.comm import farewells
from psbd.comm.job import abort, deadline, flush_files, start_mpi
from psbd.utils.launcher import Launcher

# Each is read when a rank fails, so a program may set it before that.
SECONDS_TO_EXIT = 10  # before an alarm signal ends a rank that has failed, wherever it waits
SECONDS_TO_FOLLOW = 5  # for the other ranks to exit too, after one has called sys.exit with a failing status
SECONDS_TO_AGREE = 10  # for the other ranks to learn that a user's function has failed


def end_job_on_failure() -> None:
    """End the job after an uncaught exception in any thread, or after `sys.exit` with a failing status."""
    print_exception, print_threads_exception, plain_exit = sys.excepthook, threading.excepthook, sys.exit

    def on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        if _has_other_ranks():
            _abort_at_exit(error if isinstance(error, KeyboardInterrupt) else 1)
            _set_alarm(SECONDS_TO_EXIT)  # Python waits for other threads, and CUDA for NCCL's kernels

    def on_threads_exception(arguments: threading.ExceptHookArgs) -> None:
        print_threads_exception(arguments)
        if not issubclass(arguments.exc_type, SystemExit) and _has_other_ranks():
            abort("a thread has an uncaught exception")

    def exit(status: Any = None, /) -> NoReturn:
        if status is None or (isinstance(status, int) and status == 0):
            plain_exit(status)
        raise _FailingExit(status)

    sys.excepthook, threading.excepthook = on_exception, on_threads_exception
    if Launcher.current().size > 1:
        sys.exit = exit
    atexit.register(_leave)


def aborting_if_stuck(error: Exception) -> AbstractContextManager[object]:
    """End the job with this rank's exception, unless the enclosed wait for the other ranks is over soon."""

    def give_up() -> None:
        traceback.print_exception(error)
        abort(f"the other ranks have not come back from the function that raised this in {SECONDS_TO_AGREE} seconds")

    return deadline(SECONDS_TO_AGREE, give_up)


class _FailingExit(SystemExit):
    """No hook shows Python's exit status. But Python reads `code`, from no frame, once nothing has caught this."""

    status: int | None = None  # with which this process is ending

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            if isinstance(value, int):
                _FailingExit.status = value
            else:  # Python prints anything but None, and exits with 1
                _FailingExit.status = 0 if value is None else 1
        return value


def _leave() -> None:
    """Wait for the other ranks: as long as they need, or after a failing `sys.exit` for a few seconds."""
    if not (status := _FailingExit.status):
        if not farewells.leave(seconds=0.1):
            flush_files()  # another rank may abort the job before Python has closed them
            farewells.leave()
        return
    _set_alarm(SECONDS_TO_FOLLOW + SECONDS_TO_EXIT)  # MPI's start and its end wait for all ranks
    if not _has_other_ranks():
        signal.alarm(0)
    elif not farewells.leave(SECONDS_TO_FOLLOW, has_failed=True):
        print(f"psbd: rank {Launcher.current().rank} has called sys.exit, which ends the job", file=sys.stderr)
        _abort_at_exit(status)


def _has_other_ranks() -> bool:
    """Whether MPI is running, with several ranks.

    Some launchers overlook a process that ends before it has started MPI, so this starts it even now.
    """
    mpi = start_mpi() if Launcher.current().size > 1 or "mpi4py.MPI" in sys.modules else None
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1


def _abort_at_exit(status: int | KeyboardInterrupt) -> None:
    """Have mpi4py abort in place of finalising, once Python has closed its files."""
    from mpi4py.run import set_abort_status

    set_abort_status(status)
    farewells.abandon()


def _set_alarm(seconds: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)

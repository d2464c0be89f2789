"""How Ctrl-C ends the command.

Python's handler only runs between bytecodes, so a rank that waits in MPI or in a kernel would never see it, and each
of the others would print a traceback. The system's own action ends a process wherever it stands.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class _Interrupted(BaseException):
    """Its argument is the signal."""


@contextmanager
def ending_at_once() -> Iterator[None]:
    with _handling(signal.SIGINT, signal.SIG_DFL):
        yield


@contextmanager
def cleaning_up(is_writing: bool = True) -> Iterator[None]:
    """Let the enclosed code remove a half-written file before the process ends. Open MPI passes Ctrl-C on as TERM.

    The other ranks go on until the launcher ends them, since the one that is writing may be waiting for them in MPI.
    """

    def unwind(number: int, frame: object) -> NoReturn:
        raise _Interrupted(number)

    handler = unwind if is_writing else signal.SIG_IGN
    try:
        with _handling(signal.SIGINT, handler), _handling(signal.SIGTERM, handler):
            yield
    except _Interrupted as interruption:
        signal.raise_signal(interruption.args[0])
        raise


@contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    """A signal that is ignored, as Ctrl-C is in a script's background job, stays so."""
    before = signal.getsignal(number)
    if before in (signal.SIG_IGN, None):
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)

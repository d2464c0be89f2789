"""Shows how far a solve is, while it runs."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from psbd.cli.printing import say
from psbd.context import Context

_LAUNCHERS = re.compile(r"(mpiexec|mpirun)(\..*)?|orterun|prterun")

_BETWEEN_LINES = 1.0  # seconds, in a log


class Terminal(NamedTuple):
    """The user's terminal, to which errors go. A rank's own streams do not tell it.

    Open MPI gives a rank a terminal for its output even if the launcher's is a pipe, and MPICH gives pipes even on a
    terminal. Neither gives one for errors. So a rank looks at the streams of its launcher, if that runs on its node.
    """

    descriptor: int  # the caller closes it
    has_output: bool  # whether standard output goes to a terminal too

    @classmethod
    def find(cls) -> "Terminal | None":
        if sys.stderr.isatty():
            return cls(os.dup(sys.stderr.fileno()), sys.stdout.isatty())
        try:
            for parent in psutil.Process().parents():
                if _LAUNCHERS.fullmatch(parent.name()):
                    output, errors = (_terminal_of(parent.pid, stream) for stream in (1, 2))
                    return cls(os.open(errors, os.O_WRONLY | os.O_NOCTTY), bool(output)) if errors else None
        except (OSError, psutil.Error):  # another user's process or terminal
            pass
        return None


def _terminal_of(process: int, stream: int) -> str | None:
    path = os.path.realpath(f"/proc/{process}/fd/{stream}")
    return path if path.startswith(("/dev/pts/", "/dev/tty")) else None


class Display:
    """Shows nothing, as on all ranks but the first."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def show(self, text: str) -> None:
        pass

    def watch(self, iteration: int, residual: float) -> None:
        self.show(f"iteration {iteration:,}, residual {residual:.2e}, {time.monotonic() - self._began:.1f} s")

    def close(self) -> None:
        pass


class _Log(Display):
    """Plain lines on standard error."""

    _next_line = 0.0

    def show(self, text: str) -> None:
        say(text, sys.stderr)

    def watch(self, iteration: int, residual: float) -> None:
        if time.monotonic() >= self._next_line:
            super().watch(iteration, residual)
            self._next_line = time.monotonic() + _BETWEEN_LINES


class _Line(Display):
    """One line of a terminal, which is rewritten, and erased at the end."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._descriptor = terminal.descriptor

    def show(self, text: str) -> None:
        with suppress(OSError):  # the solve outlives its terminal
            width = os.get_terminal_size(self._descriptor).columns or 80
            os.write(self._descriptor, f"\r{text[: width - 1]}\x1b[K".encode())

    def close(self) -> None:
        self.show("")
        os.close(self._descriptor)


@contextmanager
def shown(ctx: Context, wanted: bool | None) -> Iterator[Display]:
    """Watch the context's solves. With `wanted=None`, only if all output goes to a terminal. Not collective."""
    display = _display(wanted) if ctx.rank == 0 and wanted is not False else None
    ctx.watcher = display.watch if display else None
    try:
        yield display or Display()
    finally:
        ctx.watcher = None
        if display:
            display.close()


def _display(wanted: bool | None) -> Display | None:
    if terminal := Terminal.find():
        if (wanted or terminal.has_output) and os.environ.get("TERM") != "dumb":
            return _Line(terminal)
        os.close(terminal.descriptor)
    return _Log() if wanted else None

"""Shows how far a solve is, while it runs."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psbd.backend.codegen.compile_timer import COMPILE_TIMER
from psbd.cli.printing import say
from psbd.comm.terminal import COMPILING, Terminal
from psbd.context import Context

_BETWEEN_LINES = 1.0  # seconds, in a log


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
        self._descriptor, self._text = terminal.descriptor, ""

    def say_compiling(self) -> None:
        """Put the notice above the line."""
        with suppress(OSError):
            os.write(self._descriptor, f"\r\x1b[K{COMPILING}\n".encode())
        self.show(self._text)

    def show(self, text: str) -> None:
        self._text = text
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
    listener = display.say_compiling if isinstance(display, _Line) else COMPILE_TIMER.listener
    try:
        with COMPILE_TIMER.heard_by(None if wanted is False else listener):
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

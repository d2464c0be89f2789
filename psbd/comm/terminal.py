"""Finds the user's terminal, also from behind a launcher, and says there that kernels are being compiled."""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from psbd.utils.launcher import Launcher

COMPILING = "psbd: compiling kernels. Later runs find them on disk"

_LAUNCHERS = re.compile(r"(mpiexec|mpirun)(\..*)?|orterun|prterun")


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


def say_compiling() -> None:
    """Say it on the job's first rank, and only to a terminal."""
    with suppress(OSError, ValueError, AttributeError):  # the streams may be closed, or no files
        if Launcher.current().rank == 0 and (terminal := Terminal.find()):
            with open(terminal.descriptor, "w") as stream:  # noqa: PTH123
                print(COMPILING, file=stream)

"""Finds the user's terminal, which a rank's own streams do not tell.

Open MPI gives a rank a terminal for its output even if the launcher's is a pipe, and MPICH gives pipes even on a
terminal. Neither gives one for errors. So a rank looks at the streams of its launcher, if that runs on its node.
"""

import os
import re
import sys
from typing import NamedTuple

import psutil

_LAUNCHERS = re.compile(r"(mpiexec|mpirun)(\..*)?|orterun|prterun")


class Terminal(NamedTuple):
    """The terminal to which errors go."""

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

"""The `psbd` command."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from psbd.cli import info, solve
from psbd.comm import Launch, connect
from psbd.errors import InputError

BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def print_help(self, file: object = None) -> None:
        if Launch.current().rank == 0:
            super().print_help()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command on this rank, and return its exit status."""
    # Open MPI gives each rank a terminal. Numba would write a colour code to it at exit, behind the JSON.
    os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
    parser = _Parser(prog="psbd", description="Distributed sparse linear solves on GPUs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve.declare(commands.add_parser("solve", help="solve A x = b", description=solve.__doc__))
    info.declare(commands.add_parser("info", help="describe a matrix", description=info.__doc__))
    try:
        comm = connect()
    except InputError as error:
        if Launch.current().rank == 0:
            _complain(error)
        else:
            time.sleep(2)  # there is no barrier to wait at, and the launcher may kill rank 0 once another has failed
        return BAD_INPUT
    try:
        with comm.agreement():
            options = parser.parse_args(arguments)
        status: int = options.run(options)
    except (InputError, MemoryError) as error:
        if comm.rank == 0:
            _complain(error)
        status = BAD_INPUT
    sys.stdout.flush()
    comm.sum(0)  # rank 0 has printed everything before the launcher sees a failing status
    return status


def _complain(error: Exception) -> None:
    cause = f"out of memory: {error}" if isinstance(error, MemoryError) else error
    print(f"psbd: error: {cause}", file=sys.stderr, flush=True)

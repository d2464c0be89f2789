"""The `psbd` command."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from psbd.backend.codegen.compile_timer import COMPILE_TIMER
from psbd.cli import compiling, convert, doctor, info, interrupts, solve
from psbd.cli.printing import say
from psbd.comm import Launcher
from psbd.comm.startup import connect_program
from psbd.utils.errors import InputError
from psbd.utils.version import __version__

BAD_INPUT = 2

_COMMANDS = {
    "solve": (solve, "solve A x = b"),
    "info": (info, "describe a matrix"),
    "convert": (convert, "change a file's format"),
    "compile": (compiling, "compile kernels ahead of a job"),
    "doctor": (doctor, "examine MPI, the GPUs and the transports"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def print_help(self, file: object = None) -> None:
        if Launcher.current().rank == 0:
            say(self.format_help().rstrip())


class _PrintVersion(argparse.Action):
    """argparse's own action would print on every rank."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: object, values: object, option_string: str | None = None
    ) -> NoReturn:
        if Launcher.current().rank == 0:
            say(f"psbd {__version__}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on this rank, and return its exit status."""
    with interrupts.ending_at_once(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"psbd: warning: {message}", sys.stderr)
        try:
            comm = connect_program()
        except InputError as error:
            return _run_without_job(argv, error)
        try:
            with comm.collective_errors():
                options = _parse(argv)
            with COMPILE_TIMER.heard_by(None if options.json else COMPILE_TIMER.listener):
                status: int = options.run(options)
        except (InputError, MemoryError) as error:
            if comm.rank == 0:
                _complain(error)
            status = BAD_INPUT
        comm.sum(0)  # rank 0 has printed everything before the launcher sees a failing status
        return status


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="psbd", description="Distributed sparse linear solves on GPUs.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show psbd's version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        module.declare(commands.add_parser(name, help=summary, description=module.__doc__))
    return parser.parse_args(argv)


def _run_without_job(argv: Sequence[str] | None, error: InputError) -> int:
    """The launcher's processes cannot reach each other. Only `doctor` has more to say than the error."""
    rank, options = Launcher.current().rank, None
    with suppress(InputError):  # a fault in the arguments is the lesser one
        options = _parse(argv)
    if options and "run_without_job" in options:
        status: int = options.run_without_job(options, error)
    else:
        status = BAD_INPUT
        if rank == 0:
            _complain(error)
    if rank > 0:
        time.sleep(2)  # there is no barrier to wait at, and the launcher may kill rank 0 once another has failed
    return status


def _complain(error: Exception) -> None:
    cause = f"out of memory: {error}" if isinstance(error, MemoryError) else error
    say(f"psbd: error: {cause}", sys.stderr)

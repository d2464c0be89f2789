"""Keeps a command from writing over its inputs, or twice to one file."""

import os.path
from collections.abc import Iterable, Mapping

from psbd.utils.errors import InputError


def require_separate(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """`outputs` holds each argument's name and its path. None stands for a file that was not asked for."""
    taken = {path: f"the input file {path}" for path in inputs if path is not None}
    for argument, output in outputs.items():
        if output is not None:
            for path, what in taken.items():
                if os.path.realpath(path) == os.path.realpath(output):
                    raise InputError(f"{argument} would overwrite {what}")
            taken[output] = f"the file of {argument}"

"""Short programs that are recorded once and then run on any arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from psbd.backend import Backend
from psbd.backend.base import in_turn
from psbd.fusion.program import AllSum, Program
from psbd.fusion.values import Input, Variable

Recording = Callable[..., Sequence[Variable] | None]


class Routines:
    """Runs functions of symbolic values on arrays, recording each once for each set of argument types."""

    def __init__(self, backend: Backend, all_sum: AllSum | None = None) -> None:
        self._backend = backend
        self._all_sum = all_sum
        self._recorded: dict[tuple[Any, ...], _Routine] = {}

    def run(self, record: Recording, *arguments: Any) -> list[Any]:
        """Run `record` on arrays, NumPy scalars or None, and return the values of the variables that it returns."""
        # By name, since a bound method as the key would tie its owner into a reference cycle.
        key = (record.__qualname__, *[getattr(argument, "dtype", None) for argument in arguments])
        if key not in self._recorded:
            self._recorded[key] = _Routine(Program(self._backend, self._all_sum), record, arguments)
        return self._recorded[key].run(arguments)


class _Routine:
    def __init__(self, program: Program, record: Recording, arguments: Sequence[Any]) -> None:
        values = [
            None if item is None else Input(item.dtype) if isinstance(item, np.generic) else program.buffer(item)
            for item in arguments
        ]
        with program.section() as steps:
            self._results = record(*values)
        self._program = program
        self._run = in_turn(steps)
        self._cells = [(k, value.cell) for k, value in enumerate(values) if value is not None]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        for position, cell in self._cells:
            cell.data = arguments[position]
        try:
            self._run()
        finally:
            for _, cell in self._cells:
                cell.data = None  # the caller's arrays are not kept alive
        return self._program.read(*self._results) if self._results else []

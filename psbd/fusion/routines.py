"""Short programs that are recorded once and then run on any arguments."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.fusion.program import Allreduce, Program
from psbd.fusion.twins import Scratch
from psbd.fusion.values import Buffer, Input, Variable

Recording = Callable[..., Sequence[Variable] | None]


class Routines:
    """Runs functions of symbolic values on arrays, recording each once for each set of argument types."""

    def __init__(self, backend: Backend, allreduce: Allreduce | None = None) -> None:
        self._backend = backend
        self._allreduce = allreduce
        self._recorded: dict[tuple[Any, ...], _Routine] = {}

    def run(self, record: Recording, *arguments: Any) -> list[Any]:
        """Run `record` on its arguments, and return the values of the variables that it returns.

        Arrays and NumPy scalars become symbolic. None and ints are passed as they are, and each has its own recording.
        """
        return self.prepare(record, *arguments)(*arguments)

    def prepare(self, record: Recording, *arguments: Any) -> Callable[..., list[Any]]:
        """Return `record` compiled for arguments like these, without running it."""
        # By name, since a bound method as the key would tie its owner into a reference cycle.
        key = (record.__qualname__, *[getattr(argument, "dtype", argument) for argument in arguments])
        if key not in self._recorded:
            self._recorded[key] = _Routine(Program(self._backend, self._allreduce), record, arguments)
        return self._recorded[key]


def run_twin(backend: Backend, twin: Twin, arguments: Sequence[Any], output: Array, grid: Grid | None = None) -> None:
    """Launch a twin once, with the arguments that `Program.call` takes."""
    written = frozenset([len(arguments), *(k for k, item in enumerate(arguments) if isinstance(item, Scratch))])
    plain = [item.cell.data if isinstance(item, Scratch) else item for item in arguments]
    backend.launch(twin, (*plain, output), written, output.size, grid or Grid(output.size))


class _Routine:
    def __init__(self, program: Program, record: Recording, arguments: Sequence[Any]) -> None:
        values = [_symbolic(program, argument) for argument in arguments]
        with program.section() as steps:
            self._results = record(*values)
        self._program = program
        self._lock = Lock()  # all callers share the cells
        self._run = program.backend.runner(steps)
        self._cells = [(k, value.cell) for k, value in enumerate(values) if isinstance(value, Buffer | Input)]
        self._release()

    def __call__(self, *arguments: Any) -> list[Any]:
        with self._lock:
            for position, cell in self._cells:
                cell.data = arguments[position]
            try:
                self._run()
            finally:
                self._release()
            return self._program.read(*self._results) if self._results else []

    def _release(self) -> None:
        """Let go of the caller's arrays."""
        for _, cell in self._cells:
            cell.data = None


def _symbolic(program: Program, argument: Any) -> Buffer | Input | int | None:
    if argument is None or isinstance(argument, int):
        return argument
    return Input(argument.dtype) if isinstance(argument, np.generic) else program.buffer(argument)

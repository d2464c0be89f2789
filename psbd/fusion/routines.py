"""Short programs that are recorded once and then run on any arguments."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin, kinds_of, whole_kernel
from psbd.fusion.program import Allreduce, Program
from psbd.fusion.twins import Scratch
from psbd.fusion.values import Buffer, Input, Variable

Recording = Callable[..., Sequence[Variable] | None]

_loaded_twins: dict[tuple[Any, ...], Any] = {}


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
        key = (
            record.__module__,
            record.__qualname__,
            *[getattr(argument, "dtype", argument) for argument in arguments],
        )
        routine = self._recorded.get(key)
        if routine is None:
            label = record.__name__.strip("_").removeprefix("record_")
            routine = self._recorded[key] = _Routine(Program(self._backend, self._allreduce, label), record, arguments)
        return routine


def run_twin(backend: Backend, twin: Twin, arguments: Sequence[Any], output: Array, grid: Grid | None = None) -> None:
    """Launch a twin once, with the arguments that `Program.call` takes."""
    kinds: list[Any] = [backend, twin, output.dtype, None if grid is None else (grid.block, grid.shared_bytes)]
    given, array = [], backend.xp.ndarray
    for item in arguments:
        if isinstance(item, array):
            kinds.append(item.dtype)
            given.append(item)
        elif isinstance(item, Scratch):
            kinds.append(item.form)
            given.append(item.cell.data)
        else:
            kinds.append(type(item))
            if item is not None:
                given.append(item)
    given.append(output)
    loaded = _loaded_twins.get(key := tuple(kinds))
    if loaded is None:
        loaded = _loaded_twins[key] = _load_twin(backend, twin, arguments, output, grid or Grid())
    n = output.size
    backend.launch(loaded, n, n if grid is None or grid.threads is None else grid.threads, given)


def _load_twin(backend: Backend, twin: Twin, arguments: Sequence[Any], output: Array, grid: Grid) -> Any:
    written = frozenset([len(arguments), *(k for k, item in enumerate(arguments) if isinstance(item, Scratch))])
    plain = [item.cell.data if isinstance(item, Scratch) else item for item in arguments]
    return backend.load(whole_kernel(twin, kinds_of((*plain, output)), written, grid.block), grid.shared_bytes)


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

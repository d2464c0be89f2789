"""A call of a Python function between a program's kernels."""

from collections.abc import Callable

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Cell


class HostCall:
    """Two steps, between which a kernel fills `operand`. The call is left out if `flag`, one scalar, is set.

    That kernel does not write the flag. So the host reads the flag while the kernel runs, and the function can launch
    its own work before the device falls idle.
    """

    def __init__(
        self, backend: Backend, function: Callable[[Array], Array], operand: Cell, result: Cell, flag: Array
    ) -> None:
        self.was_left_out = False  # in the latest run
        self._function, self._operand, self._result = function, operand, result
        self._empty, self._size = backend.xp.empty, operand.length
        self._flag, self._stream = None if flag is None else backend.staging(flag), backend.side_stream()

    def prepare(self) -> None:
        if self._flag:
            self._stream.fork()
            with self._stream:
                self._flag.download()
        self._operand.data = None  # so that its memory can serve again, unless the function has kept it
        self._operand.data = self._empty(self._size, self._operand.dtype)

    def run(self) -> None:
        if self._flag:
            self._stream.wait()
            self.was_left_out = bool(self._flag.host[0])
        if not self.was_left_out:
            self._result.data = self._function(self._operand.data)

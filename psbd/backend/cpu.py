"""The CPU back end: NumPy arrays and kernels compiled by LLVM, on one thread a rank."""

import platform
import time
from collections.abc import Callable, Sequence

import numpy as np

from psbd.backend.base import Array, Backend, SideStream, Staging
from psbd.backend.codegen.cpu_compiler import function_of, load_all
from psbd.backend.codegen.kernel import Cell, Grid, Kernel
from psbd.backend.host_memory import HostMemory, resident_bytes
from psbd.backend.steps import Replay, Step, in_turn
from psbd.utils.arrays import is_aligned
from psbd.utils.dtypes import DType

_CACHE_LINE = 64  # bytes


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    asynchronous = False

    def __init__(self) -> None:
        self.description = f"LLVM on {platform.machine()}"
        self.memory = HostMemory()
        self._most_resident = 0  # see `memory_share`

    def asarray(self, array: Array) -> Array:
        array = self.to_host(array)
        return array if is_aligned(array) else array.copy(order="K")

    def aligned(self, size: int, dtype: DType) -> Array:
        length = size * np.dtype(dtype).itemsize
        memory = np.empty(length + _CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % _CACHE_LINE :][:length].view(dtype)

    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        function = function_of(kernel)
        return Step(lambda: function.call(span.length, *[cell.data for cell in arguments]), capturable=True)

    def await_kernels(self) -> None:
        load_all()

    def early_grid(self, grid: Grid) -> tuple[Grid, int]:
        return grid, 1

    def replay(self, steps: Sequence[Step]) -> Replay:
        return Replay(in_turn(steps))

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        self.await_kernels()
        began = time.perf_counter()

        def stop() -> Callable[[], float]:
            seconds = time.perf_counter() - began
            return lambda: seconds

        return stop

    def gemm(self, transpose: str, alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
        if transpose == "N":
            product = a @ b
        elif transpose == "T":
            product = a.T @ b
        else:  # conjugating the vectors spares a copy of the matrix
            product = (a.T @ b.conj()).conj()
        c[:] = alpha * product + beta * c if beta != 0 else alpha * product

    def free_memory(self) -> int:
        return self.memory.headroom()

    def share_among(self, ranks: int) -> None:
        if ranks > self.sharers:
            self.sharers, self._most_resident = ranks, resident_bytes() + self.free_memory() // ranks

    def memory_share(self) -> int:
        """A rank keeps the part that it had at the start, so it is not refused for coming later than the others."""
        free = self.free_memory()
        if self.sharers == 1:
            return free
        return min(free, max(free // self.sharers, self._most_resident - resident_bytes()))

    def staging(self, array: Array) -> Staging:
        return Staging(array)

    def side_stream(self) -> SideStream:
        return SideStream()

    def synchronize(self) -> None:
        """Kernels have ended when their launch returns."""

"""What the layers above ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend.codegen.kernel import Cell, Grid, Kernel, Twin, kinds_of, whole_kernel
from psbd.backend.steps import Launch, Phase, Step, in_turn
from psbd.utils.checks import is_device_array
from psbd.utils.errors import InputError

Array: TypeAlias = Any  # NumPy's or CuPy's

_WORTH_ASKING = 2**26  # bytes; asking for the free memory takes longer than a smaller allocation


class Staging:
    """A device array and the host buffer that MPI uses in its place. On the CPU they are one array."""

    def __init__(self, array: Array) -> None:
        self.device = array
        self.host: NDArray[Any] = array

    def download(self) -> None:
        """Launch a copy of the array to `host`."""

    def upload(self) -> None:
        """Copy `host` to the array, and wait for that."""


class SideStream:
    """Work that a GPU does beside its current stream, and with priority over it. The CPU does it at once.

    What is launched inside `with side_stream` goes to it.
    """

    def fork(self) -> None:
        """Make it wait for all that the current stream was given so far."""

    def join(self) -> None:
        """Make the current stream wait for it."""

    def wait(self) -> None:
        """Make the host wait for it."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


class Backend(ABC):
    """A device: its arrays, and the kernels that run on them."""

    name: str  # "cpu" or "cuda"
    description: str  # the hardware, for reports
    xp: Any  # the array module
    asynchronous: bool  # whether a launch returns before its kernel has run
    cache_size = 0  # of the cache that all multiprocessors share, in bytes
    shared_memory = 0  # the most bytes that a thread block can have
    card = ""  # tells a node's GPUs apart
    observer: Callable[[Phase], AbstractContextManager[None]] | None = None  # measures phases, during a profile

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Return a NumPy or CuPy array on this device, without a copy if it is there already."""

    @abstractmethod
    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        """Compile a kernel, or find it compiled, and return its launch.

        `span` gives the number of entries, and `partials` the number of float64 sums that each thread block leaves.
        """

    def launch(self, twin: Twin, arguments: Sequence[Any], written: frozenset[int], n: int, grid: Grid) -> None:
        """Launch a twin once, for `n` entries, on arrays, Python numbers or None. It writes those at `written`."""
        given = [argument for argument in arguments if argument is not None]
        self._launch(whole_kernel(twin, kinds_of(arguments), written, grid.block), given, n, grid)

    def _launch(self, kernel: Kernel, arguments: Sequence[Any], n: int, grid: Grid) -> None:
        cells = [Cell(argument, None, is_array=True) for argument in arguments]
        self.bind(kernel, Cell(n, None, is_array=False), cells, grid, 0).run()

    @abstractmethod
    def early_grid(self, grid: Grid) -> tuple[Grid, int]:
        """Return the grid for the early kernel of a split loop, and how many parts it leaves of each sum."""

    @abstractmethod
    def replay(self, steps: Sequence[Step]) -> Launch:
        """Return a function that runs `steps` as cheaply as this device can: up to 96 times, or 8 if they communicate.

        If they do, all ranks must call it, and the number of times is the same for all.
        """

    def runner(self, steps: Sequence[Step], unobserved: Launch | None = None) -> Launch:
        """Return a function that calls `unobserved`, or runs `steps`. During a profile it times each step once."""
        run = unobserved or in_turn(steps)

        def observed() -> None:
            for step in steps:
                with self.phase(step.phase):
                    step.run()

        return lambda: observed() if self.observer else run()

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        """Name the enclosed work, for a profile and for NVIDIA's profilers."""
        with self.annotation(phase), self.observer(phase) if self.observer else nullcontext():
            yield

    def annotation(self, name: str) -> AbstractContextManager[None]:
        """Return an NVTX range."""
        return nullcontext()

    @abstractmethod
    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        """Start timing the device's work. Call the result to stop, and what that returns to wait for the seconds."""

    @abstractmethod
    def gemm(self, transpose: str, alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
        """Compute c = alpha op(a) b + beta c by BLAS, for arrays of one type whose columns are contiguous.

        `transpose` is N, T or C. With `beta = 0`, c is not read.
        """

    @abstractmethod
    def staging(self, array: Array) -> Staging: ...

    @abstractmethod
    def side_stream(self) -> SideStream: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all kernels launched so far on the current stream."""

    @staticmethod
    def to_host(array: Array) -> NDArray[Any]:
        if not is_device_array(array):
            return array
        return array.get() if array.size else np.empty(array.shape, array.dtype)

    def peek(self, array: Array) -> NDArray[np.float64]:
        """`to_host` for a contiguous array of a few doubles, with less latency. The next call may reuse the result."""
        return self.to_host(array)

    @abstractmethod
    def free_memory(self) -> int:
        """Return the bytes that could be allocated now."""

    def require_memory(self, size: int, what: str) -> None:
        """Refuse what cannot fit, before an attempt gets the process killed."""
        if size > _WORTH_ASKING and size > (free := self.free_memory()):
            raise InputError(
                f"{what} would need {size / 2**30:,.1f} GiB on one rank, "
                f"but device '{self.name}' has {free / 2**30:,.1f} GiB free"
            )

"""What the layers above ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend.codegen.kernel import Cell, Grid, Kernel
from psbd.backend.steps import Launch, Phase, Replay, Step, in_turn
from psbd.utils.checks import is_device_array
from psbd.utils.dtypes import DType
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
        """Launch a copy of `host` to the array. Wait for it before `host` changes, or this object is dropped."""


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
    gpu: int | None = None  # its number among the GPUs that this process sees
    sharers = 1  # how many ranks are known to use this device. The CPU is shared by all of a node
    has_other_ranks = False  # whether a context of several ranks uses it, whose set-ups need further kernels
    card = ""  # tells a node's GPUs apart
    observer: Callable[[Phase], AbstractContextManager[None]] | None = None  # measures phases, during a profile

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Return a NumPy or CuPy array on this device, without a copy if it is there already and aligned."""

    @abstractmethod
    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        """Compile a kernel, or find it compiled, and return its launch. The compiling may go on in the background.

        `span` gives the number of entries, and `partials` the number of float64 sums that each thread block leaves.
        """

    def await_kernels(self) -> None:  # noqa: B027
        """Wait for the kernels that were bound and are still being compiled. Their first launch does so too."""

    def expect(self, stage: str, dtype: DType, is_kind: bool = False) -> None:  # noqa: B027
        """Note what is set up next. If one of its kernels is new, a GPU compiles its `usual_kernels` side by side.

        With `is_kind`, it names a kind of problem, which stays expected through the stages that follow.
        """

    def load(self, kernel: Kernel, shared_bytes: int) -> Any:
        """Compile a kernel that only calls a twin, or find it compiled, and return what `launch` takes."""
        return kernel, shared_bytes

    def launch(self, loaded: Any, n: int, threads: int, arguments: Sequence[Any]) -> None:
        """Launch a loaded kernel once, for `n` entries, on arrays and numbers. A GPU starts so many `threads`."""
        kernel, shared_bytes = loaded
        cells = [Cell(argument, None, True) for argument in arguments]
        self.bind(kernel, Cell(n, None, False), cells, Grid(threads, kernel.block, shared_bytes), 0).run()

    @abstractmethod
    def early_grid(self, grid: Grid) -> tuple[Grid, int]:
        """Return the grid for the early kernel of a split loop, and how many parts it leaves of each sum."""

    @abstractmethod
    def replay(self, steps: Sequence[Step]) -> Replay:
        """Return the cheapest way to run `steps` again and again. If they communicate, all ranks must call it."""

    def runner(self, steps: Sequence[Step], unobserved: Launch | None = None) -> Launch:
        """Return a function that calls `unobserved`, or runs `steps`. During a profile it times each step once."""
        run = unobserved or in_turn(steps)

        def observed() -> None:
            for step in steps:
                with self.phase(step.phase):
                    step.run()

        return lambda: observed() if self.observer else run()

    def phase(self, phase: Phase) -> AbstractContextManager[None]:
        """Name the enclosed work, for a profile and for NVIDIA's profilers."""
        return _both(self.annotation(phase), self.observer(phase)) if self.observer else self.annotation(phase)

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
        """`to_host` for a contiguous array of a few doubles, with less latency."""
        return self.to_host(array)

    def aligned(self, size: int, dtype: DType) -> Array:
        """Return a new array that starts on a cache line."""
        return self.xp.empty(size, dtype)

    def copy(self, out: Array, source: Array) -> None:
        """Copy a contiguous array into another of its type and size."""
        np.copyto(out, source)

    @abstractmethod
    def free_memory(self) -> int:
        """Return the bytes that could be allocated now."""

    def share_among(self, ranks: int) -> None:
        """Note that so many ranks use this device."""
        self.sharers = max(self.sharers, ranks)

    def memory_share(self) -> int:
        """Return this rank's part of the free memory."""
        return self.free_memory() // self.sharers

    def require_memory(self, size: int, what: str, is_only_rank: bool = False) -> None:
        """Refuse what cannot fit, before an attempt gets the process killed.

        The node's other ranks are taken to need as much at the same time, unless `is_only_rank`. A GPU only refuses
        what this rank alone could not get, since an allocation that fails there raises an error.
        """
        if size <= _WORTH_ASKING:
            return
        is_shared = self.sharers > 1 and self.gpu is None and not is_only_rank
        if size > (free := self.memory_share() if is_shared else self.free_memory()):
            raise InputError(
                f"{what} would need {size / 2**30:,.1f} GiB on one rank, "
                f"but device '{self.name}' has {free / 2**30:,.1f} GiB free"
                + (f" for each of the node's {self.sharers} ranks" if is_shared else "")
            )

    def make_room(self, size: int = 0) -> None:  # noqa: B027
        """Call this before anything but an array takes GPU memory, such as NCCL or `cudaMalloc` of `size` bytes.

        If the driver has little left, it frees what the pool of arrays holds unused, which waits for the device.
        """


@contextmanager
def _both(outer: AbstractContextManager[None], inner: AbstractContextManager[None]) -> Iterator[None]:
    with outer, inner:
        yield

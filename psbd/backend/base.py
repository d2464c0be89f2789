"""What the layers above ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend.kernel import Cell, Grid, Kernel
from psbd.checks import is_device_array
from psbd.errors import InputError

Array: TypeAlias = Any  # NumPy's or CuPy's
DType: TypeAlias = np.dtype[Any]

_WORTH_ASKING = 2**26  # bytes; asking for the free memory takes longer than a smaller allocation


class Step(NamedTuple):
    """A kernel launch or a communication. Only a step that never waits on the host can be part of a graph."""

    run: Callable[[], None]
    capturable: bool


class Staging:
    """A device array and the host buffer that MPI uses in its place. On the CPU they are one array."""

    def __init__(self, array: Array) -> None:
        self.device = array
        self.host: NDArray[Any] = array

    def begin_download(self) -> None:
        """Start to copy the array to `host`, after the kernels launched so far and beside those launched next."""

    def end_download(self) -> None:
        """Wait until `host` holds the array. All kernels launched before `begin_download` have then ended."""

    def upload(self) -> None:
        """Copy `host` to the array, beside any running kernel. No such kernel may use the array."""


class Backend(ABC):
    """A device: its arrays, and the kernels that run on them."""

    name: str  # "cpu" or "cuda"
    description: str  # the hardware, for reports
    xp: Any  # the array module
    asynchronous: bool  # whether a launch returns before its kernel has run
    cache_size = 0  # of the cache that all multiprocessors share, in bytes
    shared_memory = 0  # the most bytes that a thread block can have

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Return a NumPy or CuPy array on this device, without a copy if it is there already."""

    @abstractmethod
    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        """Compile a kernel, or find it compiled, and return its launch.

        `span` gives the number of entries, and `partials` the number of float64 sums that each thread block leaves.
        """

    @abstractmethod
    def repeater(self, steps: Sequence[Step]) -> tuple[Callable[[], None], int]:
        """Return a function that runs `steps` several times as cheaply as this device can, and how many times."""

    @abstractmethod
    def gemm(self, transpose: str, alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
        """Compute c = alpha op(a) b + beta c by BLAS, for arrays of one type whose columns are contiguous.

        `transpose` is N, T or C. With `beta = 0`, c is not read.
        """

    @abstractmethod
    def staging(self, array: Array) -> Staging: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all kernels launched so far."""

    @staticmethod
    def to_host(array: Array) -> NDArray[Any]:
        return array.get() if is_device_array(array) else array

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


def in_turn(steps: Sequence[Step]) -> Callable[[], None]:
    """Return a function that runs `steps` once."""
    functions = [step.run for step in steps]

    def run() -> None:
        for function in functions:
            function()

    return run

"""Arrays and kernels on the CPU (NumPy, LLVM) or on a GPU (CuPy, CUDA C++)."""

import re
from functools import cache
from threading import Lock
from typing import NamedTuple, Self

from psbd.backend.base import Array, Backend
from psbd.backend.current import CURRENT
from psbd.backend.gpus import GpuObstacle, UnfitGpuError
from psbd.backend.steps import Launch, Phase, Step
from psbd.utils.errors import InputError
from psbd.utils.folders import import_cupy

__all__ = [
    "DEVICES",
    "Array",
    "Backend",
    "Device",
    "GpuObstacle",
    "Launch",
    "Phase",
    "Step",
    "cpu_backend",
    "gpu_backend",
    "open_backend",
    "required_backend",
    "start_cuda",
]

DEVICES = ("auto", "cpu", "cuda", "cuda:N")

_gpus: dict[int, Backend] = {}
_opening = Lock()


class Device(NamedTuple):
    """What a device's name asks for. `gpu` counts among those that the process sees, and is None if any will do."""

    kind: str  # "auto", "cpu" or "cuda"
    gpu: int | None = None

    @classmethod
    def named(cls, name: object, may_be_auto: bool = True) -> Self:
        names = DEVICES if may_be_auto else DEVICES[1:]
        if isinstance(name, str) and name in names[:-1]:
            return cls(name)
        if isinstance(name, str) and (match := re.fullmatch(r"cuda:([0-9]{1,9})", name)):
            return cls("cuda", int(match[1]))
        raise InputError(f"unknown device {name!r}: choose from {', '.join(names)}")

    def allows(self, backend: Backend) -> bool:
        return self.kind in ("auto", backend.name) if self.gpu is None else self.gpu == backend.gpu


@cache
def cpu_backend() -> Backend:
    from psbd.backend.cpu import CpuBackend

    return CpuBackend()


def gpu_backend(gpu: int) -> Backend:
    """Return the back end of the GPU that holds some array. If it is open already, that costs one look-up."""
    return _gpus.get(gpu) or required_backend(f"cuda:{gpu}")


def start_cuda() -> GpuObstacle | None:
    """Load CuPy and count the GPUs, or return why that fails. It takes none of them."""
    try:
        if not CURRENT.count:
            CURRENT.attach(import_cupy().cuda)
    except Exception as error:  # CuPy reports a missing driver, card or library in many exception types
        return GpuObstacle(error)
    return None


def open_backend(device: str, node_rank: int = 0) -> Backend | GpuObstacle:
    """Return the CPU's back end or a GPU's, which becomes current, or why there is none. Not collective.

    `CurrentGpu.default` chooses the GPU if the device names none.
    """
    kind, gpu = Device.named(device, may_be_auto=False)
    if kind == "cpu":
        return cpu_backend()
    if obstacle := start_cuda():
        return obstacle
    try:
        gpu = CURRENT.default(node_rank) if gpu is None else gpu
        if gpu >= CURRENT.count:
            seen = "one GPU, cuda:0" if CURRENT.count == 1 else f"the GPUs cuda:0 to cuda:{CURRENT.count - 1}"
            raise UnfitGpuError(
                f"there is no device 'cuda:{gpu}': this process sees {seen}. The numbers count those that "
                "CUDA_VISIBLE_DEVICES and the batch system leave it"
            )
        CURRENT.use(gpu)
        with _opening:
            if gpu not in _gpus:
                from psbd.backend.cuda import CudaBackend

                _gpus[gpu] = CudaBackend(gpu)
    except Exception as error:
        return GpuObstacle(error)
    return _gpus[gpu]


def required_backend(device: str, node_rank: int = 0) -> Backend:
    """Like `open_backend`, for a device that the user has asked for. It raises `InputError` if there is none."""
    found = open_backend(device, node_rank)
    if isinstance(found, GpuObstacle):
        raise InputError(str(found)) from found.cause
    return found

"""Arrays and kernels on the CPU (NumPy, LLVM) or on a GPU (CuPy, CUDA C++)."""

from functools import cache

from psbd.backend.base import Array, Backend
from psbd.backend.gpus import GpuObstacle
from psbd.backend.steps import Launch, Phase, Step
from psbd.utils import checks
from psbd.utils.errors import InputError

__all__ = [
    "Array",
    "Backend",
    "GpuObstacle",
    "Launch",
    "Phase",
    "Step",
    "cpu_backend",
    "open_backend",
    "required_backend",
]

_cuda: Backend | None = None


@cache
def cpu_backend() -> Backend:
    from psbd.backend.cpu import CpuBackend

    return CpuBackend()


def open_backend(device: str, node_rank: int | None = None) -> Backend | GpuObstacle:
    """Return the back end of `cpu` or `cuda`, or why there is none. Not collective.

    The first success with `cuda` binds the process to a GPU: by `node_rank`, or the current one.
    """
    global _cuda
    if checks.known_name(device, ("cpu", "cuda"), "device") == "cpu":
        return cpu_backend()
    if _cuda is None:
        try:
            from psbd.backend.cuda import CudaBackend

            _cuda = CudaBackend(node_rank)
        except Exception as error:  # CuPy reports a missing driver, card or library in many exception types
            return GpuObstacle(error)
    return _cuda


def required_backend(device: str, node_rank: int | None = None) -> Backend:
    """Like `open_backend`, for a device that the user has asked for. It raises `InputError` if there is none."""
    found = open_backend(device, node_rank)
    if isinstance(found, GpuObstacle):
        raise InputError(str(found)) from found.cause
    return found

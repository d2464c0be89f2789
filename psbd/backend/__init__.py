"""Arrays and kernels on the CPU (NumPy, Numba) or on a GPU (CuPy, CUDA C++)."""

from functools import cache

from psbd.backend.base import Array, Backend
from psbd.backend.gpus import NoGpuError, are_gpus_hidden, has_cupy, has_nvidia_driver
from psbd.backend.steps import Launch, Phase, Step
from psbd.utils.errors import InputError

__all__ = ["Array", "Backend", "Launch", "Phase", "Step", "cpu_backend", "cuda_backend"]

_cuda: Backend | None = None


@cache
def cpu_backend() -> Backend:
    from psbd.backend.cpu import CpuBackend

    return CpuBackend()


def cuda_backend(node_rank: int | None = None) -> Backend:
    """Return the CUDA back end. The first call binds the process to a GPU: by `node_rank`, or the current one."""
    global _cuda
    if _cuda is None:
        try:
            from psbd.backend.cuda import CudaBackend

            _cuda = CudaBackend(node_rank)
        except Exception as error:  # CuPy reports a missing driver, card or library in many exception types
            cause = str(error).strip().partition("\n")[0]
            is_absent = are_gpus_hidden() or "cudaErrorNoDevice" in cause or not (has_cupy() or has_nvidia_driver())
            raise (NoGpuError if is_absent else InputError)(
                f"device 'cuda' has no usable GPU ({cause}). It needs an NVIDIA GPU with its driver, and CuPy: "
                "install psbd's extra `cuda12` or `cuda13`, whichever CUDA version nvidia-smi shows, or run "
                "`pip install 'cupy-cuda12x[ctk]'` or `pip install 'cupy-cuda13x[ctk]'`"
            ) from error
    return _cuda

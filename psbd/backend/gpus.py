"""Tells a machine without a GPU from one whose GPU cannot be used, and says what to do about it."""

import os
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

OLDEST_CAPABILITY = 70  # the kernels' atomics with an ordering need it

WHICH_CUPY = (
    "install psbd's extra `cuda13` if nvidia-smi shows CUDA 13 and the GPU is newer than a V100, and otherwise "
    "`cuda12`. Or run `pip install 'cupy-cuda13x[ctk]'` or `pip install 'cupy-cuda12x[ctk]'`"
)


class UnfitGpuError(RuntimeError):
    """CuPy works, but not the GPU that was chosen. The message is a cause, a full stop and a remedy."""


class GpuObstacle:
    """Why this process cannot compute on a GPU, given the exception with which CuPy failed to start."""

    def __init__(self, cause: Exception) -> None:
        cause.__traceback__ = cause.__cause__ = cause.__context__ = None  # they would keep all callers' frames alive
        self.cause = cause
        self._summary = str(cause).strip().partition("\n")[0]

    @property
    def leaves_gpu_unused(self) -> bool:
        """Whether anything suggests that this process was meant to have a GPU."""
        if are_gpus_hidden():
            return False
        if "cudaErrorNoDevice" in self._summary:  # the batch system gave it none, unless the variable is mistaken
            return "CUDA_VISIBLE_DEVICES" in os.environ and has_nvidia_driver()
        return has_cupy() or has_nvidia_driver()

    def __str__(self) -> str:
        if isinstance(self.cause, UnfitGpuError):
            return self._summary
        cause = f"device 'cuda' has no usable GPU ({self._summary})"
        if "cudaErrorNoDevice" in self._summary and self.leaves_gpu_unused:
            return f"{cause}. Check that CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} names one"
        if "cudaErrorMemoryAllocation" in self._summary or "cudaErrorDevicesUnavailable" in self._summary:
            return f"{cause}. It is full, or reserved for one process: see nvidia-smi, or name another as 'cuda:N'"
        return f"{cause}. It needs an NVIDIA GPU with its driver, and CuPy: {WHICH_CUPY}"


def architecture_for(capability: int, known: Sequence[int], version: Sequence[int]) -> int:
    """Return the newest of the architectures that NVRTC knows which a GPU can run. Both are numbers such as 90."""
    has = f"the GPU has compute capability {capability / 10}"
    if capability < OLDEST_CAPABILITY:
        raise UnfitGpuError(f"{has}, and psbd needs {OLDEST_CAPABILITY / 10}. Use a V100 or any later GPU, or the CPU")
    if usable := [number for number in known if OLDEST_CAPABILITY <= number <= capability]:
        return max(usable)
    raise UnfitGpuError(
        f"{has}, for which CUDA {version[0]} does not compile. CUDA 12 does, and runs on the same driver: run "
        f"`pip uninstall cupy-cuda{version[0]}x nvidia-nccl-cu{version[0]}`, and install psbd's extra `cuda12`"
    )


def are_gpus_hidden() -> bool:
    """Whether the user or the batch system has left this process no GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")


def has_cupy() -> bool:
    return sys.modules.get("cupy") is not None or find_spec("cupy") is not None


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or any(Path("/dev").glob("nvidia[0-9]*"))

"""Tells a machine without a GPU from one whose GPU cannot be used."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path


class GpuObstacle:
    """Why this process cannot compute on a GPU, given the exception with which CuPy failed to start."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause
        self._summary = str(cause).strip().partition("\n")[0]

    @property
    def leaves_gpu_unused(self) -> bool:
        """Whether anything suggests that this process was meant to have a GPU."""
        if are_gpus_hidden() or "cudaErrorNoDevice" in self._summary:
            return False
        return has_cupy() or has_nvidia_driver()

    def __str__(self) -> str:
        return (
            f"device 'cuda' has no usable GPU ({self._summary}). It needs an NVIDIA GPU with its driver, and CuPy: "
            "install psbd's extra `cuda12` or `cuda13`, whichever CUDA version nvidia-smi shows, or run "
            "`pip install 'cupy-cuda12x[ctk]'` or `pip install 'cupy-cuda13x[ctk]'`"
        )


def are_gpus_hidden() -> bool:
    """Whether the user or the batch system has left this process no GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")


def has_cupy() -> bool:
    return sys.modules.get("cupy") is not None or find_spec("cupy") is not None


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or any(Path("/dev").glob("nvidia[0-9]*"))

"""Tells a machine without a GPU from one whose GPU cannot be used."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from psbd.utils.errors import InputError


class NoGpuError(InputError):
    """Nothing suggests that this process was meant to have a GPU."""


def are_gpus_hidden() -> bool:
    """Whether the user or the batch system has left this process no GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")


def has_cupy() -> bool:
    return sys.modules.get("cupy") is not None or find_spec("cupy") is not None


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None or any(Path("/dev").glob("nvidia[0-9]*"))

"""Stands in for a home that cannot be written, as on many compute nodes and in containers."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def cache_location(device: str) -> tuple[str, str]:
    """Return the folder of a device's kernels, and the environment variable that names it."""
    if device == "cuda":
        return os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache", "CUPY_CACHE_DIR"
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.environ.get("PSBD_CACHE_DIR") or f"{caches}/psbd", "PSBD_CACHE_DIR"


def usable_cache_location(device: str) -> tuple[str, str]:
    """Like `cache_location`, but with a temporary folder in place of one that cannot be made."""
    location, variable = cache_location(device)
    try:
        Path(location).expanduser().mkdir(mode=0o755, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the latter for a user without a home
        return _temporary_folder() or location, variable
    return location, variable


def import_cupy() -> Any:
    """Import CuPy, which fails if it cannot make its cache folder. Only the import sees the changed variable."""
    if "cupy" in sys.modules or find_spec("cupy") is None:  # no folder is made for a CuPy that is not installed
        import cupy

        return cupy
    location, variable = usable_cache_location("cuda")
    folder, before = os.path.expanduser(location), os.environ.get(variable)  # noqa: PTH111 (it never raises)
    os.environ[variable] = folder if os.path.isdir(folder) else "/"  # noqa: PTH112 (if nothing can be written)
    try:
        import cupy
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
    return cupy


@cache
def _temporary_folder() -> str | None:
    """Return a folder that the node's ranks and later runs share, or else one that ends with this process."""
    try:
        folder = Path(tempfile.gettempdir(), f"psbd-kernels-{os.geteuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            return str(folder)
        own = tempfile.mkdtemp(prefix="psbd-kernels-")  # someone else has taken the name
    except OSError:
        return None
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own

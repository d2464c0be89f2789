"""Compiles generated kernels with Numba, and keeps them on disk in a way that is safe under MPI.

Numba's cache numbers the compiled versions of a function in a shared index. Processes that add different
versions at once can take the same number, and then load each other's code. So here every function has exactly
one version: its file is named by a hash of all that decides the machine code. Processes that compile it at once
write the same thing, each by an atomic rename. That needs no lock, which cluster file systems may lack.
"""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

from psbd.backend.cpu_source import cpu_source
from psbd.backend.kernel import Kernel, module_text, twin_modules


@cache
def compiled(kernel: Kernel) -> Any:
    """Return the kernel as a Numba function."""
    source, signature = cpu_source(kernel), _signature(kernel)
    texts = [module_text(module, ".py") for module in (__name__, *twin_modules(kernel))]
    machine = cpu_target.target_context.codegen().magic_tuple()
    identity = repr((source, signature, texts, machine, numba.__version__, sys.version))
    name = "psbd_kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:32]
    path = _folder() / f"{name}.py"
    if not path.exists():
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_text(source, encoding="utf-8")
        os.utime(draft, (0, 0))  # Numba may compare times, so every writer's file gets the same
        draft.replace(path)
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    exec(compile(source, path, "exec"), module.__dict__)
    return numba.njit(signature, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(module.kernel)


def _signature(kernel: Kernel) -> Any:
    def numba_type(dtype: str, is_array: bool, written: bool) -> Any:
        scalar = getattr(numba.types, dtype)
        return numba.types.Array(scalar, 1, "C", readonly=not written) if is_array else scalar

    products = numba_type(kernel.rows.dtype, True, True) if kernel.rows else numba.types.none
    return numba.types.void(numba.types.int64, products, *(numba_type(*p[1:]) for p in kernel.parameters))


@cache
def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("PSBD_CACHE_DIR") or f"{caches}/psbd").expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    folder = Path(tempfile.mkdtemp(prefix="psbd-"))  # compute nodes often have a read-only home, or none
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder

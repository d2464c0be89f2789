"""Compiles generated kernels with Numba, and keeps them on disk.

Numba's own cache is not used. It numbers a function's versions in a shared index, so ranks that compile at once can
load each other's code, and it loads a damaged file. Here a kernel is one file, named by a hash of all that decides its
machine code.
"""

import hashlib
import os
import pickle
import sys
from functools import cache
from types import ModuleType
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from psbd.backend.codegen.cache_folder import CacheFolder
from psbd.backend.codegen.cpu_source import cpu_source
from psbd.backend.codegen.kernel import Kernel, module_text, twin_modules


@cache
def compiled(kernel: Kernel) -> Any:
    """Return the kernel as a Numba function."""
    source, signature = cpu_source(kernel), _signature(kernel)
    texts = [module_text(module, ".py") for module in (__name__, *twin_modules(kernel))]
    identity = repr((source, signature, texts, _machine(), numba.__version__, sys.version))
    name = "psbd_kernel_" + hashlib.sha256(identity.encode()).hexdigest()[:32]
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, f"<{name}>", "exec"), module.__dict__)
    function = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(module.kernel)

    def make() -> bytes:
        function.compile(signature)
        return bytes(serialize.dumps(function.overloads[signature.args]._reduce()))

    # Numba has no public call that turns a compiled function into bytes and back.
    with global_compiler_lock:
        stored = _folder().fetch(name, make)
        if not function.overloads:
            function.targetctx.refresh()
            function.add_overload(CompileResult._rebuild(function.targetctx, *pickle.loads(stored)))
    function.disable_compile()
    return function


@cache
def _machine() -> tuple[Any, ...]:
    """Return what Numba compiles for: this processor, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES say otherwise."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if name is None:
        name = llvm.get_host_cpu_name()
    if features is None:
        try:
            features = llvm.get_host_cpu_features().flatten(), bool(numba.config.ENABLE_AVX)
        except RuntimeError:  # LLVM cannot tell on some platforms, and Numba then assumes none
            features = ""
    return llvm.get_process_triple(), name, features


def _signature(kernel: Kernel) -> Any:
    def numba_type(dtype: str, is_array: bool, written: bool) -> Any:
        scalar = getattr(numba.types, dtype)
        return numba.types.Array(scalar, 1, "C", readonly=not written) if is_array else scalar

    products = numba_type(kernel.rows.dtype, True, True) if kernel.rows else numba.types.none
    return numba.types.void(numba.types.int64, products, *(numba_type(*p[1:]) for p in kernel.parameters))


@cache
def _folder() -> CacheFolder:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return CacheFolder(os.environ.get("PSBD_CACHE_DIR") or f"{caches}/psbd", "PSBD_CACHE_DIR")

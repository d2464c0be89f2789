"""Makes CuPy's kernel cache as safe as the CPU's. It holds our kernels and those of CuPy's array operations."""

import os
import tempfile

from cupy.cuda import compiler

from psbd.backend.codegen.cache_folder import CacheFolder

_LONGEST_SOURCE = 2**18  # bytes


class _CupyCache(CacheFolder):
    """CuPy's own folder and file format, behind the two methods that it asks of a cache."""

    def load(self, name: str) -> bytes | None:
        return self.read(name)

    def save(self, name: str, cubin: bytes, source: str) -> None:
        self.write(name, cubin)


def guard_kernel_cache() -> CacheFolder:
    """Replace CuPy's cache, which loads files whoever wrote them, and raises if it cannot write one. Return ours."""
    folder = _CupyCache(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache", "CUPY_CACHE_DIR")
    compiler._set_kernel_cache_backend(folder)  # there is no public call
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_LONGEST_SOURCE))
    except OSError:  # CuPy would write each source to a temporary file
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    return folder

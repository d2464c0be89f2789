"""Makes CuPy's kernel cache as safe as the CPU's. It holds our kernels and those of CuPy's array operations."""

import os
import tempfile
import threading
from functools import cache

from cupy.cuda import compiler

from psbd.backend.codegen.cache_folder import CacheFolder
from psbd.utils.folders import usable_cache_location

_LONGEST_SOURCE = 2**18  # bytes


class _CupyCache(CacheFolder):
    """CuPy's own folder and file format, behind the two methods that it asks of a cache.

    After a `load` that finds nothing, CuPy compiles and calls `save`. The node's other ranks wait for that.
    """

    _of_thread = threading.local()

    def load(self, name: str) -> bytes | None:
        self._release_own()  # a kernel that did not compile was never saved
        content = self.await_or_claim(name)
        self._of_thread.claimed = name if content is None else None
        return content

    def save(self, name: str, cubin: bytes, source: str) -> None:
        self.write(name, cubin)
        self._release_own()

    def _release_own(self) -> None:
        if name := getattr(self._of_thread, "claimed", None):
            self._of_thread.claimed = None
            self.release(name)


@cache
def guard_kernel_cache() -> CacheFolder:
    """Replace CuPy's cache, which loads files whoever wrote them, and raises if it cannot write one. Return ours."""
    folder = _CupyCache(*usable_cache_location("cuda"))
    compiler._set_kernel_cache_backend(folder)  # there is no public call
    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_LONGEST_SOURCE))
    except OSError:  # CuPy would write each source to a temporary file
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    return folder

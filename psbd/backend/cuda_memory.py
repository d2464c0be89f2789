"""Keeps CuPy's pool from starving what takes its memory from the driver: NCCL, cuBLAS, graphs and modules."""

import time
from typing import Any

RESERVE = 2**30  # bytes that the driver should have left
_TRUSTED = 1.0  # seconds for which the driver's answer holds, unless the pool grows


class GpuMemory:
    """The memory of one GPU, which must be current. The pool frees its blocks only when it fails to allocate itself."""

    def __init__(self, cupy: Any) -> None:
        self._pool, self._ask = cupy.get_default_memory_pool(), cupy.cuda.runtime.memGetInfo
        self._pool_size, self._expiry = 0, 0.0

    def free(self) -> int:
        """Return the bytes that arrays could still take, within any limit that the user has set for the pool."""
        free, limit = self._ask()[0] + self._pool.free_bytes(), self._pool.get_limit()
        return max(0, min(free, limit - self._pool.used_bytes())) if limit else free

    def make_room(self, size: int = 0) -> None:
        """Give the pool's free blocks to the driver, if it has less than `size` bytes and the reserve."""
        pool = self._pool
        is_known = not size and pool.total_bytes() <= self._pool_size and time.monotonic() < self._expiry
        if is_known or not pool.free_bytes():
            return
        if self._ask()[0] < size + RESERVE:
            pool.free_all_blocks()
            self._expiry = 0.0
        else:
            self._pool_size, self._expiry = pool.total_bytes(), time.monotonic() + _TRUSTED

"""Pinned host memory, through which a GPU copies without waiting for the host."""

import math
import weakref
from collections import defaultdict
from threading import Lock
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from psbd.backend.base import Array, Staging
from psbd.utils.dtypes import DType

_LEAST_PINNED, _PINNED_AT_ONCE = 1 << 8, 1 << 23  # bytes


def empty_pinned(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return a host array in pinned memory. `cupyx` has such a function, but importing it takes 0.4 s."""
    return np.ndarray(shape, dtype, cupy.cuda.alloc_pinned_memory(math.prod(shape) * dtype.itemsize))


class _PinnedBlocks:
    """Cuts small blocks out of large ones. CuPy's pool pins each new block by itself, which is slow."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._free: dict[int, list[NDArray[np.uint8]]] = defaultdict(list)  # by size
        self._rest = np.empty(0, np.uint8)

    def lend(self, size: int, borrower: object) -> NDArray[np.uint8]:
        """Return at least `size` bytes, which serve again once `borrower` is gone."""
        size = max(_LEAST_PINNED, 1 << (size - 1).bit_length())
        if size > _PINNED_AT_ONCE // 4:
            return empty_pinned((size,), self._rest.dtype)
        with self._lock:
            free = self._free[size]
            if not free:
                if self._rest.size < size:
                    self._rest = empty_pinned((_PINNED_AT_ONCE,), self._rest.dtype)
                free.append(self._rest[:size])
                self._rest = self._rest[size:]
            block = free.pop()
        weakref.finalize(borrower, free.append, block).atexit = False
        return block


_pinned_blocks = _PinnedBlocks()


class PinnedStaging(Staging):
    def __init__(self, array: Array) -> None:
        self.device = array
        self.host = np.ndarray(array.shape, array.dtype, _pinned_blocks.lend(array.nbytes, self))
        self._address = self.host.ctypes.data

    def download(self) -> None:
        self.device.data.copy_to_host_async(self._address, self.host.nbytes)

    def upload(self) -> None:
        self.device.data.copy_from_host_async(self._address, self.host.nbytes)

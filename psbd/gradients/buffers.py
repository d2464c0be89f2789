"""Lets psbd work in the memory of PyTorch or JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.utils import arrays
from psbd.utils.folders import import_cupy


@contextmanager
def borrowed(buffers: Sequence[Any], stream: Callable[[], int]) -> Iterator[list[Array]]:
    """Yield arrays of one device as NumPy's or CuPy's, on the same memory, with their GPU current.

    It first waits for the owner's CUDA `stream`, and in the end for CuPy's. Two waits take less time than ordering the
    streams for each array, as DLPack does.
    """
    if (gpu := arrays.gpu_of(buffers[0])) is None:
        yield [np.asarray(buffer) for buffer in buffers]
        return
    cupy = import_cupy()
    with cupy.cuda.Device(gpu):
        cupy.cuda.runtime.streamSynchronize(stream())
        try:
            yield [cupy.asarray(buffer) for buffer in buffers]
        finally:
            cupy.cuda.get_current_stream().synchronize()

"""Takes and returns the arrays of NumPy, CuPy, PyTorch and JAX, through DLPack. It never imports the last two."""

import sys
import weakref
from contextlib import nullcontext
from typing import Any, NoReturn

import numpy as np

from psbd.utils.folders import import_cupy

_ON_GPU = 2, 13  # DLPack's device types for CUDA memory, plain and managed


class Shareable:
    """Lends a rank's entries to any library's `from_dlpack`, whose stream then waits for CuPy's current one."""

    _local: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self._local.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._local.__dlpack_device__()

    def __array__(self, *_: Any, **options: Any) -> NoReturn:
        """NumPy would else wrap it as one object, and compute nonsense."""
        raise TypeError(
            f"a psbd.{type(self).__name__} is divided among the ranks: take `.local` for this rank's entries, or "
            "`.gather()` for all of them"
        )


def is_scipys_or_cupys(item: object) -> bool:
    """Whether an object is a sparse matrix or a linear operator of one of the two."""
    return _is_from("scipy", item) or _is_from("cupyx", item)


def is_on_gpu(item: Any) -> bool:
    """Whether any library's array, or a sparse matrix or operator, lives on a GPU."""
    if not hasattr(item, "__dlpack_device__"):
        return hasattr(item, "__cuda_array_interface__") or _is_from("cupyx", item)
    return item.__dlpack_device__()[0] in _ON_GPU


def gpu_of(item: Any) -> int | None:
    """Return the number of the GPU that holds an array or a sparse matrix of CuPy's, if it tells."""
    if _is_from("cupyx", item):
        item = getattr(item, "data", None)
    if not hasattr(item, "__dlpack_device__"):
        return None
    kind, number = item.__dlpack_device__()
    return int(number) if kind in _ON_GPU else None


def view(data: Any) -> Any:
    """Return any library's array as NumPy's or CuPy's, on the same memory.

    CuPy's current stream waits for the work that the library has queued.
    """
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if _is_a(data, "torch", "Tensor"):
        data = data.resolve_conj().resolve_neg()  # PyTorch may only have noted these, which DLPack cannot express
    if not is_on_gpu(data):
        is_dlpack_only = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        return np.from_dlpack(data) if is_dlpack_only else np.asarray(data)
    cupy = import_cupy()
    if isinstance(data, cupy.ndarray) or not hasattr(data, "__dlpack__"):
        return cupy.asarray(data)
    array = cupy.from_dlpack(data)
    # The owner may reuse the memory on its own stream as soon as we let go, so our kernels must have ended by then.
    weakref.finalize(array, cupy.cuda.get_current_stream().synchronize).atexit = False
    return array


def like(example: Any, array: Any) -> Any:
    """Return a NumPy or CuPy array as the kind that `example` is. It is copied only between the host and a GPU."""
    if is_on_gpu(example):
        cupy, gpu = import_cupy(), gpu_of(example)
        is_elsewhere = gpu is not None and gpu != cupy.cuda.runtime.getDevice()
        with cupy.cuda.Device(gpu) if is_elsewhere else nullcontext():
            array = cupy.asarray(array)
    elif is_on_gpu(array):
        array = array.get()
    if _is_a(example, "torch", "Tensor"):
        return sys.modules["torch"].from_dlpack(array)
    return sys.modules["jax"].dlpack.from_dlpack(array) if _is_a(example, "jax", "Array") else array


def is_aligned(array: Any) -> bool:
    """Whether a kernel can read the entries. Those that NumPy takes from a buffer or a file may start at any byte."""
    return not isinstance(array, np.ndarray) or array.flags.aligned


def copy_to_host(array: Any, out: Any) -> None:
    """Copy a NumPy or CuPy array into a contiguous one of NumPy's, of its type and shape, with no copy between."""
    if isinstance(array, np.ndarray):
        out[...] = array
    elif array.size:
        array.get(out=out)


def lacks_double(example: Any) -> bool:
    """Whether `like` would round to single precision, as JAX does unless it is told otherwise."""
    return _is_a(example, "jax", "Array") and sys.modules["jax"].dtypes.canonicalize_dtype(np.float64) != np.float64


def _is_from(package: str, item: object) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(item).__mro__)


def _is_a(item: object, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(item, getattr(sys.modules[library], name))

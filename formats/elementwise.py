"""Array steps that go entry by entry: by NumPy on the CPU, and on a GPU by kernels that compile faster than CuPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psbd.backend import Array, Backend, cpu_backend, gpu_backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_max
from psbd.utils import checks
from psbd.utils.dtypes import KERNEL_TYPES, widened


def backend_of(array: Array) -> Backend:
    return cpu_backend() if isinstance(array, np.ndarray) else gpu_backend(array.data.device_id)


def read(counts: Array) -> list[int]:
    """Wait for the device, and return a short array of int64."""
    return backend_of(counts).peek(counts).view(np.int64).tolist()


def copied(array: Array) -> Array:
    """Return a contiguous copy. CuPy's own `copy` is a kernel."""
    out = backend_of(array).xp.empty(array.shape, array.dtype)
    assign(out, array)
    return out


def cast(array: Array, dtype: Any, copy: bool = False) -> Array:
    """Return a contiguous array of `dtype`. Without `copy` it may be `array` itself."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return copied(array) if copy else array
    if not array.size:
        return backend_of(array).xp.empty(array.shape, dtype)
    if not _suits_a_kernel(array) or np.dtype(dtype).char not in KERNEL_TYPES:
        with np.errstate(over="ignore"):  # callers that need finite values look for the infinities
            return array.astype(dtype, order="C")
    backend = backend_of(array)
    out = backend.xp.empty(array.size, dtype)
    _copy(backend, out.size, 1, array, out)
    return out


def contiguous(array: Array) -> Array:
    """Return the array itself if a kernel can take it, and else a copy."""
    return cast(array, array.dtype)


def assign(target: Array, source: Array) -> None:
    """Copy an array into a contiguous one of the same shape."""
    if not target.size:
        return
    if target.dtype == source.dtype and source.flags.c_contiguous:
        backend_of(target).copy(target, source)
    elif _suits_a_kernel(source):
        _copy(backend_of(target), target.size, 1, source, target)
    else:
        target[...] = source


def take(array: Array, places: Array) -> Array:
    """Return `array[places]`, for places that are not negative."""
    if not places.size and array.ndim == 1:
        return backend_of(array).xp.empty(0, array.dtype)
    if not (_suits_a_kernel(array) and _suits_a_kernel(places)):
        return array.take(places) if array.ndim == 1 and isinstance(array, np.ndarray) else array[places]
    backend = backend_of(array)
    out = backend.xp.empty(places.size, array.dtype)
    _take(backend, out.size, 1, array, places, out)
    return out


def take_into(out: Array, array: Array, places: Array) -> None:
    """`take` without any allocation, for contiguous arrays of a kernel's types."""
    if out.size:
        _take(backend_of(out), out.size, 1, array, places, out)


def put(target: Array, places: Array, values: Array) -> None:
    """Store values at distinct places that are not negative."""
    if _suits_a_kernel(values) and _suits_a_kernel(places):
        _put(backend_of(target), values.size, 1, values, places, target)
    elif places.size:
        target[places] = values


def shifted(indices: Array, shift: int) -> Array:
    """Return contiguous integers plus a number, in their type."""
    backend = backend_of(indices)
    out = backend.xp.empty(indices.size, indices.dtype)
    _shift(backend, out.size, 1, indices, shift, out)
    return out


def conjugated(values: Array) -> Array:
    """Return the conjugates of an array that is no longer needed, in its memory."""
    if values.dtype.kind == "c" and values.size:
        _conjugate(backend_of(values), values.size, 1, values)
    return values


def magnitudes(values: Array) -> Array:
    """Return the absolute values in double precision."""
    with np.errstate(over="ignore"):
        return abs(values.astype(widened(values.dtype), copy=False))


def concatenated(parts: Sequence[Array]) -> Array:
    """Join arrays of one type. A GPU does so by plain copies."""
    out, start = backend_of(parts[0]).xp.empty(sum(part.size for part in parts), parts[0].dtype), 0
    for part in parts:
        assign(out[start : start + part.size], part)
        start += part.size
    return out


def counting(backend: Backend, first: int, size: int, dtype: Any = np.int64) -> Array:
    """Return `size` consecutive integers from `first` on."""
    if not backend.asynchronous:
        return np.arange(first, first + size, dtype=dtype)
    out = backend.xp.empty(size, dtype)
    _count(backend, size, 1, first, out)
    return out


def ones(backend: Backend, size: int) -> Array:
    return filled(backend, size, 1.0, np.float64)


def filled(backend: Backend, size: int, value: float, dtype: Any) -> Array:
    out = backend.xp.empty(size, dtype)
    _fill(backend, size, 1, float(value), out)
    return out


def first_non_finite(values: Array) -> int | None:
    """Return the position of the first NaN or infinity in a one-dimensional array."""
    if not values.size:
        return None
    if not _suits_a_kernel(values):
        return checks.first_non_finite(values)
    backend = backend_of(values)
    found = backend.xp.zeros(1, np.int64)
    _find_non_finite(backend, values.size, 1, values, values.size, found)
    (from_the_end,) = read(found)
    return values.size - from_the_end if from_the_end else None


def is_finite(value: Any) -> bool:
    """For row kernels."""
    return (value.real - value.real) + (value.imag - value.imag) == 0


def entry_at(values: Array, place: int, conjugate: int) -> Any:
    """For row kernels: return an entry, or its conjugate."""
    return values[place].conjugate() if conjugate else values[place]


def _suits_a_kernel(array: Array) -> bool:
    if not array.size or array.ndim != 1 or array.dtype.char not in KERNEL_TYPES:
        return False
    return backend_of(array).asynchronous and array.flags.c_contiguous


@RowKernel
def _copy(k: int, source: Array, target: Array) -> None:
    target[k] = source[k]


@RowKernel
def _take(k: int, array: Array, places: Array, out: Array) -> None:
    out[k] = array[places[k]]


@RowKernel
def _put(k: int, values: Array, places: Array, target: Array) -> None:
    target[places[k]] = values[k]


@RowKernel
def _shift(k: int, indices: Array, shift: int, out: Array) -> None:
    out[k] = indices[k] + shift


@RowKernel
def _conjugate(k: int, values: Array) -> None:
    values[k] = values[k].conjugate()


@RowKernel
def _count(k: int, first: int, out: Array) -> None:
    out[k] = first + k


@RowKernel
def _fill(k: int, value: float, out: Array) -> None:
    out[k] = value


@RowKernel
def _find_non_finite(k: int, values: Array, size: int, found: Array) -> None:
    if not is_finite(values[k]):
        atomic_max(found, 0, size - k)

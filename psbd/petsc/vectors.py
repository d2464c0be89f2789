"""Passes vectors between PETSc and psbd: through the host, unless both have them on one GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from psbd.utils import arrays
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


@contextmanager
def borrowed(vec: Any, desc: Descriptor) -> Iterator[Vector]:
    """Give a `Vec` as a vector that is only to be read. On one device the two share their memory."""
    if _is_on_our_gpu(vec, desc):
        yield Vector(_gpu_array(vec, "r"), desc)
        desc.ctx.backend.synchronize()
    else:
        with vec.getBuffer(readonly=True) as array:
            yield Vector(desc.ctx.backend.asarray(array), desc)


def store(x: Vector, vec: Any) -> None:
    """Copy a vector into a `Vec`."""
    if _is_on_our_gpu(vec, x.desc):
        backend, array = x.desc.ctx.backend, _gpu_array(vec, "w")
        backend.copy(array, x.local)
        backend.synchronize()
    else:
        with vec.getBuffer() as array:
            arrays.copy_to_host(x.local, array)


@contextmanager
def destroyed_after(*objects: Any) -> Iterator[tuple[Any, ...]]:
    """Collective. On several ranks PETSc keeps an object that Python merely drops, and its communicator with it."""
    try:
        yield objects
    finally:
        for item in objects:
            item.destroy()


def on_vectors(multiply: Callable[[Any, Any], object], mat: Any) -> Callable[[Vector], Any]:
    """Return PETSc's `multiply(operand, result)`, on vectors like those of `mat`, as a `LinearOperator`'s function."""

    def function(x: Vector) -> Any:
        with destroyed_after(*mat.createVecs()) as (operand, result):
            store(x, operand)
            multiply(operand, result)
            with borrowed(result, x.desc) as product:
                return product.copy()

    return function


def entries(vec: Any) -> Any:
    """Return a copy of this rank's entries, on the host."""
    with vec.getBuffer(readonly=True) as array:
        return np.array(array)


def _is_on_our_gpu(vec: Any, desc: Descriptor) -> bool:
    """The ranks may differ in this."""
    return desc.ctx.gpu is not None and desc.local_size > 0 and arrays.gpu_of(vec) == desc.ctx.gpu


def _gpu_array(vec: Any, mode: str) -> Any:
    """Return the entries of a CUDA `Vec` to read or to write, once PETSc's work on them has ended.

    Its own `__dlpack__` would ask for both, and waits for no stream.
    """
    lender = SimpleNamespace(__dlpack__=lambda **_: vec.toDLPack(mode), __dlpack_device__=vec.__dlpack_device__)
    array = arrays.view(lender)
    array.device.synchronize()
    return array

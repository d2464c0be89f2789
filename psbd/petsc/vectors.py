"""Passes vectors between PETSc and psbd: through the host, unless both have them on one GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from petsc4py import PETSc

from psbd.backend import Array
from psbd.formats.elementwise import assign
from psbd.petsc.native import vector_memory
from psbd.utils import arrays
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


@contextmanager
def borrowed(vec: Any, desc: Descriptor) -> Iterator[Vector]:
    """Give a `Vec` as a vector that is only to be read. On one device the two share their memory."""
    with _on_our_gpu(vec, "Read", desc) as array:
        if array is not None:
            yield Vector(array, desc)
            return
    with vec.getBuffer(readonly=True) as array:
        yield Vector(desc.ctx.backend.asarray(array), desc)


def store(x: Vector, vec: Any) -> None:
    """Copy a vector into a `Vec`."""
    with _on_our_gpu(vec, "Write", x.desc) as array:
        if array is not None:
            return assign(array, x.local)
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


@contextmanager
def _on_our_gpu(vec: Any, access: Literal["Read", "Write"], desc: Descriptor) -> Iterator[Array]:
    """Lend the entries of a `Vec`, between PETSc's work on them, or None if they are elsewhere. Ranks may differ."""
    gpu, backend, dtype = desc.ctx.gpu, desc.ctx.backend, np.dtype(PETSc.ScalarType)
    if gpu is None or not desc.local_size or "cuda" not in vec.getType():
        yield None
        return
    cuda = backend.xp.cuda
    with vector_memory(vec, access) as (address, is_on_device):
        if not is_on_device or cuda.runtime.pointerGetAttributes(address).device != gpu:
            yield None
            return
        with cuda.Device(gpu) as device:
            device.synchronize()
            memory = cuda.UnownedMemory(address, desc.local_size * dtype.itemsize, None, gpu)
            yield backend.xp.ndarray(desc.local_size, dtype, cuda.MemoryPointer(memory, 0))
            backend.synchronize()

"""Passes vectors between PETSc and psbd: through the host, unless both have them on one GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import numpy as np
from petsc4py import PETSc

from psbd.backend import Array
from psbd.backend.current import CURRENT
from psbd.context import Context
from psbd.formats.elementwise import assign
from psbd.petsc.native import vector_memory
from psbd.utils import arrays
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector

T = TypeVar("T")


def with_gpu_of(ctx: Context, function: Callable[[], T]) -> T:
    """Call what uses the back end and is no public name of psbd. PETSc's own calls need its GPU to stay current."""
    return CURRENT.restoring(ctx.gpu, function, (), {})


@contextmanager
def borrowed(vec: Any, desc: Descriptor) -> Iterator[Vector]:
    """Give a `Vec` as a vector that is only to be read. On one device the two share their memory."""
    with _shared(vec, "Read", desc) as array:
        if array is not None:
            yield Vector(array, desc)
            return
    with vec.getBuffer(readonly=True) as array:
        yield Vector(with_gpu_of(desc.ctx, lambda: desc.ctx.backend.asarray(array)), desc)


def store(x: Vector, vec: Any) -> None:
    """Copy a vector into a `Vec`."""
    with _shared(vec, "Write", x.desc) as array:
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
def on_our_gpu(address: int | None, size: int, ctx: Context, owner: object = None) -> Iterator[Array]:
    """Lend scalars in a device's memory, between PETSc's work on them, or None if that is not our GPU's."""
    cuda, dtype = ctx.backend.xp.cuda, np.dtype(PETSc.ScalarType)
    if not address or cuda.runtime.pointerGetAttributes(address).device != ctx.gpu:
        yield None
        return
    with cuda.Device(ctx.gpu) as device:
        device.synchronize()
        memory = cuda.UnownedMemory(address, size * dtype.itemsize, owner, ctx.gpu)
        yield ctx.backend.xp.ndarray(size, dtype, cuda.MemoryPointer(memory, 0))
        ctx.backend.synchronize()


@contextmanager
def _shared(vec: Any, access: Literal["Read", "Write"], desc: Descriptor) -> Iterator[Array]:
    """Lend the entries of a `Vec` on our GPU, or None if they are elsewhere. Ranks may differ."""
    if desc.ctx.gpu is None or not desc.local_size or "cuda" not in vec.getType():
        yield None
        return
    with vector_memory(vec, access) as address, on_our_gpu(address, desc.local_size, desc.ctx) as array:
        yield array

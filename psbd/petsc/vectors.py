"""Passes vectors between PETSc and psbd."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from psbd.utils import arrays
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


@contextmanager
def borrowed(vec: Any, desc: Descriptor) -> Iterator[Vector]:
    """Give a `Vec` as a vector that is only to be read. On the CPU the two share their memory. Collective."""
    with vec.getBuffer(readonly=True) as array:
        yield Vector(array, desc) if desc.ctx.device == "cpu" else Vector.from_local(array, desc)


def store(x: Vector, vec: Any) -> None:
    """Copy a vector into a `Vec`."""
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
            return entries(result)

    return function


def entries(vec: Any) -> Any:
    """Return a copy of this rank's entries, on the host."""
    with vec.getBuffer(readonly=True) as array:
        return np.array(array)

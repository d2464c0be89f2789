"""Whole arrays of other libraries in place of vectors, on one rank."""

from typing import Any

from psbd.backend import Array
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


def require_one_rank(desc: Descriptor, what: str) -> None:
    if desc.ctx.size > 1:
        raise InputError(
            f"{what} can be another library's only on one rank, but the matrix is spread over {desc.ctx.size}: use "
            "psbd's own vectors and matrices, or make the matrix on psbd.Context(MPI.COMM_SELF)"
        )


def whole_array(data: Any, desc: Descriptor, what: str, may_be_several: bool = True) -> Array:
    """Return a view of an array that holds a whole vector, or one in each column."""
    require_one_rank(desc, what)
    array, n = checks.numeric_array(data, what), desc.size
    is_several = may_be_several and array.ndim == 2 and array.shape[0] == n and array.shape[1]
    if array.shape not in ((n,), (n, 1)) and not is_several:
        raise InputError(
            f"{what} must have the shape ({n},) or ({n}, {'k' if may_be_several else 1}), not {array.shape}"
        )
    return array


def as_vectors(array: Array, desc: Descriptor) -> list[Vector]:
    """Return the columns of a `whole_array`. They use its memory where kernels can, so they are only to be read."""
    vectors = []
    for column in array.T if array.ndim == 2 else [array]:
        is_usable = desc.map.is_consecutive and not checks.obstacle_to_sharing(column, desc.ctx.device)
        vectors.append(
            Vector(desc.ctx.backend.asarray(column), desc) if is_usable else Vector.from_global(column, desc)
        )
    return vectors


def as_array(x: Vector) -> Array:
    """Return a vector of one rank in the user's numbering, on its device. It may be the vector's own array."""
    return x.local if x.desc.map.is_consecutive else x.desc.ctx.backend.asarray(x.gather())

"""Takes the right-hand sides and first guesses of a call apart, into one system each. Nothing here is collective."""

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.solvers.preparation import MOST_COLUMNS
from psbd.utils import checks
from psbd.utils.dtypes import DType, single_type
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector


class Side(NamedTuple):
    """A rank's entries of a right-hand side, and a copy of its first guess or None, in the type of their solve."""

    b: Array
    x0: Array


def are_vectors(given: Any) -> bool:
    """Whether it is one or several of psbd's vectors, and no array."""
    return isinstance(given, MultiVector) or isinstance(_listed(given)[0], Vector)


def checked_sides(b: Any, x0: Any, desc: Descriptor, least_type: DType, is_single: bool) -> list[Side]:
    """Return one for each vector of b. One x0 serves for all. With `is_single` all have single precision."""
    sides: list[Array] = []
    for given in [b] if isinstance(b, MultiVector) else _listed(b):
        if not isinstance(b, MultiVector):
            checks.instance(given, Vector, "b")
        desc.require_equal(given.desc, "b", "the matrix's rows")
        dtype = np.promote_types(least_type, given.dtype)
        local = given.local.astype(single_type(dtype) if is_single else dtype, copy=False)
        sides.extend(local.T if local.ndim == 2 else [local])
    if x0 is None:
        return [Side(side, None) for side in sides]
    guesses = _listed(x0) if isinstance(x0, MultiVector | list | tuple) else [x0] * len(sides)
    if len(guesses) != len(sides):
        raise InputError(f"there are {len(sides)} right-hand sides, but x0 holds {len(guesses)} vectors")
    return [Side(side, _first_guess(guess, desc, side.dtype)) for side, guess in zip(sides, guesses, strict=True)]


def alike(sides: list[Side], first: int) -> list[Side]:
    """Return those from `first` on that have its type, up to as many as a group can take."""
    dtype = sides[first].b.dtype
    return list(takewhile(lambda side: side.b.dtype == dtype, sides[first : first + MOST_COLUMNS]))


def _first_guess(guess: Any, desc: Descriptor, dtype: DType) -> Array:
    if guess is None:
        return None
    desc.require_equal(checks.instance(guess, Vector, "x0").desc, "x0", "the matrix's columns")
    return checks.converted(guess.local, dtype, "the entries of x0")


def _listed(vectors: Any) -> list[Any]:
    is_list = isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], Vector)
    return list(vectors) if is_list or isinstance(vectors, MultiVector) else [vectors]

"""Steps on the host's arrays of integers, for orders and symbolic analyses."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.formats import CSR
from psbd.formats.scan import offsets_of

Integers: TypeAlias = NDArray[Any]


def grouped(keys: Integers, count: int) -> tuple[Integers, Integers]:
    """Sort by counting. Return where the positions with each key below `count` start, and those positions."""
    groups = CSR(cpu_backend(), (1, count), np.array([0, keys.size]), keys, keys).transposed_places()
    return groups.row_offsets, groups.values


def inverse_permutation(permutation: Integers) -> Integers:
    result = np.empty(permutation.size, np.int64)
    result[permutation] = np.arange(permutation.size)
    return result


def starts_of(lengths: Integers) -> Integers:
    return offsets_of(cpu_backend(), lengths)

"""Steps on the host's arrays of integers, of which the symbolic analysis consists."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.formats import CSR
from psbd.formats.scan import offsets_of
from psbd.fusion import run_twin

Integers: TypeAlias = NDArray[Any]


def on_host(name: str, *arguments: Any) -> Integers:
    """Run a function of host.py, and return its last argument. Others that it writes are marked as `Scratch`."""
    run_twin(cpu_backend(), Twin("psbd.factorization.direct.host", name), arguments[:-1], arguments[-1])
    return arguments[-1]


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

"""For row kernels: the factors that scale a matrix's entries to 1."""

import math

from psbd.backend import Array
from psbd.backend.codegen.teams import share, team_max

_LARGEST_FACTOR = 1e304
_NEGLIGIBLE = 1e-30  # of its row, for a diagonal entry


def size_of(value: complex) -> float:
    """Return a magnitude that needs no root."""
    return abs(value.real) + abs(value.imag)


def factor_for(size: float) -> float:
    """Return the factor that scales a size to 1, as far as that is safe."""
    return min(max(1 / size, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR) if size > 0 else 1.0


def diagonal_factor(i: int, offsets: Array, columns: Array, values: Array) -> float:
    """Return the factor of both a row and its column that scales its diagonal entry, or without one its largest."""
    largest, diagonal = 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        largest, diagonal = max(largest, size_of(values[k])), size_of(values[k]) if columns[k] == i else diagonal
    largest, diagonal = team_max(largest), team_max(diagonal)
    return factor_for(math.sqrt(diagonal if diagonal > _NEGLIGIBLE * largest else largest))

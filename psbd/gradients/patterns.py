"""The index arrays of another library's sparse matrix, on one device."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.formats import checked
from psbd.formats.elementwise import cast
from psbd.formats.runs import run_of_each
from psbd.utils.errors import InputError


class Form(NamedTuple):
    """What two index arrays mean: rows and columns for `coo`, and offsets and indices for `csr` and `csc`."""

    format: str
    size: int
    may_be_padded: bool = False  # with entries behind the last offset, or at an index from `size` on, as in JAX
    must_be_sorted: bool = False  # within each compressed row, and without duplicates

    def entries(self, backend: Backend, first: Array, second: Array) -> tuple[Array, Array, Array]:
        """Check the arrays. Return rows, columns and, if there is padding, where these stand among the values."""
        if self.format != "coo":
            self._check_offsets(first, second.size)
            first = run_of_each(backend, cast(first, np.int64))
        stored, second, places = second.size, second[: first.size], None
        if self.may_be_padded:
            is_inside = (first < self.size) & (second < self.size)
            if first.size < stored or not is_inside.all():
                places = backend.xp.flatnonzero(is_inside)
                first, second = first[places], second[places]
        rows, columns = (second, first) if self.format == "csc" else (first, second)
        rows = checked.index_array(backend, rows, self.size, "row index")
        columns = checked.index_array(backend, columns, self.size, "column index")
        if self.must_be_sorted and ((first[1:] == first[:-1]) & (second[1:] <= second[:-1])).any():
            raise InputError(
                f"the indices of a {self.format} tensor must ascend in each row or column, without duplicates, or "
                "PyTorch gives their gradients to other entries: sort them, or pass a COO tensor"
            )
        return rows, columns, places

    def _check_offsets(self, offsets: Array, count: int) -> None:
        if offsets.shape != (self.size + 1,):
            raise InputError(f"a {self.format} matrix needs {self.size + 1} offsets, but has {offsets.size}")
        begin, end = int(offsets[0]), int(offsets[-1])
        if begin or end > count or (end < count and not self.may_be_padded) or (offsets[1:] < offsets[:-1]).any():
            raise InputError(
                f"the offsets of a {self.format} matrix must rise from 0 to {count}, the number of its entries, but "
                f"they go from {begin} to {end}, or fall"
            )


def require_system(matrix_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> None:
    if len(matrix_shape) != 2 or matrix_shape[0] != matrix_shape[1]:
        raise InputError(f"A must be one square matrix, but has shape {matrix_shape}")
    if len(b_shape) not in (1, 2) or b_shape[0] != matrix_shape[0]:
        n = matrix_shape[0]
        raise InputError(f"b must have the shape ({n},) or ({n}, k), not {b_shape}")

"""Checked access to a format's raw arrays, which may come from any code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.utils import checks
from psbd.utils.errors import InputError


def checked_base(index_base: object) -> int:
    if checks.whole_number(index_base, "index_base") > 1:
        raise InputError(f"index_base must be 0 or 1, not {index_base}")
    return int(index_base == 1)


class RawArrays:
    """The arrays that `from_arrays` was given. Each method returns one of them, after its checks."""

    def __init__(self, arrays: Mapping[str, Any], shape: tuple[int, int], index_base: int, backend: Backend) -> None:
        self._arrays = arrays
        self._base = checked_base(index_base)
        self.shape = shape
        self.backend = backend

    def array(self, name: str, *shape: int | None) -> Array:
        """Return an array on the device. None in `shape` stands for any size."""
        if name not in self._arrays:
            raise InputError(f"the raw arrays lack '{name}'")
        array = checks.numeric_array(self._arrays[name], f"'{name}'")
        if array.ndim != len(shape) or any(size not in (None, array.shape[k]) for k, size in enumerate(shape)):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"'{name}' has shape {array.shape}, but should have ({wanted})")
        return self.backend.asarray(array)

    def integers(self, name: str, *shape: int | None) -> Array:
        array = self.array(name, *shape)
        if array.size and array.dtype.kind not in "iu":
            raise InputError(f"'{name}' must hold integers, not {array.dtype}")
        return array.astype(np.int64)

    def number(self, name: str) -> int:
        return int(self.integers(name))

    def indices(self, name: str, *shape: int | None) -> Array:
        """Return indices that count from 0."""
        return self.integers(name, *shape) - self._base

    def offsets(self, name: str, runs: int, total: int) -> Array:
        """Return the offsets, counting from 0, of `runs` runs that together hold `total` entries."""
        offsets = self.indices(name, runs + 1)
        if int(offsets[0]) != 0 or int(offsets[-1]) != total or (offsets[1:] < offsets[:-1]).any():
            raise InputError(
                f"with index base {self._base}, '{name}' must rise from {self._base} to {total + self._base}, "
                f"but it goes from {int(offsets[0]) + self._base} to {int(offsets[-1]) + self._base}, or falls"
            )
        return offsets

    def row_lengths(self, most: Array) -> Array:
        lengths = self.integers("row_lengths", self.shape[0])
        if ((lengths < 0) | (lengths > most)).any():
            raise InputError("'row_lengths' must lie between 0 and the number of slots that each row has")
        return lengths

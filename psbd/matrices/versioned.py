"""A cache for what follows from a matrix's values."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Versioned(Generic[T]):
    """Holds one result, and the version of the values that it was computed for."""

    def __init__(self) -> None:
        self._kept: tuple[int, T] | None = None

    def get(self, version: int, compute: Callable[[], T]) -> T:
        """Return the result for this version. `compute` is called only if the one held is for another."""
        if self._kept is None or self._kept[0] != version:
            self._kept = version, compute()
        return self._kept[1]

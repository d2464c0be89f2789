"""Row kernels: loops that are written once, in a typed subset of Python, for both back ends.

docs/kernels.md describes the language. `language` translates it, and `teams` has the functions that it adds to Python.
"""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

from psbd.backend.base import Backend
from psbd.backend.codegen.kernel import Grid, Kernel, kinds_of, whole_kernel
from psbd.backend.codegen.language.functions import translate
from psbd.backend.codegen.language.scope import KernelError

__all__ = ["KernelError", "RowKernel"]


class RowKernel:
    """Turn a function of a row's number, and then of arrays and numbers, into a kernel. Use it as a decorator.

    The function is checked and translated at the first call with each set of argument types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._loaded: dict[tuple[Any, ...], tuple[Any, bool, bool]] = {}

    def __call__(self, backend: Backend, rows: int, lanes: int, *arguments: Any) -> None:
        """Run the function for each row. Not collective.

        Parameters
        ----------
        backend : Backend
            The device that holds the arrays.
        rows : int
            The number of rows.
        lanes : int
            How many GPU threads share a row: a power of two up to 32. A kernel with an atomic operation outside a
            `share` always gets one, since each thread would repeat the operation.
        *arguments : array or number
            The function's arguments after the row. Arrays are contiguous and one-dimensional.

        Raises
        ------
        KernelError
            If the function is not in the kernel language, for arguments of these types.
        """
        array = backend.xp.ndarray
        key = (backend, *[item.dtype if isinstance(item, array) else type(item) for item in arguments])
        loaded, has_unshared_atomics, has_none = self._loaded.get(key) or self._load(backend, key, arguments)
        if has_unshared_atomics:
            lanes = 1
        given = [item for item in arguments if item is not None] if has_none else arguments
        backend.launch(loaded, rows, lanes * rows, (lanes, *given))

    def translated(self, kinds: Sequence[Any]) -> tuple[Kernel, bool]:
        """Return the kernel for arguments of the kinds that `kinds_of` gives, and whether it needs teams of one."""
        twin, written, has_unshared_atomics = translate(self.function, kinds)
        return whole_kernel(twin, (int, *kinds), written, Grid().block), has_unshared_atomics

    def _load(self, backend: Backend, key: tuple[Any, ...], arguments: Sequence[Any]) -> tuple[Any, bool, bool]:
        kinds = kinds_of(arguments)
        kernel, has_unshared_atomics = self.translated(kinds)
        self._loaded[key] = backend.load(kernel, 0), has_unshared_atomics, NoneType in kinds
        return self._loaded[key]

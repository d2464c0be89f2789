"""Row kernels: loops that are written once, in a typed subset of Python, for both back ends.

docs/kernels.md describes the language. `language` translates it, and `teams` has the functions that it adds to Python.
"""

from collections.abc import Callable
from typing import Any

from psbd.backend.base import Backend
from psbd.backend.codegen.kernel import Grid, kinds_of
from psbd.backend.codegen.language.functions import Translation, translate
from psbd.backend.codegen.language.scope import KernelError

__all__ = ["KernelError", "RowKernel"]


class RowKernel:
    """Turn a function of a row's number, and then of arrays and numbers, into a kernel. Use it as a decorator.

    The function is checked and translated at the first call with each set of argument types.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._translations: dict[tuple[Any, ...], Translation] = {}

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
        kinds = kinds_of(arguments)
        if kinds not in self._translations:
            self._translations[kinds] = translate(self.function, kinds)
        twin, written, has_unshared_atomics = self._translations[kinds]
        if has_unshared_atomics:
            lanes = 1
        backend.launch(twin, (lanes, *arguments), written, rows, Grid(lanes * rows))

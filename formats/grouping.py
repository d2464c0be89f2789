"""Brings values into the order of their keys, and combines those that share one."""

from collections.abc import Callable

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.elementwise import read, take
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import narrowed, runs_of_equal
from psbd.fusion import Buffer, Routines, Rows
from psbd.utils.errors import InputError

_KERNEL = Twin("psbd.formats.kernels.csr", "group_sums")


class Grouping:
    """The way from values in the order of some keys to one value for each distinct key, in ascending order.

    Sums are taken in a fixed order. CuPy's own ways use atomics, or differences of prefix sums.
    """

    def __init__(self, backend: Backend, count: int, order: Array, starts: Array) -> None:
        self._backend, self._count, self._order, self._starts = backend, count, order, starts
        self._routines = Routines(backend)

    @classmethod
    def of(
        cls, backend: Backend, keys: Array, keep_last: bool = False, argsort: Callable[[], Array] | None = None
    ) -> tuple[Array, "Grouping"]:
        """Return the distinct keys and their grouping, which adds a key's values or keeps the last of them.

        `argsort` is a quicker way to their stable order, if the caller has one.
        """
        xp, count = backend.xp, keys.size
        if count < 2 or _ascend(backend, keys):
            return keys, cls(backend, count, None, None)
        order = narrowed(argsort() if argsort else xp.argsort(keys, kind="stable"), count)
        keys = take(keys, order)
        starts = runs_of_equal(backend, keys)
        if starts.size > count:
            return keys, cls(backend, count, order, None)
        keys = take(keys, starts[:-1])
        if keep_last:
            return keys, cls(backend, count, order[starts[1:] - 1], None)
        return keys, cls(backend, count, order, narrowed(starts, count))

    def taking(self, positions: Array, count: int) -> "Grouping":
        """Return this grouping for `count` values, of which key k has the one at `positions[k]`."""
        order = positions if self._order is None else take(positions, self._order)
        return Grouping(self._backend, count, narrowed(order, count), self._starts)

    def repeated(self) -> slice | None:
        """Return where one of the keys stood whose values are added, if there is any."""
        if self._starts is None:
            return None
        position = int(self._order[self._starts[(self._starts[1:] - self._starts[:-1] > 1).argmax()]])
        return slice(position, position + 1)

    def __call__(self, values: Array) -> Array:
        """Return the keys' values. If they are in order already, that is `values` itself."""
        if values.size != self._count:
            raise InputError(f"the matrix was made of {self._count} entries, but {values.size} values were given")
        if self._starts is None:
            return values if self._order is None else take(values, self._order)
        sums = self._backend.xp.empty(self._starts.size - 1, values.dtype)
        self._routines.run(self._record_sums, self._backend.xp.ascontiguousarray(values), sums)
        return sums

    def _record_sums(self, values: Buffer, sums: Buffer) -> None:
        size = sums.cell.length
        lanes = lanes_for(self._order.size, size)
        sums[:] = Rows(_KERNEL, (self._starts, self._order, lanes), values, size, sums.dtype, Grid(lanes * size))


def _ascend(backend: Backend, keys: Array) -> bool:
    if not backend.asynchronous:
        return bool((keys[1:] > keys[:-1]).all())
    found = backend.xp.zeros(1, np.int64)
    _find_descent(backend, keys.size - 1, 1, keys, found)
    return not read(found)[0]


@RowKernel
def _find_descent(k: int, keys: Array, found: Array) -> None:
    if keys[k + 1] <= keys[k] and not found[0]:
        found[0] = 1

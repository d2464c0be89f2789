"""A strict triangle that consists of a few whole diagonals, as a stencil's does."""

import numpy as np

from psbd.backend import Array
from psbd.formats.csr import CSR
from psbd.formats.device_map import DeviceMap
from psbd.formats.runs import narrowed, run_of_each, spread
from psbd.fusion import Buffer, Value, as_argument, select

_MOST_DIAGONALS = 16
_MOST_PADDING = 1.3


class Diagonals(DeviceMap):
    """Its product reads no index. HDIA must wait for its own, which a triangle's short rows do not hide.

    Padding multiplies entries of x by zero, so a NaN in x may spread further than in a format.
    """

    def __init__(self, N: CSR, rows: Array, distances: Array, offsets: Array) -> None:
        super().__init__(N.backend, N.shape, N.dtype)
        self._offsets, self._size = offsets.tolist(), offsets.size * N.shape[0]
        self._places = narrowed(N.backend.xp.searchsorted(offsets, distances) * N.shape[0] + rows, self._size)
        self.set_values(N.values)

    @classmethod
    def of(cls, N: CSR) -> "Diagonals | None":
        """Return None if the triangle is of another kind."""
        xp, n, rows = N.backend.xp, N.shape[0], run_of_each(N.backend, N.row_offsets)
        distances, is_used = N.columns - rows, xp.zeros(2 * n, bool)
        is_used[distances + n] = True
        offsets = xp.flatnonzero(is_used) - n
        fits = 0 < offsets.size <= _MOST_DIAGONALS and offsets.size * n <= _MOST_PADDING * N.nnz
        return cls(N, rows, distances, offsets) if fits else None

    def set_values(self, values: Array) -> None:
        """Take new values, in CSR's order, for the recordings that follow."""
        self._diagonals = list(spread(self.backend, values, self._places, self._size).reshape(-1, self.shape[0]))

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        dtype, n, terms = np.result_type(self.dtype, x.dtype, out.dtype), as_argument(self.shape[0]), []
        for offset, diagonal in zip(self._offsets, self._diagonals, strict=True):
            columns = out.positions + as_argument(offset)
            entries = x[select(columns >= 0 if offset < 0 else columns < n, columns, 0)]
            terms.append(x.program.constant(diagonal).astype(dtype) * entries)
        product = sum(terms[1:], terms[0])
        product = product if alpha is None else alpha * product
        out[:] = product if plus is None else product + plus

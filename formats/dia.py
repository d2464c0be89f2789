"""A strict triangle that consists of a few whole diagonals, as a stencil's does."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.csr import CSR
from psbd.formats.device_map import DeviceMap
from psbd.formats.runs import positions_of
from psbd.fusion import Buffer, Value, as_argument, axpy, select

_MOST_DIAGONALS = 16
_MOST_PADDING = 1.3


class Diagonals(DeviceMap):
    """Its product reads no index. HDIA must wait for its own, which a triangle's short rows do not hide.

    Padding multiplies entries of x by zero, so a NaN in x may spread further than in a format.
    """

    def __init__(self, N: CSR, offsets: list[int]) -> None:
        super().__init__(N.backend, N.shape, N.dtype)
        self._offsets, self._pattern = offsets, (N.row_offsets, N.columns, N.backend.asarray(np.array(offsets)))
        self.set_values(N.values)

    @classmethod
    def of(cls, N: CSR) -> "Diagonals | None":
        """Return None if the triangle is of another kind."""
        backend, n = N.backend, N.shape[0]
        is_used = backend.xp.zeros(2 * n, np.int32)
        N.each_row(_mark_diagonals, n, is_used)
        used = positions_of(backend, is_used)
        fits = 0 < used.size <= _MOST_DIAGONALS and used.size * n <= _MOST_PADDING * N.nnz
        return cls(N, (backend.to_host(used) - n).tolist()) if fits else None

    def set_values(self, values: Array) -> None:
        """Take new values, in CSR's order, for the recordings that follow."""
        n = self.shape[0]
        stored = self.backend.xp.zeros(len(self._offsets) * n, values.dtype)
        _spread(self.backend, n, 1, *self._pattern, n, values, stored)
        self._diagonals = list(stored.reshape(-1, n))

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        dtype, n, terms = np.result_type(self.dtype, x.dtype, out.dtype), as_argument(self.shape[0]), []
        for offset, diagonal in zip(self._offsets, self._diagonals, strict=True):
            columns = out.positions + as_argument(offset)
            entries = x[select(columns >= 0 if offset < 0 else columns < n, columns, 0)]
            terms.append(x.program.constant(diagonal).astype(dtype) * entries)
        out[:] = axpy(alpha, sum(terms[1:], terms[0]), plus)


@RowKernel
def _mark_diagonals(i: int, offsets: Array, columns: Array, n: int, is_used: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        if not is_used[columns[k] - i + n]:
            is_used[columns[k] - i + n] = 1  # all rows store the same


@RowKernel
def _spread(i: int, offsets: Array, columns: Array, distances: Array, n: int, values: Array, stored: Array) -> None:
    for k in range(offsets[i], offsets[i + 1]):
        diagonal = 0
        while distances[diagonal] != columns[k] - i:
            diagonal += 1
        stored[diagonal * n + i] = values[k]

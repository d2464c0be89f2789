"""Products with several vectors that read the matrix once for every eight."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.formats.device_map import DeviceMap
from psbd.fusion import Buffer, Several, Value

VECTORS_AT_ONCE = 8  # whose sums a GPU thread keeps in registers


class SeveralAtOnce(DeviceMap):
    """A map whose `_record_apply` also takes `Several` vectors."""

    wants_contiguous_vectors = False  # whether several vectors are worth a copy to column order

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if x.ndim == 1:
            return super()._multiply(x, out, alpha, beta)
        (flat_x, *x_steps), (flat_out, *out_steps) = _flattened(x), _flattened(out)
        for first in range(0, x.shape[1], VECTORS_AT_ONCE):
            count = min(VECTORS_AT_ONCE, x.shape[1] - first)
            group, steps = flat_x[first * x_steps[1] :], x_steps
            if self.wants_contiguous_vectors and x_steps[0] > 1:
                vectors = self.backend.xp.empty((count, x.shape[0]), x.dtype)
                self._routines.run(_record_unzip, group, np.int64(x_steps[0]), *vectors)
                group, steps = vectors.ravel(), [1, x.shape[0]]
            arrays = group, flat_out[first * out_steps[1] :]
            self._run_product(self._record_several, count, *arrays, alpha, beta, *map(np.int64, steps + out_steps))

    def _record_several(self, count: int, x: Buffer, out: Buffer, alpha: Value, beta: Value, *steps: Value) -> None:
        self._record_apply(Several(x, count, steps), out, alpha, beta)


def _flattened(array: Array) -> tuple[Array, int, int]:
    """Return a view of a contiguous matrix in memory order, and its steps between rows and between columns."""
    if array.flags.f_contiguous:
        return array.T.ravel(), 1, array.shape[0]
    return array.ravel(), array.shape[1], 1


def _record_unzip(rows: Buffer, step: Value, *vectors: Buffer) -> None:
    for k, vector in enumerate(vectors):
        vector[:] = rows[vectors[0].positions * step + k]

"""The transpose of a pattern in compressed rows, on one device."""

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Twin
from psbd.formats.runs import run_of_each
from psbd.fusion import Scratch, run_twin


def transposed_pattern(backend: Backend, offsets: Array, columns: Array, width: int) -> tuple[Array, Array, Array]:
    """Return the transpose's row offsets and sorted columns, and the place that each of its entries had."""
    xp = backend.xp
    if xp is not np:  # the rows are in order already, so a stable sort is enough
        places = xp.argsort(columns, kind="stable").astype(offsets.dtype)
        starts = xp.searchsorted(columns[places], xp.arange(width + 1, dtype=np.int32))
        return starts, run_of_each(backend, offsets).astype(np.int32)[places], places
    starts, places = xp.zeros(width + 1, offsets.dtype), xp.empty(columns.size, offsets.dtype)
    rows = xp.empty(columns.size, np.int32)
    arguments = offsets, columns, Scratch(starts), Scratch(rows)
    run_twin(backend, Twin("psbd.formats.kernels.host", "transpose"), arguments, places)
    return starts, rows, places

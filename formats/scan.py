"""Prefix sums, in one kernel."""

from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.fusion import Scratch, run_twin

_KERNEL = Twin("psbd.formats.kernels.scan", "prefix_sums")
_PER_THREAD = 16  # lengths; the kernel holds the same number


def offsets_of(backend: Backend, lengths: Array, dtype: Any = np.int64) -> Array:
    """Return where each of consecutive runs starts, and last where they end. `dtype` must hold that."""
    xp, size = backend.xp, lengths.size + 1
    offsets = xp.empty(size, dtype)
    if not backend.asynchronous:
        offsets[0] = 0
        np.cumsum(lengths, dtype=dtype, out=offsets[1:])
        return offsets
    if lengths.dtype.kind == "b":
        lengths = lengths.view(np.uint8)
    grid = Grid(-(-size // _PER_THREAD))
    blocks = -(-size // (_PER_THREAD * grid.block))
    states = xp.zeros(1 + blocks, np.int64) if blocks > 1 else xp.empty(1, np.int64)
    run_twin(backend, _KERNEL, (xp.ascontiguousarray(lengths), Scratch(states)), offsets, grid)
    return offsets

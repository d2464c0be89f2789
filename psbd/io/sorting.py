"""Sorts a file's entries into compressed rows, on the host.

SciPy's counting sort is several times as fast as the general assembly, as long as it stays in the cache. So many
entries are first dealt into bands of rows, which threads then sort side by side.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.formats.runs import index_type
from psbd.fusion import Scratch, run_twin
from psbd.matrices.assembly import Triplets

BAND = 1 << 17  # entries, on average

_FEWEST_BANDS = 8  # fewer are not worth loading the kernel for
_MOST_BANDS = 512  # with more, dealing would leave the cache
_MOST_THREADS = 8
_DEAL = Twin("psbd.io.host", "deal")
_OFFSETS_IF_SORTED = Twin("psbd.io.host", "offsets_if_sorted")


def compressed(entries: list[NDArray[Any]], shape: tuple[int, int]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the row offsets, the columns and the values, with duplicates added.

    It takes the rows, columns and values out of `entries`, so that they are freed early, and may overwrite them.
    """
    unsorted, (height, width) = Triplets(*entries), shape
    entries.clear()
    if (count := min(unsorted.rows.size // BAND, _MOST_BANDS)) < _FEWEST_BANDS:
        whole = _sorted(unsorted, shape)
        return whole.indptr, whole.indices, whole.data
    offsets: NDArray[Any] = np.empty(height + 1, index_type(unsorted.rows.size))
    run_twin(cpu_backend(), _OFFSETS_IF_SORTED, unsorted[:2], offsets)
    if offsets[-1] >= 0:
        return offsets, unsorted.columns, unsorted.values
    shift = (height // count).bit_length()
    firsts = np.append(np.arange(0, height, 1 << shift), height)
    (rows, columns, values), starts = _in_bands(unsorted, firsts, shift)
    del unsorted

    def band(k: int) -> Any:
        own = slice(starts[k], starts[k + 1])
        first, stop = firsts[k : k + 2].tolist()
        return _sorted(Triplets(rows[own] - first, columns[own], values[own]), (stop - first, width))

    offsets, size = np.zeros(height + 1, np.int64), 0
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for k, part in enumerate(pool.map(band, range(firsts.size - 1))):  # a result ends before the next band starts
            offsets[firsts[k] + 1 : firsts[k + 1] + 1] = part.indptr[1:] + np.int64(size)
            columns[size : size + part.nnz], values[size : size + part.nnz] = part.indices, part.data
            size += part.nnz
    is_wasteful = size < 0.9 * values.size  # a finite-element code may list each entry many times
    return offsets, np.array(columns[:size], copy=is_wasteful), np.array(values[:size], copy=is_wasteful)


def _sorted(entries: Triplets, shape: tuple[int, int]) -> Any:
    import scipy.sparse

    return scipy.sparse.csr_array((entries.values, (entries.rows, entries.columns)), shape)


def _in_bands(entries: Triplets, firsts: NDArray[np.int64], shift: int) -> tuple[Triplets, NDArray[np.int64]]:
    """Return the entries in the order of their bands, and where each band starts."""
    rows = entries.rows
    if (rows[1:] >= rows[:-1]).all():
        return entries, rows.searchsorted(firsts.astype(rows.dtype))
    dealt, starts = Triplets(*map(np.empty_like, entries)), np.zeros(firsts.size + 1, np.int64)
    run_twin(cpu_backend(), _DEAL, (shift, *entries, *map(Scratch, dealt)), starts)
    return dealt, starts[:-1]

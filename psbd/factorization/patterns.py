"""Where incomplete factors may have entries. A pattern is a CSR matrix whose values do not count."""

from collections.abc import Sequence

import numpy as np

from psbd import formats
from psbd.backend import Array, cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.formats import CSR
from psbd.formats.runs import distinct, narrowed, run_of_each
from psbd.formats.scan import offsets_of
from psbd.fusion import Scratch, run_twin


def with_levels_of_fill(A: CSR, levels: int) -> CSR:
    """Return A's pattern, the diagonal, and the fill up to a level.

    A's entries have level 0. An entry of level a in L and one of level b in U meet in one of level a + b + 1.
    """
    xp, diagonal = A.backend.xp, A.backend.xp.arange(A.shape[0]) * (A.shape[0] + 1)
    if not levels and int((A.columns == rows_of(A)).sum()) == A.shape[0]:
        return A
    newest, lowers, uppers = A, [], []
    known = _union(A, [keys_of(A), diagonal])
    for _ in range(levels):
        rows = rows_of(newest)
        lowers.append(newest.part(xp.flatnonzero(newest.columns < rows)))
        uppers.append(newest.part(xp.flatnonzero(newest.columns > rows)))
        met = _union(A, [keys_of(formats.multiply(*pair)) for pair in zip(lowers, uppers[::-1], strict=True)])
        new = met[known[xp.minimum(xp.searchsorted(known, met), known.size - 1)] != met]
        newest, known = _of_keys(A, new), _union(A, [known, new])
    return _of_keys(A, known)


def by_threshold(A: CSR, drop: float, fill: float, symmetric: bool) -> CSR:
    """Return the pattern of ILUT (Saad, 1994), which the host finds row by row. A's entries should be scaled to 1.

    Entries below `drop` are left out. Each triangle's row keeps its largest, for `fill` times A's entries in all.
    """
    backend, host, n = A.backend, A.backend.to_host, A.shape[0]
    lengths = host(A.row_lengths)
    allowed = np.minimum(np.ceil(min(fill, n) * (lengths + A.nnz / max(1, n)) / 4), n).astype(np.int64)
    room = int((np.minimum(allowed, np.arange(n)) + np.minimum(allowed, np.arange(n)[::-1])).sum()) + n
    cpu_backend().require_memory(room * (4 + A.dtype.itemsize), f"ILUT with room for {room:,} entries")
    columns, counts = np.empty(room, np.int32), np.empty(n, np.int64)
    arguments = *map(host, (A.row_offsets, A.columns, A.values)), float(drop), allowed
    factors = Scratch(columns), Scratch(np.empty(room, A.dtype))
    run_twin(cpu_backend(), Twin("psbd.factorization.host", "threshold_pattern"), (*arguments, *factors), counts)
    rows = run_of_each(backend, offsets_of(backend, backend.asarray(counts)))
    columns = backend.asarray(columns[: rows.size]).astype(np.int64)
    if not symmetric:
        return _of_keys(A, _union(A, [rows * n + columns]))
    rows, columns = rows[columns >= rows], columns[columns >= rows]
    return _of_keys(A, _union(A, [rows * n + columns, columns * n + rows]))


def of_powers(N: CSR, highest: int) -> CSR:
    """Return the pattern of N + N² + ... up to a power."""
    pattern = N
    for _ in range(highest - 1):
        pattern = _of_keys(N, _union(N, [keys_of(N), keys_of(formats.multiply(pattern, N))]))
    return pattern


class Placement:
    """The way from a matrix's values to those of a pattern, which may lack some of its entries and have others."""

    def __init__(self, A: CSR, pattern: CSR) -> None:
        self._xp, self._size = A.backend.xp, pattern.nnz
        self._is_identity = pattern.columns is A.columns
        if not self._is_identity:
            keys, wanted = keys_of(A), self._xp.concatenate((keys_of(pattern), self._xp.asarray([2**62])))
            places = self._xp.searchsorted(wanted, keys)
            self._sources = narrowed(self._xp.flatnonzero(wanted[places] == keys), A.nnz)
            self._places = narrowed(places[self._sources], pattern.nnz)

    def __call__(self, values: Array) -> Array:
        """Return a new array."""
        if self._is_identity:
            return values.copy()
        placed = self._xp.zeros(self._size, values.dtype)
        placed[self._places] = values[self._sources]
        return placed


def rows_of(A: CSR) -> Array:
    return run_of_each(A.backend, A.row_offsets)


def keys_of(A: CSR) -> Array:
    return rows_of(A) * A.shape[1] + A.columns


def _union(A: CSR, parts: Sequence[Array]) -> Array:
    A.backend.require_memory(32 * sum(part.size for part in parts), "the pattern of a preconditioner")
    return distinct(A.backend, A.backend.xp.concatenate(parts))


def _of_keys(A: CSR, keys: Array) -> CSR:
    xp, n = A.backend.xp, A.shape[0]
    offsets = xp.searchsorted(keys, xp.arange(n + 1) * n)
    return CSR(A.backend, A.shape, offsets, keys % max(1, n), xp.zeros(keys.size, A.dtype))

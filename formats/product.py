"""The product of two sparse matrices on one device, row by row (Gustavson, 1978)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.kernel import Grid, Twin
from psbd.errors import InputError
from psbd.formats.csr import CSR
from psbd.formats.runs import narrowed, offsets_of
from psbd.fusion import Program, Scratch

_KERNELS = "psbd.formats.kernels.product"
_SHARED_BYTES = 2**16  # for the tables of one thread block
_STORE_BYTES = 2**28  # for all tables that are too large for that
_MOST_SLOTS = 2**30


class _Batch(NamedTuple):
    """Rows that one kernel takes, with tables of one size."""

    rows: Array
    lanes: int  # threads that share a row
    slots: int
    stored: int  # slots of all tables, if they are not in shared memory
    grid: Grid


def multiply(A: CSR, B: CSR) -> CSR:
    """Return A B, with an entry wherever two stored entries meet, even if the sum is zero.

    One pass counts each row's entries, and a second computes them. The rows of A and B need not be sorted.
    """
    backend, xp = A.backend, A.backend.xp
    dtype, patterns = np.promote_types(A.dtype, B.dtype), (A.row_offsets, A.columns, B.row_offsets, B.columns)
    lengths = xp.zeros(A.shape[0], np.int32)
    for batch in _batches(B, _terms(A, B) if backend.asynchronous else A.row_lengths, slot_bytes=4):
        _run(backend, "count_columns", batch, patterns, lengths)

    offsets = offsets_of(backend, lengths)
    size = int(offsets[-1])
    backend.require_memory(size * (4 + dtype.itemsize), f"a product of {size:,} entries")
    offsets, columns, values = narrowed(offsets, size), xp.empty(size, np.int32), xp.empty(size, dtype)
    factors = [matrix.values.astype(dtype, copy=False) for matrix in (A, B)]
    for batch in _batches(B, lengths, slot_bytes=4 + dtype.itemsize):
        sums = Scratch(xp.empty(batch.stored, dtype))
        _run(backend, "multiply_rows", batch, (*patterns, sums, *factors, offsets, Scratch(columns)), values)
    return CSR(backend, (A.shape[0], B.shape[1]), offsets, columns, values)


def _terms(A: CSR, B: CSR) -> Array:
    """Return for each row of A B a bound on its entries."""
    before = offsets_of(A.backend, B.row_lengths[A.columns])[A.row_offsets]
    return A.backend.xp.minimum(before[1:] - before[:-1], B.shape[1])


def _batches(B: CSR, entries: Array, slot_bytes: int) -> Iterator[_Batch]:
    """Divide the rows that have entries by the size of the table that holds them."""
    backend, xp, block = B.backend, B.backend.xp, Grid().block
    if not backend.asynchronous:
        yield _Batch(xp.flatnonzero(entries).astype(np.int32), 1, 0, B.shape[1], Grid())
        return
    most = int(entries.max()) if entries.size else 0
    if most > _MOST_SLOTS // 2:
        raise InputError(f"a row of the product may have {most:,} entries, above the limit of {_MOST_SLOTS // 2:,}")
    slots, taken, room = 8, 0, min(_SHARED_BYTES, backend.shared_memory)
    while taken < most:
        capacity = slots - slots // 8  # fuller tables are slow to search
        rows = xp.flatnonzero((entries > taken) & (entries <= capacity)).astype(np.int32)
        lanes = min(32, max(2, slots // 16, 1 << (max(1, B.nnz // B.shape[0]) - 1).bit_length()))
        if (shared_bytes := block // lanes * slots * slot_bytes) <= room:
            batch = _Batch(rows, lanes, slots, 0, Grid(rows.size * lanes, block, shared_bytes))
        else:
            teams = min(rows.size, max(1, _STORE_BYTES // (slots * slot_bytes)))
            batch = _Batch(rows, 32, slots, teams * slots, Grid(32 * teams, block=32))
        if rows.size:
            yield batch
        slots, taken = 2 * slots, capacity


def _run(backend: Backend, function: str, batch: _Batch, arguments: Sequence[Any], output: Array) -> None:
    keys = Scratch(backend.xp.zeros(batch.stored, np.int32))
    layout = batch.rows, batch.rows.size, batch.lanes, batch.slots, int(not batch.stored), keys
    program = Program(backend)
    with program.section() as steps:
        program.call(Twin(_KERNELS, function), (*layout, *arguments), program.buffer(output), batch.grid)
    backend.runner(steps)()

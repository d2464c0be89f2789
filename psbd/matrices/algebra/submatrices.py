"""The entries of a distributed matrix in some rows and columns. No entry leaves its rank. All is collective."""

from copy import copy

import numpy as np

from psbd.backend import Array, Phase
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats import CSR
from psbd.formats.elementwise import counting, filled, put
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import index_type
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR, Pruning
from psbd.matrices.algebra.products import as_blocks
from psbd.matrices.assembly import checked_format
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns
from psbd.vectors.subsets import Subset


class ColumnChoice:
    """The new `numbers` of a matrix's columns: places among `columns`, or -1 for those outside a subset."""

    def __init__(self, among: Columns, subset: Subset) -> None:
        backend, desc = among.desc.ctx.backend, subset.desc
        kind, first = index_type(desc.size), int(desc.map.offsets[desc.ctx.rank])
        indices = filled(backend, among.desc.local_size, -1, kind)
        put(indices, subset.positions, counting(backend, first, desc.local_size, kind))
        self.columns, self.numbers = Columns.holding(desc, among.extended(indices))

    def entries_before(self, A: CSR) -> Array:
        """Return how many entries in these columns stand before each entry of A. Not collective."""
        is_chosen = A.backend.xp.empty(A.nnz, np.uint8)
        _mark_chosen(A.backend, A.nnz, 1, A.columns, self.numbers, is_chosen)
        return offsets_of(A.backend, is_chosen, A.row_offsets.dtype)


class Extraction:
    """Takes a submatrix from matrices of one pattern. Entries keep their order in each row."""

    def __init__(self, rows: Subset, choice: ColumnChoice) -> None:
        self._rows, self._numbers, self._pruning = rows, choice.numbers, Pruning()
        self._columns = copy(choice.columns)  # each submatrix makes its own halo
        self._offsets: Array = None
        self._size = 0

    def __call__(self, A: CSR, before: Array) -> DistributedCSR:
        """`before` is the choice's `entries_before`. Not collective."""
        backend, xp, (rows, desc, _) = A.backend, A.backend.xp, self._rows
        if self._offsets is None:
            lengths = xp.empty(rows.size, np.int32)
            _count_chosen(backend, rows.size, 1, rows, A.row_offsets, before, lengths)
            self._offsets = offsets_of(backend, lengths, before.dtype)
            self._size = int(self._offsets[-1])
        arrays = self._offsets, xp.empty(self._size, np.int32), xp.empty(self._size, A.dtype)
        if self._size:
            lanes = lanes_for(max(2 * A.nnz * rows.size // A.shape[0], 2 * self._size), rows.size)
            _copy_chosen(
                backend, rows.size, lanes, rows, A.row_offsets, A.columns, A.values, self._numbers, before, *arrays
            )
        part = CSR(backend, (rows.size, self._columns.size), *arrays)
        return self._pruning(DistributedCSR(part, desc, self._columns))


def submatrix(A: Blocks, rows: Subset, columns: Subset, format: str) -> Blocks:
    format = checked_format(format, A.ctx)
    with A.backend.phase(Phase.ASSEMBLY), A.ctx.comm.guard():
        whole, choice = DistributedCSR.of(A).csr, ColumnChoice(A.columns, columns)
        part = Extraction(rows, choice)(whole, choice.entries_before(whole))
        del whole
        if not columns.is_ascending:
            part = part._replace(csr=CSR.from_triplets(A.backend, part.csr.shape, *part.csr.triplets()))
        return as_blocks(part, format)


@RowKernel
def _mark_chosen(k: int, columns: Array, numbers: Array, is_chosen: Array) -> None:
    is_chosen[k] = int(numbers[columns[k]] >= 0)


@RowKernel
def _count_chosen(i: int, rows: Array, offsets: Array, before: Array, lengths: Array) -> None:
    lengths[i] = before[offsets[rows[i] + 1]] - before[offsets[rows[i]]]


@RowKernel
def _copy_chosen(
    i: int,
    rows: Array,
    offsets: Array,
    columns: Array,
    values: Array,
    numbers: Array,
    before: Array,
    out_offsets: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    begin = offsets[rows[i]]
    shift = out_offsets[i] - before[begin]
    for k in share(begin, offsets[rows[i] + 1]):
        place = shift + before[k]
        if shift + before[k + 1] > place:
            out_columns[place], out_values[place] = numbers[columns[k]], values[k]

"""A rank's rows of a distributed matrix in one piece, which is how set-up code works on them."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.context import Context
from psbd.formats import CSR
from psbd.formats.runs import spread
from psbd.formats.scan import offsets_of
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns, checked_width
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor


class DistributedCSR(NamedTuple):
    csr: CSR
    row_desc: Descriptor
    columns: Columns

    @classmethod
    def of(cls, A: Blocks, dtype: DType | None = None) -> "DistributedCSR":
        """Join a matrix's blocks. Unless a type is given, it may share their values. Not collective."""
        owned = A.diag.as_csr(dtype) if dtype is None or A.offdiag.nnz else A.diag.to_csr(dtype)
        return cls(beside(owned, A.offdiag.as_csr(dtype), A.boundary_rows), A.row_desc, A.columns)

    @classmethod
    def of_global(
        cls, offsets: Array, indices: Array, values: Array, row_desc: Descriptor, col_desc: Descriptor
    ) -> "DistributedCSR":
        """Make one of compressed rows with global columns. Collective."""
        columns = Columns.holding(col_desc, indices)
        shape = row_desc.local_size, columns.size
        return cls(CSR(row_desc.ctx.backend, shape, offsets, columns.to_local(indices), values), row_desc, columns)

    @property
    def ctx(self) -> Context:
        return self.row_desc.ctx

    def with_values(self, values: Array) -> "DistributedCSR":
        return self._replace(csr=self.csr.with_values(values))

    def pattern(self) -> "DistributedCSR":
        """Return it without values."""
        return self.with_values(self.ctx.backend.xp.empty(0, self.csr.dtype))

    def parted(self) -> tuple[CSR, CSR, Array]:
        """Return the owned block, the ghost block and the rows that this has, as in `Blocks`. Not collective."""
        C, backend, xp, width = self.csr, self.ctx.backend, self.ctx.backend.xp, self.columns.desc.local_size
        if not self.columns.ghosts.size:
            none = xp.empty(0, np.int32)
            return C, CSR(backend, (0, 0), xp.zeros(1, np.int32), none, xp.empty(0, C.dtype)), none
        lengths = xp.empty(C.shape[0], np.int32)
        C.each_row(_count_ghosts, width, lengths)
        rows, starts = xp.flatnonzero(lengths), offsets_of(backend, lengths)
        owned = _unfilled(C, (C.shape[0], width), C.row_offsets - starts)
        ghost = _unfilled(C, (rows.size, self.columns.ghosts.size), xp.concatenate((starts[rows], starts[-1:])))
        arrays = C.row_offsets, C.columns, C.values, owned.columns, owned.values, ghost.columns, ghost.values
        _part(backend, C.shape[0], 1, width, starts, *arrays)
        return owned, ghost, rows


def beside(left: CSR, right: CSR, rows: Array) -> CSR:
    """Return `left` with further columns, which in the ascending `rows` hold those of `right`."""
    backend, shape = left.backend, (left.shape[0], checked_width(left.shape[1] + right.shape[1]))
    if not right.nnz:
        return CSR(backend, shape, left.row_offsets, left.columns, left.values)
    starts = offsets_of(backend, spread(backend, right.row_lengths, rows, shape[0]))
    C = _unfilled(left, shape, left.row_offsets + starts)
    arrays = C.row_offsets, C.columns, C.values, left.columns, left.values, right.columns, right.values
    _join(backend, shape[0], 1, left.shape[1], starts, *arrays)
    return C


def _unfilled(like: CSR, shape: tuple[int, int], offsets: Array) -> CSR:
    xp, size = like.backend.xp, int(offsets[-1])
    return CSR(like.backend, shape, offsets, xp.empty(size, np.int32), xp.empty(size, like.dtype))


@RowKernel
def _count_ghosts(i: int, offsets: Array, columns: Array, width: int, lengths: Array) -> None:
    length = 0
    for k in share(offsets[i], offsets[i + 1]):
        length += 1 if columns[k] >= width else 0
    lengths[i] = team_sum(length)


@RowKernel
def _part(
    i: int,
    width: int,
    starts: Array,
    offsets: Array,
    columns: Array,
    values: Array,
    owned_columns: Array,
    owned_values: Array,
    ghost_columns: Array,
    ghost_values: Array,
) -> None:
    ghosts = starts[i]
    for k in range(offsets[i], offsets[i + 1]):
        if columns[k] < width:
            owned_columns[k - ghosts], owned_values[k - ghosts] = columns[k], values[k]
        else:
            ghost_columns[ghosts], ghost_values[ghosts] = columns[k] - width, values[k]
            ghosts += 1


@RowKernel
def _join(
    i: int,
    width: int,
    starts: Array,
    offsets: Array,
    columns: Array,
    values: Array,
    owned_columns: Array,
    owned_values: Array,
    ghost_columns: Array,
    ghost_values: Array,
) -> None:
    before, owned_end = starts[i], offsets[i + 1] - starts[i + 1]
    for k in range(offsets[i] - before, owned_end):
        columns[k + before], values[k + before] = owned_columns[k], owned_values[k]
    for k in range(before, starts[i + 1]):
        columns[k + owned_end], values[k + owned_end] = ghost_columns[k] + width, ghost_values[k]

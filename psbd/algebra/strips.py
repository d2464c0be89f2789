"""A rank's rows of a distributed matrix in one piece, which is how set-up code works on them."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array, DType
from psbd.blocks import Blocks
from psbd.columns import Columns, checked_width
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.formats import CSR
from psbd.formats.runs import offsets_of


class Strip(NamedTuple):
    csr: CSR
    row_desc: Descriptor
    columns: Columns

    @classmethod
    def of(cls, A: Blocks, dtype: DType | None = None) -> "Strip":
        """Join a matrix's blocks. Unless a type is given, it may share their values. Not collective."""
        owned, ghost = (
            block if isinstance(block, CSR) and dtype is None else block.to_csr(dtype) for block in (A.owned, A.ghost)
        )
        return cls(beside(owned, ghost, A.boundary_rows), A.row_desc, A.columns)

    @classmethod
    def of_global(
        cls, offsets: Array, indices: Array, values: Array, row_desc: Descriptor, col_desc: Descriptor
    ) -> "Strip":
        """Make one of compressed rows with global columns. Collective."""
        columns = Columns.holding(col_desc, indices)
        shape = row_desc.local_size, columns.size
        return cls(CSR(row_desc.ctx.backend, shape, offsets, columns.to_local(indices), values), row_desc, columns)

    @property
    def ctx(self) -> Context:
        return self.row_desc.ctx

    def with_values(self, values: Array) -> "Strip":
        return self._replace(csr=self.csr.with_values(values))

    def pattern(self) -> "Strip":
        """Return it without values."""
        return self.with_values(self.csr.values[:0].copy())

    def ghost_places(self) -> Array:
        """Return the places of the entries in ghost columns. Not collective."""
        columns = self.csr.columns if self.columns.ghosts.size else self.csr.columns[:0]
        return self.ctx.backend.xp.flatnonzero(columns >= self.columns.desc.local_size)

    def parted(self) -> tuple[CSR, tuple[Array, Array, Array]]:
        """Return the owned block, and the rows, ghost numbers and values of the other entries. Not collective."""
        C, xp, width = self.csr, self.ctx.backend.xp, self.columns.desc.local_size
        offsets, columns, values = C.row_offsets, C.columns, C.values
        outside = columns[:0].copy(), columns[:0].copy(), values[:0].copy()
        if self.columns.ghosts.size:
            taken, is_owned = self.ghost_places(), columns < width
            rows = xp.searchsorted(offsets.astype(np.int64), taken, side="right") - 1
            outside = rows, columns[taken] - width, values[taken]
            offsets, columns, values = offsets - xp.searchsorted(taken, offsets), columns[is_owned], values[is_owned]
        return CSR(C.backend, (C.shape[0], width), offsets, columns, values), outside


def beside(left: CSR, right: CSR, rows: Array) -> CSR:
    """Return `left` with further columns, which in the ascending `rows` hold those of `right`."""
    backend, xp = left.backend, left.backend.xp
    shape = left.shape[0], checked_width(left.shape[1] + right.shape[1])
    if not right.nnz:
        return CSR(backend, shape, left.row_offsets, left.columns, left.values)
    extra = xp.zeros(shape[0], np.int64)
    extra[rows] = right.row_lengths
    offsets = left.row_offsets + offsets_of(backend, extra)
    is_right = xp.zeros(left.nnz + right.nnz, bool)
    is_right[left.row_offsets[rows + 1][right.layout()[0]] + xp.arange(right.nnz)] = True
    columns, values = xp.empty(is_right.size, np.int32), xp.empty(is_right.size, left.dtype)
    for block, mask, first in ((left, ~is_right, 0), (right, is_right, left.shape[1])):
        columns[mask], values[mask] = block.columns + first, block.values
    return CSR(backend, shape, offsets, columns, values)

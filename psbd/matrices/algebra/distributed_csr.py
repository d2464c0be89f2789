"""A rank's rows of a distributed matrix in one piece, which is how set-up code works on them."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.context import Context
from psbd.formats import CSR
from psbd.formats.elementwise import put, take
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import index_type, lengths_of, lower_bound, positions_of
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
        csr = beside(owned, A.offdiag.as_csr(dtype), A.boundary_rows)
        if A.backend.asynchronous and A.diag.name in ("hdia", "hll"):  # in which one thread walks a row as well
            csr.is_uneven = False
        return cls(csr, A.row_desc, A.columns)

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
        lengths, is_boundary = (xp.empty(C.shape[0], np.int32) for _ in range(2))
        C.each_row(_count_ghosts, width, lengths, is_boundary)
        starts, rows = offsets_of(backend, lengths), positions_of(backend, is_boundary)
        offsets = offsets_of(backend, take(lengths, rows))
        ghost = _unfilled(C, (rows.size, self.columns.ghosts.size), offsets, int(offsets[-1]))
        owned = _unfilled(C, (C.shape[0], width), None, C.nnz - ghost.nnz)
        parts = owned.row_offsets, owned.columns, owned.values, ghost.columns, ghost.values
        C.each_row(_part, C.values, width, starts, *parts)
        if "longest_row" in vars(C):
            owned.longest_row = C.longest_row  # at most
        return owned, ghost, rows


class Pruning:
    """Drops the ghosts that no entry uses, in place. A later call takes the same pattern. Not collective."""

    def __init__(self) -> None:
        self._known: tuple[Columns, Array] | None = None  # the columns left, and how many ghosts are before each

    def __call__(self, A: DistributedCSR) -> DistributedCSR:
        C, backend, width = A.csr, A.ctx.backend, A.columns.desc.local_size
        if not A.columns.ghosts.size:
            return A
        if self._known is None:
            is_used = backend.xp.zeros(A.columns.ghosts.size, np.int32)
            _note_ghost(backend, C.nnz, 1, C.columns, width, is_used)
            self._known = A.columns.keeping(positions_of(backend, is_used)), offsets_of(backend, is_used)
        columns, before = self._known
        if 0 < columns.ghosts.size < A.columns.ghosts.size:
            _close_up(backend, C.nnz, 1, C.columns, width, before)
        pruned = CSR(backend, (C.shape[0], columns.size), C.row_offsets, C.columns, C.values)
        return DistributedCSR(pruned, A.row_desc, columns)


def beside(left: CSR, right: CSR, rows: Array) -> CSR:
    """Return `left` with further columns, which in the ascending `rows` hold those of `right`."""
    backend, shape = left.backend, (left.shape[0], checked_width(left.shape[1] + right.shape[1]))
    if not right.nnz:
        return CSR(backend, shape, left.row_offsets, left.columns, left.values)
    C = _unfilled(left, shape, None, left.nnz + right.nnz)
    ghosts = _offsets_in(shape[0], right, rows), right.columns, right.values, left.shape[1]
    left.each_row(_join, left.values, 0, *ghosts, C.row_offsets, C.columns, C.values)
    return C


def with_global_columns(A: Blocks) -> tuple[Array, Array, Array]:
    """Return a copy of a rank's rows as offsets, global columns and values. Not collective.

    The rows are sorted if the rank's own columns are consecutive.
    """
    backend, xp, columns_map, height = A.backend, A.backend.xp, A.col_desc.map, A.shape[0]
    owned, ghost = (block.as_csr() for block in (A.held, A.offdiag))
    if columns_map.is_consecutive:
        columns, first = owned.columns, int(columns_map.offsets[A.ctx.rank])
    else:
        columns, first = columns_map.to_global(owned.columns), 0
    ghosts = _offsets_in(height, ghost, A.boundary_rows), take(A.halo.ghosts, ghost.columns), ghost.values, 0
    size = owned.nnz + ghost.nnz
    rows = xp.zeros(height + 1, index_type(size)), xp.empty(size, index_type(A.col_desc.size)), xp.empty(size, A.dtype)
    _join(backend, height, lanes_for(size, height), owned.row_offsets, columns, owned.values, first, *ghosts, *rows)
    return rows


def _offsets_in(height: int, block: CSR, rows: Array) -> Array:
    """Return the offsets of `height` rows, of which the ascending `rows` are the block's and the others are empty."""
    backend = block.backend
    lengths = backend.xp.zeros(height, np.int32)
    put(lengths, rows, lengths_of(backend, block.row_offsets))
    return offsets_of(backend, lengths)


def _unfilled(like: CSR, shape: tuple[int, int], offsets: Array, size: int) -> CSR:
    """Without `offsets`, they start as zeros."""
    xp = like.backend.xp
    offsets = xp.zeros(shape[0] + 1, index_type(size)) if offsets is None else offsets
    return CSR(like.backend, shape, offsets, xp.empty(size, np.int32), xp.empty(size, like.dtype))


@RowKernel
def _count_ghosts(i: int, offsets: Array, columns: Array, width: int, lengths: Array, is_boundary: Array) -> None:
    length = 0
    for k in share(offsets[i], offsets[i + 1]):
        length += 1 if columns[k] >= width else 0
    length = team_sum(length)
    lengths[i], is_boundary[i] = length, min(length, 1)


@RowKernel
def _part(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    width: int,
    starts: Array,
    owned_offsets: Array,
    owned_columns: Array,
    owned_values: Array,
    ghost_columns: Array,
    ghost_values: Array,
) -> None:
    """A row may be unsorted. It is shared among the team only if its ghosts come last."""
    ghosts, strays = starts[i], 0
    owned_offsets[i + 1] = offsets[i + 1] - starts[i + 1]
    split = offsets[i + 1] - (starts[i + 1] - ghosts)
    for k in share(split, offsets[i + 1]):
        strays += int(columns[k] < width)
    if not team_sum(strays):
        for k in share(offsets[i], split):
            owned_columns[k - ghosts], owned_values[k - ghosts] = columns[k], values[k]
        for k in share(split, offsets[i + 1]):
            ghost_columns[ghosts + k - split], ghost_values[ghosts + k - split] = columns[k] - width, values[k]
        return
    for k in range(offsets[i], offsets[i + 1]):
        if columns[k] < width:
            owned_columns[k - ghosts], owned_values[k - ghosts] = columns[k], values[k]
        else:
            ghost_columns[ghosts], ghost_values[ghosts] = columns[k] - width, values[k]
            ghosts += 1


@RowKernel
def _join(
    i: int,
    owned_offsets: Array,
    owned_columns: Array,
    owned_values: Array,
    owned_shift: int,
    ghost_offsets: Array,
    ghost_columns: Array,
    ghost_values: Array,
    ghost_shift: int,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    """Put a row's owned entries between its ghosts below `owned_shift` and the others. The shifts add to columns."""
    begin, end = owned_offsets[i], owned_offsets[i + 1]
    above = lower_bound(ghost_columns, ghost_offsets[i], ghost_offsets[i + 1], owned_shift)
    offsets[i + 1] = end + ghost_offsets[i + 1]
    for k in share(begin, end):
        columns[k + above], values[k + above] = owned_columns[k] + owned_shift, owned_values[k]
    for k in share(ghost_offsets[i], ghost_offsets[i + 1]):
        place = k + (begin if k < above else end)
        columns[place], values[place] = ghost_columns[k] + ghost_shift, ghost_values[k]


@RowKernel
def _note_ghost(k: int, columns: Array, width: int, is_used: Array) -> None:
    if columns[k] >= width:
        is_used[columns[k] - width] = 1


@RowKernel
def _close_up(k: int, columns: Array, width: int, before: Array) -> None:
    if columns[k] >= width:
        columns[k] = width + before[columns[k] - width]

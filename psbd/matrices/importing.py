"""Turns SciPy's and CuPy's matrices into each rank's blocks. Compressed rows stay compressed. All is collective."""

from typing import Any

import numpy as np

from psbd.backend import Array, cpu_backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.context import Context
from psbd.formats import CSR, checked
from psbd.formats.runs import index_type, lower_bound
from psbd.formats.scan import offsets_of
from psbd.matrices.assembly import Triplets, assemble, blocks_of
from psbd.matrices.blocks import Blocks
from psbd.utils import arrays, checks
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor


def from_global(matrix: Any, ctx: Context, format: str, dtype: Any) -> Blocks:
    """Divide rank 0's matrix into blocks of rows."""
    whole: Any = None
    header = None
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            matrix, shape = checked.as_matrix(matrix)
            if max(shape) > checks.LOCAL_LIMIT:
                whole = Triplets(*checked.triplets_of(ctx.backend, matrix, dtype))
            else:
                # Rows that only pass through this rank are checked where they are.
                stays = ctx.size > 1 and checked.is_compressed(matrix) and not arrays.is_on_gpu(matrix)
                whole, _ = checked.csr_of(cpu_backend() if stays else ctx.backend, matrix, dtype, ctx.size > 1)
            header = shape, whole.values.dtype
    shape, dtype = ctx.comm.broadcast(header) or ((0, 0), None)
    row_desc = Descriptor.block(shape[0], ctx)
    col_desc = row_desc if shape[0] == shape[1] else Descriptor.block(shape[1], ctx)
    if max(shape) > checks.LOCAL_LIMIT:
        return assemble(Triplets.joined(ctx.backend, [whole] if whole else [], dtype), row_desc, col_desc, format)
    own = _scattered(whole, row_desc, shape[1], dtype) if ctx.size > 1 else whole
    del whole
    return blocks_of_rows(own, row_desc, col_desc, format)


def from_local(block: Any, ctx: Context, format: str, dtype: Any) -> Blocks:
    """Stack the ranks' rows, which have global columns."""
    backend, comm = ctx.backend, ctx.comm
    with comm.collective_errors():
        block, (height, width) = checked.as_matrix(block)
    row_desc = Descriptor.from_counts(height, ctx)
    comm.same(width, "the number of columns")
    col_desc = row_desc if width == row_desc.size else Descriptor.block(width, ctx)
    is_wide = width > checks.LOCAL_LIMIT
    with comm.collective_errors():
        own: Any
        if is_wide:
            rows, columns, values = checked.triplets_of(backend, block, dtype)
        else:
            own, _ = checked.csr_of(backend, block, dtype)
            values = own.values
    dtype = comm.common_type(values.dtype, values.size)
    with comm.collective_errors():
        values = checked.own_copy(backend, values, dtype, may_share=True) if values.size else backend.xp.empty(0, dtype)
    if is_wide:
        return assemble(Triplets(row_desc.map.to_global(rows), columns, values), row_desc, col_desc, format)
    return blocks_of_rows(own.with_values(values), row_desc, col_desc, format)


def blocks_of_rows(own: CSR, row_desc: Descriptor, col_desc: Descriptor, format: str) -> Blocks:
    """Build blocks from a rank's sorted rows with global columns, of which it owns a range. They may keep `own`."""
    backend, xp, height, width = own.backend, own.backend.xp, own.shape[0], col_desc.local_size
    if row_desc.ctx.size == 1:
        return blocks_of(own, Triplets.empty(backend, own.dtype), row_desc, col_desc, format)
    with row_desc.ctx.comm.collective_errors():
        first, lengths = int(col_desc.map.offsets[row_desc.ctx.rank]), xp.empty(height, np.int32)
        _count_outside(backend, height, 1, own.row_offsets, own.columns, first, width, lengths)
        starts = offsets_of(backend, lengths)
        count = int(starts[-1])
        size = own.nnz - count
        parts = xp.zeros(height + 1, index_type(size)), xp.empty(size, np.int32), xp.empty(size, own.dtype)
        outside = Triplets(xp.empty(count, np.int64), xp.empty(count, np.int64), xp.empty(count, own.dtype))
        own.each_row(_split, own.values, first, starts, *parts, *outside)
    return blocks_of(CSR(backend, (height, width), *parts), outside, row_desc, col_desc, format)


def _scattered(whole: CSR | None, row_desc: Descriptor, width: int, dtype: DType) -> CSR:
    """Send each rank its range of rank 0's rows."""
    backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
    outgoing = [np.empty(0, kind) for kind in (np.int32, np.int32, dtype)]
    sent = np.zeros(comm.size, np.int64)
    with comm.collective_errors():
        if whole is not None:
            offsets, columns, values = map(backend.to_host, (whole.row_offsets, whole.columns, whole.values))
            outgoing = [np.diff(offsets).astype(np.int32, copy=False), columns, values]
            sent[:] = np.diff(offsets[row_desc.map.offsets])
    lengths = row_desc.scatter(outgoing[0], np.dtype(np.int32))
    arrived = [comm.scatterv(array, sent) for array in outgoing[1:]]
    with comm.collective_errors():
        offsets = offsets_of(backend, lengths, index_type(arrived[0].size))
        return CSR(backend, (row_desc.local_size, width), offsets, *map(backend.asarray, arrived))


@RowKernel
def _count_outside(i: int, offsets: Array, columns: Array, first: int, width: int, lengths: Array) -> None:
    begin, end = offsets[i], offsets[i + 1]
    if begin == end or (columns[begin] >= first and columns[end - 1] < first + width):
        lengths[i] = 0
    else:
        inside = lower_bound(columns, begin, end, first + width) - lower_bound(columns, begin, end, first)
        lengths[i] = end - begin - inside


@RowKernel
def _split(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    first: int,
    starts: Array,
    owned_offsets: Array,
    owned_columns: Array,
    owned_values: Array,
    outside_rows: Array,
    outside_columns: Array,
    outside_values: Array,
) -> None:
    """The owned entries of a row lie from `low` to `high`."""
    begin, end, before, outside = offsets[i], offsets[i + 1], starts[i], starts[i + 1] - starts[i]
    low = lower_bound(columns, begin, end, first) if outside else begin
    high = low + end - begin - outside
    owned_offsets[i + 1] = end - starts[i + 1]
    for k in share(begin, end):
        if low <= k and k < high:
            place = begin - before + k - low
            owned_columns[place], owned_values[place] = columns[k] - first, values[k]
        else:
            place = before + k - begin - (high - low if k >= high else 0)
            outside_rows[place], outside_columns[place], outside_values[place] = i, columns[k], values[k]

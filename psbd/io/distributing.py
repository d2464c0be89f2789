"""Makes distributed matrices, vectors and coordinates of an open file's entries. All is collective."""

import os
from typing import Any

import numpy as np

from psbd.backend import Phase, cpu_backend
from psbd.context import Context
from psbd.formats import CSR
from psbd.io.sorting import compressed
from psbd.io.source import Source, opened
from psbd.io.stored import Request
from psbd.io.streams import FilePath
from psbd.matrices.algebra.partitions import redistributed
from psbd.matrices.assembly import Triplets, assemble_vector, blocks_of
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.matrices.partitioning.coordinates import descriptor_of_nodes, of_all_points, of_nodes
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.bisection import MOST_AXES, Axes
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector

_BYTES_PER_ROW = 64  # the least that assembly and a few vectors need
_BYTES_PER_ENTRY = 24  # the least that the host needs to sort them


def vector_of(source: Source, desc: Descriptor, *, is_rhs: bool) -> Vector:
    """Return one column or one row. Of right-hand sides, the first column is taken."""
    height, width = source.shape
    is_column = height == desc.size and (width == 1 or (is_rhs and width > 1))
    if not is_column and source.shape != (1, desc.size):
        what = f"the right-hand side in {source.name}" if is_rhs else source.name
        raise InputError(f"{what} is {height} x {width}, but a vector of {desc.size} entries is needed")
    if source.is_dense and height * width == desc.size:
        return Vector(source.owned_values(desc), desc)
    _require_room(source, desc)
    entries = source.owned_entries(desc, transposed=not is_column, only_first_column=is_rhs)
    return assemble_vector(_on_device(entries, desc.ctx), desc)


def rhs_behind(source: Source, A: Matrix) -> Vector | None:
    """Return the right-hand side that follows a matrix, if one does."""
    return vector_of(source, A.row_desc, is_rhs=True) if source.advance() else None


def matrix_of(source: Source, format: str, partition: str = "block", coordinates: Any = None) -> Matrix:
    """The format and the partition have been checked."""
    row_desc, col_desc = _descriptors(source)
    _require_room(source, row_desc)
    with source.ctx.backend.phase(Phase.ASSEMBLY):
        if partition == "block":
            return Matrix(_blocks(source, row_desc, col_desc, format))
        axes = _axes(coordinates, row_desc) if partition == "rcb" else None
        return Matrix(redistributed(_blocks(source, row_desc, col_desc, "csr"), partition, None, format, axes))


def read_axes(path: FilePath, row_desc: Descriptor, is_interleaved: bool = True) -> tuple[Axes, int]:
    """Return the coordinates of this rank's rows, and how many rows share each of the file's points."""
    ctx = row_desc.ctx
    with opened(path, ctx, float, Request(is_points=True)) as source:
        count, dimensions = source.shape
        node_desc = descriptor_of_nodes(count, row_desc, f"the coordinates in {source.name}")
        if not 1 <= dimensions <= MOST_AXES:
            raise InputError(f"the coordinates in {source.name} must have 1 to {MOST_AXES} columns, not {dimensions}")
        nodes, columns, values = source.owned_entries(node_desc)
        with ctx.comm.collective_errors():
            axes = np.zeros((dimensions, node_desc.local_size))
            np.add.at(axes, (columns, nodes - node_desc.map.offsets[ctx.rank]), values)
    return of_nodes(axes, node_desc, row_desc, is_interleaved), row_desc.size // max(1, count)


def _axes(coordinates: Any, row_desc: Descriptor) -> Axes:
    """Return the coordinates of this rank's rows, from a file or from rank 0's array."""
    ctx = row_desc.ctx
    if not ctx.comm.broadcast(isinstance(coordinates, str | os.PathLike)):
        return of_all_points(coordinates, row_desc)
    return read_axes(coordinates, row_desc)[0]


def _descriptors(source: Source) -> tuple[Descriptor, Descriptor]:
    """Divide the rows and the columns into blocks, if those fit the ranks."""
    ctx, (height, width) = source.ctx, source.shape
    too_large = f"{source.name} is {height} x {width}, which is too large"
    for size in source.shape:
        largest_block = -(-size // ctx.size)
        if largest_block > checks.LOCAL_LIMIT:
            raise InputError(
                f"{too_large}: {largest_block:,} indices on one rank are above the limit of {checks.LOCAL_LIMIT:,}: "
                "use more ranks"
            )
    row_desc, col_desc = Descriptor.block(height, ctx), Descriptor.block(width, ctx)
    with ctx.comm.collective_errors():
        ctx.backend.require_memory(_BYTES_PER_ROW * max(row_desc.local_size, col_desc.local_size), f"{too_large}: it")
    return row_desc, col_desc


def _require_room(source: Source, desc: Descriptor) -> None:
    with desc.ctx.comm.collective_errors():
        what = f"{source.name} promises {source.nnz} entries, which is too large a number: they"
        cpu_backend().require_memory(_BYTES_PER_ENTRY * source.nnz // desc.ctx.size, what)


def _blocks(source: Source, row_desc: Descriptor, col_desc: Descriptor, format: str) -> Blocks:
    ctx = row_desc.ctx
    rows, columns, values = source.owned_entries(row_desc)
    with ctx.comm.collective_errors():
        shape = row_desc.local_size, col_desc.local_size
        outside = Triplets(rows[:0].copy(), columns[:0].copy(), values[:0].copy())
        if ctx.size > 1:
            first_row, first_column = (int(desc.owned[0]) if desc.local_size else 0 for desc in (row_desc, col_desc))
            rows -= first_row
            is_owned = (columns >= first_column) & (columns < first_column + shape[1])
            outside = Triplets(*(array[~is_owned] for array in (rows, columns, values)))
            rows, columns, values = rows[is_owned], columns[is_owned] - first_column, values[is_owned]
        entries = [rows, columns, values]
        del rows, columns, values
        owned = CSR(ctx.backend, shape, *map(ctx.backend.asarray, compressed(entries, shape)))
    return blocks_of(owned, _on_device(outside, ctx), row_desc, col_desc, format)


def _on_device(entries: Triplets, ctx: Context) -> Triplets:
    with ctx.comm.collective_errors():
        rows, columns, values = map(ctx.backend.asarray, entries)
        return Triplets(rows.astype(np.int64), columns.astype(np.int64), values.copy())  # without the spare room

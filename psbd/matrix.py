"""The distributed sparse matrix."""

from typing import Any

import numpy as np

from psbd import checks
from psbd.assembly import Triplets, assemble
from psbd.backend import Array, DType
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.vector import Vector, common_type

PARTITIONS = ("block",)


class Matrix:
    """A sparse matrix of which each rank holds the rows that it owns, on its device.

    Make one with `MatrixBuilder`, `from_global`, `from_local` or `read_matrix`. It holds a copy of its entries, and
    never changes. `A @ x` takes a vector on `col_desc` and gives one on `row_desc`. All methods are collective.
    """

    __array_ufunc__ = None

    def __init__(self, entries: Triplets, row_desc: Descriptor, col_desc: Descriptor, format: str) -> None:
        self.ctx = row_desc.ctx
        self.row_desc = row_desc
        self.col_desc = col_desc
        self.blocks = assemble(entries, row_desc, col_desc, format)
        self.shape = row_desc.size, col_desc.size
        self.nnz = self.ctx.comm.sum(self.blocks.owned.nnz + self.blocks.ghost.nnz)
        self.dtype: DType = self.blocks.dtype
        self.format = self.blocks.owned.name
        self.routines = self.ctx.new_routines()  # those that use this matrix

    @classmethod
    def from_global(
        cls, S: Any, ctx: Context, format: str = "auto", partition: str = "block", dtype: Any = None
    ) -> "Matrix":
        """Spread rank 0's SciPy or CuPy matrix, sparse or dense, over the ranks; the others' `S` is ignored."""
        parts, header = [], None
        with checks.instance(ctx, Context, "ctx").comm.agreement():
            checks.known_name(partition, PARTITIONS, "partition")
            if ctx.rank == 0:
                shape, arrays = checks.entries_of(S, dtype)
                entries = Triplets(*arrays)
                parts, header = [entries], (shape, entries.values.dtype)
        shape, dtype = ctx.comm.broadcast(header) or ((0, 0), None)
        row_desc, col_desc = (Descriptor.block(size, ctx) for size in shape)
        with ctx.comm.agreement():
            entries = Triplets.joined(ctx.backend, parts, dtype)
        return cls(entries, row_desc, col_desc, format)

    @classmethod
    def from_local(cls, block: Any, ctx: Context, format: str = "auto", dtype: Any = None) -> "Matrix":
        """Stack the ranks' rows in rank order. Each block has all the columns; the default type holds every block."""
        with checks.instance(ctx, Context, "ctx").comm.agreement():
            (height, width), arrays = checks.entries_of(block, dtype)
        entries = Triplets(*arrays)
        row_desc = Descriptor.from_counts(height, ctx)
        ctx.comm.same(width, "the number of columns")
        col_desc = row_desc if width == row_desc.size else Descriptor.block(width, ctx)
        dtype = common_type(ctx.comm.allgather((entries.values.dtype, entries.values.size)))
        with ctx.comm.agreement():
            rows, columns, values = map(ctx.backend.asarray, entries)
            values = values.astype(dtype, copy=False) if values.size else ctx.backend.xp.empty(0, dtype)
        return cls(Triplets(row_desc.to_global(rows), columns, values), row_desc, col_desc, format)

    def apply(self, x: Vector, out: Vector | None = None, alpha: complex = 1, beta: complex = 0) -> Vector:
        """Return `alpha A x + beta out`, in `out` if it is given. With `beta = 0`, `out` is not read."""
        self.col_desc.require_equal(checks.instance(x, Vector, "x").desc, "x", "the matrix's columns")
        if out is None:
            return Vector(self.blocks.apply(x.local, None, alpha, beta), self.row_desc)
        self.row_desc.require_equal(checks.instance(out, Vector, "out").desc, "out", "the matrix's rows")
        self.blocks.apply(x.local, out.local, alpha, beta)
        return out

    def __matmul__(self, x: Vector) -> Vector:
        return self.apply(x)

    def diagonal(self) -> Vector:
        """Return the diagonal of a square matrix, with zero where no entry is stored."""
        self.require_square("the diagonal")
        return Vector(self.blocks.owned.diagonal(), self.row_desc)

    def require_square(self, what: str) -> None:
        """Refuse a matrix whose rows and columns are not the same indices on the same ranks. Not collective."""
        if self.shape[0] != self.shape[1]:
            raise InputError(f"{what} needs a square matrix, but this one is {self.shape[0]} x {self.shape[1]}")
        if self.row_desc != self.col_desc:
            raise InputError(f"{what} needs a matrix whose rows and columns are divided among the ranks alike")

    def local_entries(self) -> Triplets:
        """Return this rank's entries with global indices, as NumPy arrays. Not collective."""
        blocks, to_host = self.blocks, self.ctx.backend.to_host
        rows, columns, values = blocks.owned.triplets()
        ghost_rows, ghost_columns, ghost_values = blocks.ghost.triplets()
        pairs: list[tuple[Array, Array]] = [
            (self.row_desc.to_global(rows), self.row_desc.to_global(blocks.boundary_rows[ghost_rows])),
            (self.col_desc.to_global(columns), blocks.ghost_columns[to_host(ghost_columns)]),
            (values, ghost_values),
        ]
        return Triplets(*(np.concatenate((to_host(owned), to_host(ghost))) for owned, ghost in pairs))

    def gather(self) -> Any:
        """Return the whole matrix as a SciPy CSR array on rank 0, and None elsewhere. Stored zeros are kept."""
        import scipy.sparse  # slow to import, and a solve does not need it

        rows, columns, values = (self.ctx.comm.collect(array) for array in self.local_entries())
        return scipy.sparse.csr_array((values, (rows, columns)), self.shape) if self.ctx.rank == 0 else None

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<psbd.Matrix: {rows} x {columns}, {self.nnz} {self.dtype} entries, {self.format} on {self.ctx.device}>"

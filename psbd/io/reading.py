"""Reads a file on rank 0, and sends each piece on to its owners, so that no rank holds all of it."""

from collections.abc import Iterator
from typing import Any

from psbd import checks
from psbd.algebra.partitions import checked_partition, partitioned
from psbd.assembly import Triplets, assemble_vector, checked_format, to_owners
from psbd.backend import Phase
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.io.matrix_market import Parser
from psbd.io.text import FilePath, reading
from psbd.matrix import Matrix
from psbd.vector import Vector

_BYTES_PER_ROW = 64  # the least that assembly and a few vectors need


def read_matrix(
    path: FilePath, ctx: Context, format: str = "auto", partition: str = "block", dtype: Any = None
) -> Matrix:
    """Read a Matrix Market file. The default type is float64, or complex128 for a complex file. Collective."""
    checked_partition(partition, checks.instance(ctx, Context, "ctx"))
    checked_format(format, ctx)
    source = _Source(path, ctx, dtype)
    try:
        row_desc, col_desc = (Descriptor.block(size, ctx) for size in source.shape)
        with ctx.comm.agreement():
            ctx.backend.require_memory(_BYTES_PER_ROW * max(row_desc.local_size, col_desc.local_size), "it")
    except InputError as error:
        raise InputError(f"{path} is {source.shape[0]} x {source.shape[1]}, which is too large: {error}") from None
    with ctx.backend.phase(Phase.ASSEMBLY):
        return Matrix(partitioned(source.owned_entries(row_desc), row_desc, col_desc, format, partition))


def read_system(
    path: FilePath, ctx: Context, format: str = "auto", partition: str = "block", dtype: Any = None
) -> tuple[Matrix, Vector | None]:
    """Read a matrix, and the first right-hand side that its file holds. Collective."""
    return read_matrix(path, ctx, format, partition, dtype), None


def read_vector(path: FilePath, desc: Descriptor, dtype: Any = None) -> Vector:
    """Read a Matrix Market file of one column or one row. Collective."""
    ctx = checks.instance(desc, Descriptor, "desc").ctx
    source = _Source(path, ctx, dtype)
    height, width = source.shape
    if source.shape not in ((desc.size, 1), (1, desc.size)):
        raise InputError(f"{path} is {height} x {width}, but a vector of {desc.size} entries is needed")
    return assemble_vector(source.owned_entries(desc, transposed=width != 1), desc)


class _Source:
    """A file that is open on rank 0. Its methods are collective."""

    def __init__(self, path: FilePath, ctx: Context, dtype: Any) -> None:
        self._ctx = ctx
        self._items = _contents(path, dtype) if ctx.rank == 0 else iter(())
        with ctx.comm.agreement():
            header: Any = next(self._items, None)
        self.shape, self.dtype = ctx.comm.broadcast(header)

    def owned_entries(self, desc: Descriptor, transposed: bool = False) -> Triplets:
        backend, comm = self._ctx.backend, self._ctx.comm
        parts = []
        while True:
            with comm.agreement():
                piece = next(self._items, None)
                if piece and transposed:
                    piece = Triplets(piece.columns, piece.rows, piece.values)
                entries = Triplets.joined(backend, [piece] if piece else [], self.dtype)
            if comm.broadcast(piece is None):
                break
            parts.append(to_owners(entries, desc))
        with comm.agreement():
            return Triplets.joined(backend, parts, self.dtype)


def _contents(path: FilePath, dtype: Any) -> Iterator[Any]:
    """Yield the shape and the type, and then the pieces. The file closes when the generator is dropped."""
    with reading(path) as file:
        parser = Parser(file, path)
        dtype = parser.dtype if dtype is None else checks.scalar_type(dtype)
        yield parser.shape, dtype
        for piece in parser.pieces():
            yield piece._replace(values=checks.converted(piece.values, dtype, f"the values in {path}"))

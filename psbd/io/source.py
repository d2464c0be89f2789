"""A file that is open on rank 0, which sends each piece on to its owners, so that no rank holds all of it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.context import Context
from psbd.formats.elementwise import assign
from psbd.io.contents import contents, located
from psbd.io.pieces import Ascending
from psbd.io.stored import Dense, Piece, Request, Stored
from psbd.io.streams import FilePath, naming, reading
from psbd.matrices.assembly import Triplets
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor

_TRUST = 64  # room is made for what a header promises, but for at most this many times what has come


@contextmanager
def opened(path: FilePath, ctx: Context, dtype: Any, request: Request) -> Iterator["Source"]:
    """Collective. Closing a compressed file checks its checksum, so that can fail too."""
    with ExitStack() as stack:
        with ctx.comm.collective_errors():
            dtype = None if dtype is None else checks.scalar_type(dtype)
            if request.index_base not in (None, 0, 1):
                raise InputError(f"index_base (--index-base) must be 0 or 1, not {request.index_base!r}")
            items: Iterator[Stored] = iter(())
            if ctx.rank == 0:
                with naming(path, "read"):
                    file, variable = located(path)
                    items = contents(stack.enter_context(reading(file)), file, variable, request)
        yield Source(items, path, ctx, ctx.comm.broadcast(dtype))
        with ctx.comm.collective_errors():
            stack.close()


class Source:
    """Stands at one of the file's matrices and vectors at a time. Its methods are collective.

    `name`, `shape`, `nnz` and `is_dense` are those of that `Stored`, on all ranks, and `dtype` is what it is read as.
    """

    def __init__(self, items: Iterator[Stored], path: FilePath, ctx: Context, dtype: Any) -> None:
        self._items, self._path, self.ctx, self._dtype = items, path, ctx, dtype
        self._pieces: Iterator[Piece] = iter(())
        self.advance()

    def advance(self) -> bool:
        """Go on to the next matrix or vector, and return whether there is one."""
        with self._reading():
            for _ in self._pieces:
                pass
            item = next(self._items, None)
        self._pieces, header = iter(()), None
        if item is not None:
            self._pieces, header = item.pieces, (item.name, item.shape, item.is_complex, item.nnz, item.is_dense)
        header = self.ctx.comm.broadcast(header)
        if header is None:
            return False
        self.name, self.shape, is_complex, self.nnz, self.is_dense = header
        self.dtype = np.dtype(complex if is_complex else float) if self._dtype is None else self._dtype
        return True

    def owned_entries(self, desc: Descriptor, *, transposed: bool = False, only_first_column: bool = False) -> Triplets:
        """Return the entries of this rank's rows, on the host, with indices of any integer type."""
        comm = self.ctx.comm
        index = np.int32 if max(self.shape) <= checks.LOCAL_LIMIT else np.int64
        nothing = [np.empty(0, kind) for kind in (index, index, self.dtype)]
        owned = _GrowingArrays(nothing, 2 * self.nnz // comm.size)  # a symmetric file gives two for each
        while True:
            with self._reading():
                arrays = nothing
                if piece := next(self._pieces, None):
                    piece = piece.entries() if isinstance(piece, Dense) else piece
                    indices = (piece.columns, piece.rows) if transposed else (piece.rows, piece.columns)
                    arrays = [*(array.astype(index, copy=False) for array in indices), self._converted(piece.values)]
                    if only_first_column:
                        arrays = [array[indices[1] == 0] for array in arrays]
            if comm.broadcast(piece is None):
                break
            if comm.size > 1:
                owners = desc.map.locate(arrays[0].astype(np.int64))[0]
                arrays = comm.route(owners, arrays)
            with comm.collective_errors():
                owned.add(arrays)
        return owned.entries()

    def owned_values(self, desc: Descriptor) -> Array:
        """Return this rank's entries of a dense vector, on the device."""
        backend, comm, start = self.ctx.backend, self.ctx.comm, 0
        with comm.guard(), naming(self._path, "read"):
            indices, entries = Ascending(desc), backend.xp.empty(desc.local_size, self.dtype)
            while True:
                piece = next(self._pieces, None)
                values = np.empty(0, self.dtype) if piece is None else self._converted(piece.values)
                if (count := comm.broadcast(None if piece is None else values.size)) is None:
                    return indices.unsorted(entries)
                own = indices.scattered(values, start, start + count)
                assign(entries[indices.own(start, start + count)], backend.asarray(own))
                start += count

    def _converted(self, values: Any) -> Any:
        if values.dtype == self.dtype:
            return values
        converted = checks.converted(values, self.dtype, f"the values in {self.name}")
        if (position := checks.first_non_finite(converted)) is not None:
            raise InputError(f"{self.name} has the value {values[position]!s}, which is too large for {self.dtype}")
        return converted

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self.ctx.comm.collective_errors(), naming(self._path, "read"):
            yield


class _GrowingArrays:
    """Room costs nothing until it is filled, while joining pieces would touch all memory twice."""

    def __init__(self, empty: list[Any], expected: int) -> None:
        self._arrays, self._expected, self._size = list(empty), expected, 0

    def add(self, arrays: list[Any]) -> None:
        start, self._size = self._size, self._size + arrays[0].size
        for k, array in enumerate(arrays):
            if self._size > self._arrays[k].size:
                room = max(2 * self._size, min(self._expected, _TRUST * self._size))
                filled, self._arrays[k] = self._arrays[k][:start], np.empty(room, array.dtype)
                self._arrays[k][:start] = filled
            self._arrays[k][start : self._size] = array

    def entries(self) -> Triplets:
        return Triplets(*(array[: self._size] for array in self._arrays))

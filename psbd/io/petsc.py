"""PETSc's binary format: objects one behind the other, each a class id, its sizes and its arrays, all big-endian.

A sparse Mat has row lengths, column indices and values. The file does not say how wide its numbers are. The class id
shows that for integers, and for scalars the place where the first object must end.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import chain
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from psbd.io.pieces import MatrixPieces, VectorPieces
from psbd.io.stored import Dense, Numbers, Stored, require_indices, spans
from psbd.io.streams import Stream
from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

_VEC, _MAT = 1211214, 1211216
_CLASS_IDS = range(1211211, 1211300)
_DENSE = -1  # in place of the number of entries
_ENOUGH = 40  # different imaginary parts, which doubles would mimic once in 2⁴⁰ files
_SCALARS = [np.dtype(code) for code in (">f4", ">f8", ">c16")]

SIGNATURES = tuple(kind.to_bytes(width, "big") for kind in (_VEC, _MAT) for width in (4, 8))


def read(stream: Stream, name: str, reopen: Callable[[], AbstractContextManager[Stream]]) -> Iterator[Stored]:
    """Yield the first object, and a Vec if one is right behind it. Each of a Mat's arrays gets a stream of its own."""
    file = _File(stream, name)
    objects = [file.object_at(0)]
    scalar = file.scalar_of(objects[0])
    if file.class_at(objects[0].end(scalar)) == _VEC:
        objects.append(file.object_at(objects[0].end(scalar)))
        scalar = scalar if objects[0].nnz else file.scalar_of(objects[1])
        file.require_end(objects[1], scalar)
    if scalar.itemsize == 8 and any(map(file.has_pairs_of_singles, objects)):
        scalar = np.dtype(">c8")
    for item in objects:
        with ExitStack() as stack:

            def numbers(dtype: np.dtype[Any], offset: int, stack: ExitStack = stack) -> Numbers:
                own = stack.enter_context(reopen())
                own.seek(offset)
                return Numbers(own, name, dtype, offset)

            values = numbers(scalar, item.values)
            if item.is_dense:
                pieces = (Dense(values.read(b - a), a, item.shape, by_rows=True) for a, b in spans(item.nnz))
                yield Stored(name, item.shape, scalar.kind == "c", 0, pieces, is_dense=True)
            else:
                indices = (numbers(file.integer, offset) for offset in (item.lengths, item.columns))
                yield Stored(name, item.shape, scalar.kind == "c", item.nnz, _rows(item, name, values, *indices))


def write_vector(file: IO[bytes], x: VectorPieces) -> None:
    _write(file, [_VEC, x.size], [], x.values())


def write_matrix(file: IO[bytes], A: MatrixPieces) -> None:
    _write(file, [_MAT, *A.shape, A.nnz], [A.lengths(), A.columns()], A.values())


def _write(
    file: IO[bytes], header: list[int], indices: list[Iterable[NDArray[Any]]], values: Iterable[NDArray[Any]]
) -> None:
    """Write for PETSc's usual builds: double precision, and 32-bit integers where they suffice."""
    integer = ">i4" if max(header) < 2**31 else ">i8"
    for piece in chain([np.array(header)], *indices):
        file.write(piece.astype(integer).view(np.uint8).data)
    for piece in values:
        file.write(piece.astype(">c16" if piece.dtype.kind == "c" else ">f8").view(np.uint8).data)


class _Object(NamedTuple):
    """Sizes, and the bytes at which the arrays begin."""

    shape: tuple[int, int]
    nnz: int
    is_dense: bool
    lengths: int
    columns: int
    values: int

    def end(self, scalar: np.dtype[Any]) -> int:
        return self.values + self.nnz * scalar.itemsize


class _File:
    """Finds the objects, and checks their sizes against the file's before anything is allocated."""

    def __init__(self, stream: Stream, name: str) -> None:
        self.integer = np.dtype(">i4" if any(stream.peek()[:4]) else ">i8")
        self._stream, self._name, self._size = stream, name, stream.seek(0, io.SEEK_END)

    def class_at(self, offset: int) -> int:
        return self._integers(offset, 1)[0] if offset + self.integer.itemsize <= self._size else 0

    def object_at(self, offset: int) -> _Object:
        is_matrix, width = self.class_at(offset) == _MAT, self.integer.itemsize
        header = self._integers(offset, 4 if is_matrix else 2)
        rows, columns, count = header[1:] if is_matrix else (header[1], 1, _DENSE)
        if min(rows, columns) < 0 or count < _DENSE:
            self._refuse(offset, f"the header has a negative size: {', '.join(map(str, header[1:]))}")
        start = offset + len(header) * width
        if count == _DENSE:
            return _Object((rows, columns), rows * columns, is_dense=True, lengths=start, columns=start, values=start)
        indices = start + rows * width
        values = indices + count * width
        return _Object((rows, columns), count, is_dense=False, lengths=start, columns=indices, values=values)

    def scalar_of(self, item: _Object) -> np.dtype[Any]:
        """Return the type with which the object ends at another one or, failing that, at the end of the file."""
        for scalar in _SCALARS:
            if self.class_at(item.end(scalar)) in _CLASS_IDS:
                return scalar
        scalar = next((scalar for scalar in _SCALARS if item.end(scalar) == self._size), _SCALARS[1])
        self.require_end(item, scalar)
        if scalar.itemsize == 4 and self._has_halves_of_doubles(item):
            self._refuse(self._size, "the file ends halfway through its values, which are in double precision")
        return scalar

    def require_end(self, item: _Object, scalar: np.dtype[Any]) -> None:
        end = item.end(scalar)
        if end != self._size and self.class_at(end) not in _CLASS_IDS:
            self._refuse(
                min(end, self._size),
                f"the header promises {item.shape[0]} x {item.shape[1]} with {item.nnz} entries, which in "
                f"{scalar.name} end at byte {end}, but the file has {self._size} bytes: it is cut short or damaged",
            )

    def has_pairs_of_singles(self, item: _Object) -> bool:
        """Whether values of 8 bytes are complex64. Half of the tails of doubles would be wild, as float32."""
        words, is_wild = self._words(item, 2 * item.nnz)
        return not is_wild.any() and np.unique(words[1::2]).size > _ENOUGH

    def _has_halves_of_doubles(self, item: _Object) -> bool:
        """Whether every second float32 looks like the tail of a double: zero, or with an exponent at random."""
        words, is_wild = self._words(item, item.nnz)
        heads, tails = slice(0, None, 2), slice(1, None, 2)
        if words.size < 2 or is_wild[heads].any():
            return False
        return bool(is_wild[tails].any() or (words[heads].any() and not words[tails].any()))

    def _words(self, item: _Object, count: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the first 32-bit words of the values, and which of them are of a wild size as float32."""
        self._stream.seek(item.values)
        words = np.frombuffer(self._stream.read(4 * min(count, 1 << 12)), ">u4")
        exponents = (words >> 23) & 255
        return words, (words << 1 != 0) & ((exponents < 127 - 64) | (exponents > 127 + 64))

    def _integers(self, offset: int, count: int) -> list[int]:
        self._stream.seek(offset)
        return Numbers(self._stream, self._name, self.integer, offset).read(count).tolist()

    def _refuse(self, offset: int, cause: str) -> NoReturn:
        raise InputError(f"{self._name}, byte {offset}: {cause}")


def _rows(item: _Object, name: str, values: Numbers, lengths: Numbers, columns: Numbers) -> Iterator[Triplets]:
    done = 0
    for first_row, last_row in spans(item.shape[0]):
        counts = lengths.read(last_row - first_row)
        ends = np.cumsum(counts, dtype=np.int64)
        lengths.refuse(counts < 0, "a row has a negative length")
        too_many = (counts > item.nnz) | (ends > item.nnz - done)
        lengths.refuse(too_many, f"the rows have more entries than the {item.nnz} that the header promises")
        for start, stop in spans(int(ends[-1])):
            indices = columns.read(stop - start)
            require_indices(indices, 0, item.shape[1], "column", columns.refuse)
            low, high = ends.searchsorted([start, stop - 1], side="right").tolist()
            rows = np.arange(first_row + low, first_row + high + 1, dtype=indices.dtype)
            rows = np.repeat(rows, np.diff(np.minimum(ends[low : high + 1], stop), prepend=start))
            yield Triplets(rows, indices, values.read(stop - start))
        done += int(ends[-1])
    if done < item.nnz:
        raise InputError(f"{name}, byte {item.columns}: the rows have {done} entries, but the header has {item.nnz}")

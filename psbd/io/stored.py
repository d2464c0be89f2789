"""What the formats' readers share: matrices and vectors whose entries come in pieces, and the checks of them."""

from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

PIECE = 1 << 23  # bytes that are read at a time

Refusal = Callable[[NDArray[np.bool_], str], None]  # raises for the first entry that is marked, and says where it is


class Dense(NamedTuple):
    """Consecutive values of a dense matrix, the first of which is at position `start`."""

    values: NDArray[Any]
    start: int
    shape: tuple[int, int]
    by_rows: bool = False

    def entries(self) -> Triplets:
        """Return the nonzeros."""
        kept = np.flatnonzero(self.values)
        if self.by_rows:
            rows, columns = np.divmod(kept + self.start, max(1, self.shape[1]))
        else:
            columns, rows = np.divmod(kept + self.start, max(1, self.shape[0]))
        return Triplets(rows, columns, self.values[kept])


Piece = Triplets | Dense  # on the host, counting from 0, with indices in range and finite values of any type


class Stored(NamedTuple):
    """A matrix, or a vector as a matrix. Its pieces must be read to their end before the file's next one is taken."""

    name: str
    shape: tuple[int, int]
    is_complex: bool
    nnz: int  # the entries that a sparse one promises; 0 for a dense one, whose zeros are dropped
    pieces: Iterator[Piece]
    is_dense: bool = False  # whether all pieces are `Dense`


class Request(NamedTuple):
    """What the caller knows that a file may leave open."""

    vector_size: int | None = None  # if a vector is wanted
    index_base: int | None = None
    is_points: bool = False  # whether coordinates are wanted
    may_be_vector: bool = False  # whether one of any size would do, as well as a matrix


def in_memory(name: str, array: NDArray[Any]) -> Stored:
    """Return a dense vector or matrix that is in memory."""
    shape = array.shape[0], array.shape[1] if array.ndim == 2 else 1
    values = array.ravel("F")
    pieces = (Dense(values[start:stop], start, shape) for start, stop in spans(values.size))
    return Stored(name, shape, array.dtype.kind == "c", 0, pieces, is_dense=True)


def piece_length() -> int:
    """Return how many numbers are read or written at a time."""
    return PIECE // 16


def spans(count: int) -> Iterator[tuple[int, int]]:
    """Cut a number of entries into pieces, each a start and a stop."""
    step = piece_length()
    return ((start, min(start + step, count)) for start in range(0, count, step))


def require_finite(values: NDArray[Any], refuse: Refusal) -> None:
    if values.dtype.kind in "fc" and not np.isfinite(values).all():
        refuse(~np.isfinite(values), "NaN and infinity are not allowed, nor numbers beyond the range of float64")


def require_indices(indices: NDArray[Any], first: int, size: int, what: str, refuse: Refusal) -> None:
    last = first + size - 1
    if indices.size and not first <= indices.min() <= indices.max() <= last:
        is_outside = (indices < first) | (indices > last)
        refuse(is_outside, f"the {what} index is out of range: indices run from {first} to {last}")


class OtherTriangle:
    """Fills in the other triangle of a file that holds one, piece by piece."""

    def __init__(self, symmetry: str, remedy: str) -> None:
        self._symmetry, self._remedy = symmetry, remedy
        self._triangle = 0  # 1 for the lower one and -1 for the upper, once an entry has shown which

    def __call__(self, entries: Triplets, refuse: Refusal) -> Triplets:
        if self._symmetry == "general":
            return entries
        rows, columns, values = entries
        sides = np.sign(rows - columns)
        off = sides != 0
        if self._symmetry == "skew-symmetric":
            refuse(~off & (values != 0), "a skew-symmetric matrix has a zero diagonal")
        if not self._triangle and off.any():
            self._triangle = int(sides[off.argmax()])
        refuse(
            off & (sides != self._triangle),
            f"a {self._symmetry} file holds one triangle, but this one has entries on both sides of the diagonal. "
            f"If it lists the whole matrix, {self._remedy}",
        )
        images = {"skew-symmetric": np.negative, "hermitian": np.conj}.get(self._symmetry, np.positive)(values[off])
        return Triplets(*map(np.concatenate, ((rows, columns[off]), (columns, rows[off]), (values, images))))


class Numbers:
    """Binary numbers of one type, which can say at which byte a fault lies.

    They begin where a stream stands, which is `offset` bytes into its file.
    """

    def __init__(self, stream: IO[bytes], name: str, dtype: np.dtype[Any], offset: int) -> None:
        self._stream, self._name, self._dtype = stream, name, dtype
        self._last = self._next = offset  # where the last `read` began, and where the next one will

    def read(self, count: int) -> NDArray[Any]:
        """Return the next numbers, all finite, in this machine's byte order. They may be read-only."""
        data = self._stream.read(count * self._dtype.itemsize)
        self._last, self._next = self._next, self._next + len(data)
        if len(data) < count * self._dtype.itemsize:
            raise InputError(f"{self._name}, byte {self._next}: the file ends before all that its header promises")
        numbers = np.frombuffer(data, self._dtype).astype(self._dtype.newbyteorder("="), copy=False)
        require_finite(numbers, self.refuse)
        return numbers

    def read_all(self, count: int) -> NDArray[Any]:
        """As `read`, for a count that only a header vouches for: memory is taken as the numbers come."""
        first = self._next
        numbers = np.concatenate([self.read(0), *(self.read(stop - start) for start, stop in spans(count))])
        self._last = first
        return numbers

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first number of the last `read` that is marked in `faulty`, if any is."""
        if faulty.any():
            raise InputError(f"{self._name}, byte {self._last + int(faulty.argmax()) * self._dtype.itemsize}: {cause}")

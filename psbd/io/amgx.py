"""The files of `AMGX_write_system`: a matrix of blocks, a diagonal apart from it, a right-hand side and a solution.

The text is Matrix Market with a line of options, such as `%%AMGX 2 2 diagonal rhs`, and with more numbers behind the
entries. AmgX's writer puts each vector's length before it, while its reader expects none. Both forms are read here.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.io import matrix_market, parsing
from psbd.io.stored import Numbers, OtherTriangle, Stored, in_memory, piece_length, require_indices
from psbd.io.streams import Stream
from psbd.io.text import Text, Words
from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

SIGNATURE = b"%%NVAMGBinary\n"
OPTIONS = re.compile(rb"%%(?:amgx|nvamg)\s", re.IGNORECASE)

_VECTORS = ("rhs", "solution")
_CSR, _COMPLEX_CSR = 0, 16  # a binary header's kinds of matrix

Vectors = dict[str, NDArray[Any]]


def read(text: Text, variable: str | None) -> Iterator[Stored]:
    header = matrix_market.Parser(text)
    lines = (line.lower().split() for line in header.comments)
    options = [word for words in lines if words[0] in ("%%amgx", "%%nvamg") for word in words[1:]]
    if header.layout != "coordinate" or header.field == "pattern":
        text.refuse("AmgX's options are only for a matrix in the layout 'coordinate', with values")
    system = _System(text, header, options)
    count = header.count + system.diagonal_size
    matrix = Stored(text.name, header.shape, system.is_complex, count, system.pieces())
    yield from _chosen(matrix, system.vectors, variable)


def read_binary(stream: Stream, name: str, variable: str | None) -> Iterator[Stored]:
    """Nine words describe the system. Then come CSR arrays of blocks, the diagonal and the vectors, as doubles."""
    stream.read(len(SIGNATURE))
    integers = Numbers(stream, name, np.dtype("<i4"), len(SIGNATURE))
    header = integers.read(9)
    integers.refuse(header < 0, "the header has a negative number")
    _, has_rhs, has_solution, kind, has_diagonal, block, block_width, size, count = header.tolist()
    if kind not in (_CSR, _COMPLEX_CSR) or not 0 < block == block_width:
        raise InputError(f"{name} must hold square blocks in CSR, but has kind {kind}, and {block} x {block_width}")
    scalar = np.dtype("<c16" if kind == _COMPLEX_CSR else "<f8")
    vectors: Vectors = {key: np.empty(0) for key, has in zip(_VECTORS, (has_rhs, has_solution), strict=True) if has}

    def pieces() -> Iterator[Triplets]:
        offsets = integers.read_all(size + 1)
        integers.refuse(np.diff(offsets.astype(np.int64), prepend=0) < 0, "the row offsets decrease")
        if (offsets[0], offsets[-1]) != (0, count):
            raise InputError(f"{name}: the row offsets run from {offsets[0]} to {offsets[-1]}, not from 0 to {count}")
        columns = integers.read_all(count)
        require_indices(columns, 0, size, "column", integers.refuse)
        rows, diagonal = np.repeat(np.arange(size), np.diff(offsets)), np.arange(size if has_diagonal else 0)
        values = Numbers(stream, name, scalar, len(SIGNATURE) + 4 * (header.size + offsets.size + count))
        step = max(1, piece_length() // block**2)
        for some_rows, some_columns in ((rows, columns), (diagonal, diagonal)):
            for start in range(0, some_rows.size, step):
                places = some_rows[start : start + step], some_columns[start : start + step]
                yield _expanded(*places, values.read_all(places[0].size * block**2), block)
        for key in vectors:
            vectors[key] = values.read_all(size * block)
        if stream.read(1):
            raise InputError(f"{name} has more data than its header promises")

    nnz = (count + size * bool(has_diagonal)) * block**2
    yield from _chosen(Stored(name, (size * block, size * block), scalar.kind == "c", nnz, pieces()), vectors, variable)


def _chosen(matrix: Stored, vectors: Vectors, variable: str | None) -> Iterator[Stored]:
    """The vectors get their values when the matrix's pieces end."""
    if variable is None:
        yield matrix
    elif variable not in vectors:
        raise InputError(f"{matrix.name} has no vector {variable!r}, but: {', '.join(vectors) or 'none'}")
    for _ in matrix.pieces:
        pass
    if (variable or "rhs") in vectors:
        yield in_memory(matrix.name, vectors[variable or "rhs"])


def _expanded(rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], block: int) -> Triplets:
    """Return the entries of square blocks, each of which goes by rows."""
    if block == 1:
        return Triplets(rows, columns, values)
    down, across = np.divmod(np.arange(block**2), block)
    corners = [block * indices.astype(np.int64)[:, None] for indices in (rows, columns)]
    return Triplets((corners[0] + down).ravel(), (corners[1] + across).ravel(), values)


class _System:
    """What follows the header of a text file."""

    def __init__(self, text: Text, header: matrix_market.Parser, options: list[str]) -> None:
        self._text, self._header, self._base = text, header, 0 if "base0" in options else 1
        self.is_complex = header.field == "complex"
        self.vectors: Vectors = {key: np.empty(0) for key in _VECTORS if key in options}
        blocks = [int(word) for word in options if word.isdecimal() and len(word) < 19] or [1]
        (height, width), self._block = header.shape, blocks[0]
        if len(blocks) > 2 or 0 in blocks or height % blocks[0] or width % blocks[-1]:
            text.refuse(f"a matrix of {height} x {width} cannot have blocks of {' x '.join(map(str, blocks))}")
        if "diagonal" in options and (height != width or blocks[0] != blocks[-1]):
            text.refuse("the option 'diagonal' needs a square matrix of square blocks")
        if header.symmetry != "general" and max(blocks) > 1:
            text.refuse(
                f"a {header.symmetry} matrix of blocks is ambiguous, since AmgX mirrors a block without transposing "
                "it: list the whole matrix, and write 'general' in the banner"
            )
        self.diagonal_size = height * self._block if "diagonal" in options else 0
        self._parts = 2 if self.is_complex else 1
        self._lengths = {key: height if key == "rhs" else width for key in self.vectors}
        self._needed = self._parts * (self.diagonal_size + sum(self._lengths.values()))  # numbers behind the entries
        self._promise = " and ".join(word for word in ("diagonal", *_VECTORS) if word in options) or "nothing"

    def pieces(self) -> Iterator[Triplets]:
        header, left = self._header, self._header.count
        with_other_triangle = OtherTriangle(header.symmetry, "write 'general' in the banner")
        hint = "The option base0 makes them count from 0" if self._base else "That is by the option base0"
        rest, taken, first_word = [np.empty(0)], 0, ""
        for piece in self._text.pieces():
            lines, behind = piece.split(left) if piece.count >= left else (piece, None)
            entries = parsing.entries(lines, self.is_complex, header.shape, (self._base, self._base), hint)
            left -= entries.values.size
            yield with_other_triangle(entries, lines.refuse)
            if behind is not None:
                words = Words(behind)
                rest.append(parsing.table(words, 1, f"the numbers of {self._promise}").ravel())
                surplus = np.arange(taken, taken + rest[-1].size) >= self._needed + len(self.vectors)
                words.refuse(surplus, f"the header promises {header.count} entries, and then {self._promise}")
                if 0 <= (place := self._parts * self.diagonal_size - taken) < len(words.words):
                    first_word = words.words[place]
                taken += rest[-1].size
        if left:
            self._text.refuse(
                f"the file ends after {header.count - left} entries, but its size line promises {header.count}"
            )
        diagonal = self._divide(np.concatenate(rest), first_word)
        nodes = np.arange(diagonal.size // self._block**2)
        if nodes.size:
            yield _expanded(nodes, nodes, diagonal, self._block)

    def _divide(self, numbers: NDArray[Any], first_word: str) -> NDArray[Any]:
        """Fill the vectors from the numbers behind the entries, and return the diagonal's."""
        scalar, start = complex if self.is_complex else float, self._parts * self.diagonal_size
        has_lengths = numbers.size == self._needed + len(self.vectors)
        if not has_lengths and numbers.size != self._needed:
            self._text.refuse(
                f"the file has {numbers.size} numbers behind its entries, but needs {self._needed} for "
                f"{self._promise}, apart from a length before each vector: it is cut short or damaged"
            )
        length = next(iter(self._lengths.values()), 0)
        if not has_lengths and length > 1 and first_word == str(length):
            self._text.refuse(
                f"the file seems cut short, since its first vector begins with its length. If that {length} is a "
                f"value, write it as {length}.0"
            )
        diagonal = numbers[:start].view(scalar)
        for key, length in self._lengths.items():
            if has_lengths and numbers[start] != length:
                raise InputError(
                    f"{self._text.name}: the {key} has a number too many, or else its length is given as "
                    f"{numbers[start]:g} and not as {length}"
                )
            start += has_lengths + self._parts * length
            self.vectors[key] = numbers[start - self._parts * length : start].view(scalar)
        return diagonal

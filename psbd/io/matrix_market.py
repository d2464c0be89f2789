"""The Matrix Market format. The reader goes in pieces, and refuses what it cannot read with certainty."""

import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from psbd.io.parsing import parsed_fast
from psbd.io.pieces import MatrixPieces, VectorPieces
from psbd.io.stored import Dense, OtherTriangle, Piece, Stored, require_finite, require_indices
from psbd.io.text import Lines, Text
from psbd.matrices.assembly import Triplets
from psbd.utils.dtypes import widened

_BANNER = {
    "object": ("matrix", "vector"),
    "layout": ("coordinate", "array"),
    "field": ("real", "double", "integer", "unsigned-integer", "complex", "pattern"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_LAST_LINE = "% The last line is: "


def read(text: Text) -> Iterator[Stored]:
    parser = Parser(text)
    count = parser.count if parser.layout == "coordinate" else 0
    yield Stored(text.name, parser.shape, parser.field == "complex", count, parser.pieces(), parser.is_dense)


def write_vector(file: IO[bytes], x: VectorPieces) -> None:
    def lines(values: NDArray[Any]) -> bytes:
        return _lines(values.astype(widened(x.dtype), copy=False)[:, None])

    _write(file, "array", x.dtype, (x.size, 1), lines(x.last()), map(lines, x.values()))


def write_matrix(file: IO[bytes], A: MatrixPieces) -> None:
    import scipy.sparse

    def lines(triplets: list[NDArray[Any]]) -> bytes:
        rows, columns, values = triplets
        return _lines(scipy.sparse.coo_array((values.astype(widened(A.dtype), copy=False), (rows, columns)), A.shape))

    _write(file, "coordinate", A.dtype, (*A.shape, A.nnz), lines(A.last()), map(lines, A.triplets()))


def _write(
    file: IO[bytes], layout: str, dtype: np.dtype[Any], sizes: Sequence[int], last_line: bytes, pieces: Iterator[bytes]
) -> None:
    """A file that is cut inside its last number is still valid, so a comment repeats the last line for the reader."""
    field, comment = "complex" if dtype.kind == "c" else "real", _LAST_LINE + last_line.decode() if last_line else ""
    file.write(f"%%MatrixMarket matrix {layout} {field} general\n{comment}{' '.join(map(str, sizes))}\n".encode())
    for piece in pieces:
        file.write(piece)


def _lines(matrix: Any) -> bytes:
    """Return the lines of a column or a COO matrix. SciPy gives the fewest digits that read back exactly."""
    if not matrix.size:
        return b""
    import scipy.io

    text = io.BytesIO()
    scipy.io.mmwrite(text, matrix, symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):  # it ends behind the line of sizes
        pass
    return text.read()


class Parser:
    """Reads the header when it is made, and the entries through `pieces`."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self.comments: list[str] = []  # the header's lines that begin with %%
        kind, self.layout, self.field, self.symmetry = self._read_banner()
        self._index_names: tuple[str, ...] = ()
        if self.layout == "coordinate":
            self._index_names = ("row", "column") if kind == "matrix" else ("row",)
        self._value_names = {"pattern": (), "complex": ("real", "imaginary")}.get(self.field, ("value",))
        self.shape, self.count = self._read_sizes(kind)
        self.is_dense = self.layout == "array" and self.symmetry == "general"

    def pieces(self) -> Iterator[Piece]:
        done, with_other_triangle = 0, OtherTriangle(self.symmetry, "write 'general' in the banner")
        for lines, (indices, values) in self._parsed():
            if done + values.size > self.count:
                surplus = np.arange(done, done + values.size) >= self.count
                lines.refuse(surplus, f"there are more entries than the {self.count} that the size line promises")
            require_finite(values, lines.refuse)
            if self.is_dense:
                yield Dense(values, done, self.shape)
            else:
                entries = Triplets(indices[0], indices[1], values) if indices else self._triangle(values, done)
                yield with_other_triangle(entries, lines.refuse)
            done += values.size
        if done < self.count:
            self._text.refuse(f"the file ends after {done} entries, but its size line promises {self.count}")

    def _read_banner(self) -> list[str]:
        while (line := self._text.read_line()).isspace():
            pass
        words = line.lower().replace("%", " ").split()
        if words[:1] != ["matrixmarket"] or len(words) < 5:
            self._text.refuse(
                "a Matrix Market file is UTF-8 or ASCII text that begins like "
                f"'%%MatrixMarket matrix coordinate real general', but this one begins {line.strip()[:60]!r}. "
                "Nor is it Harwell-Boeing, Rutherford-Boeing, PETSc binary, hypre's IJ, .mat, .npy, .npz, a tar "
                "archive, or lines of 'row column value', above which a title needs a leading #"
            )
        for word, (what, choices) in zip(words[1:], _BANNER.items(), strict=False):
            if word not in choices:
                self._text.refuse(f"unknown {what} {word!r} in the banner: it must be one of {', '.join(choices)}")
        if others := [word for word in words[5:] if word in _BANNER["symmetry"] and word != words[4]]:
            self._text.refuse(
                f"the banner is ambiguous, since it says both {words[4]!r} and {others[0]!r}: keep 'general' if the "
                "file lists the whole matrix, and the other word if it lists one triangle"
            )
        if words[2:4] == ["array", "pattern"]:
            self._text.refuse("an array cannot have the field 'pattern'")
        return words[1:5]

    def _read_sizes(self, kind: str) -> tuple[tuple[int, int], int]:
        line, words = self._size_line()
        names = ["rows", "columns"] if kind == "matrix" else ["rows"]
        if self.layout == "coordinate":
            names.append("entries")
        if len(words) != len(names) or not all(word.isdecimal() for word in words):
            self._text.refuse(f"expected the numbers of {', '.join(names)}, but found {line.strip()[:60]!r}")
        if max(map(len, words)) > 18:
            self._text.refuse(f"the sizes {line.strip()[:60]!r} are too large: each has at most 18 digits")
        sizes = dict(zip(names, map(int, words), strict=True))
        rows, columns = sizes["rows"], sizes.get("columns", 1)
        if self.symmetry == "general":
            return (rows, columns), sizes.get("entries", rows * columns)
        if rows != columns:
            self._text.refuse(f"a {self.symmetry} matrix must be square, but this one is {rows} x {columns}")
        side = self._longest_column(rows)
        return (rows, columns), sizes.get("entries", side * (side + 1) // 2)

    def _size_line(self) -> tuple[str, list[str]]:
        """Return the first line that is more than a comment, and its words. Both are empty at the file's end."""
        while line := self._text.read_line():
            if words := line.partition("%")[0].split():
                return line, words
            if line.lstrip().startswith("%%"):
                self.comments.append(line)
            if line.startswith(_LAST_LINE):
                self._text.promised_last_line = line.removeprefix(_LAST_LINE).strip()
        return "", []

    def _longest_column(self, height: int) -> int:
        """Return how many entries the first column of a triangle has. A skew-symmetric one lacks the diagonal."""
        return height - 1 if self.symmetry == "skew-symmetric" else height

    def _parsed(self) -> Iterator[tuple[Lines, tuple[list[NDArray[Any]], NDArray[Any]]]]:
        pieces = self._text.pieces()
        if self._index_names == ("row",):  # a sparse vector, which SciPy does not read
            yield from ((lines, self._parse(lines)) for lines in pieces)
            return
        for lines, found in parsed_fast(pieces, self.layout, len(self._value_names), self.shape):
            if found is None:
                yield lines, self._parse(lines)
            elif self._index_names:
                yield lines, ([found.row, found.col], found.data)
            else:
                yield lines, ([], found.ravel())

    def _parse(self, lines: Lines) -> tuple[list[NDArray[Any]], NDArray[Any]]:
        """Return the rows and columns from 0, if the layout has them, and the values."""
        fields = [(name, "int64") for name in self._index_names] + [(name, "float64") for name in self._value_names]
        records = lines.parse(np.dtype(fields), f"the numbers '{' '.join(name for name, _ in fields)}'")
        for name, size in zip(self._index_names, self.shape, strict=False):
            require_indices(records[name], 1, size, name, lines.refuse)
        indices = [records[name] - 1 for name in self._index_names]
        if len(indices) == 1:
            indices.append(np.zeros_like(indices[0]))
        values = np.ones(records.size, complex if self.field == "complex" else float)
        for name in self._value_names:
            (values.imag if name == "imaginary" else values.real)[:] = records[name]
        return indices, values

    def _triangle(self, values: NDArray[Any], done: int) -> Triplets:
        """An array goes by columns. A symmetric one has only the lower triangle, a skew one without the diagonal."""
        kept, height = np.flatnonzero(values), self.shape[0]
        stops = np.cumsum(np.arange(self._longest_column(height), 0, -1))
        columns = np.searchsorted(stops, done + kept, side="right")
        return Triplets(height - (stops[columns] - done - kept), columns, values[kept])

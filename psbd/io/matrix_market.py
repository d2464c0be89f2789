"""Parses the Matrix Market format, in pieces, and refuses what it cannot read with certainty."""

import warnings
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

import numpy as np
from numpy.typing import NDArray

from psbd.assembly import Triplets
from psbd.errors import InputError

PIECE = 1 << 22  # characters read at a time, and the longest line

_BANNER = {
    "object": ("matrix", "vector"),
    "layout": ("coordinate", "array"),
    "field": ("real", "double", "integer", "complex", "pattern"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_FORTRAN_EXPONENTS = str.maketrans("dD", "ee")


class Parser:
    """Reads the header when it is made, and the entries through `pieces`."""

    def __init__(self, file: TextIO, name: object) -> None:
        self._file, self._name = file, name
        self._line = 0  # the number of the last line read
        kind, self._layout, self._field, self._symmetry = self._read_banner()
        self._index_names = ("row", "column")[: 1 + (kind == "matrix")] if self._layout == "coordinate" else ()
        value_names = {"pattern": (), "complex": ("real", "imaginary")}.get(self._field, ("value",))
        self._record = np.dtype([(n, "int64") for n in self._index_names] + [(n, "float64") for n in value_names])
        self.dtype = np.dtype("complex128" if self._field == "complex" else "float64")
        self.shape, self._count = self._read_sizes(kind)
        self._triangle = 0  # 1 for the lower one and -1 for the upper, once an entry has shown which

    def pieces(self) -> Iterator[Triplets]:
        """Yield the entries, counting from 0, with the other triangle of a symmetric file filled in."""
        done = 0
        while text := self._file.read(PIECE):
            first_line = self._line + 1
            self._line += text.count("\n")
            piece = _Piece(text + self._read_line(), first_line, self._name)
            records = piece.parse(self._record)
            surplus = np.arange(done, done + records.size) >= self._count
            piece.refuse(surplus, f"there are more entries than the {self._count} that the size line promises")
            rows, columns = self._indices(records, done, piece)
            yield self._mirrored(Triplets(rows, columns, self._values(records, piece)), piece)
            done += records.size
        if done < self._count:
            raise InputError(f"{self._name} ends after {done} entries, but its size line promises {self._count}")

    def _read_line(self) -> str:
        self._line += 1
        line = self._file.readline(PIECE)
        if len(line) == PIECE:
            self._refuse(f"a line is longer than {PIECE} characters")
        return line

    def _read_banner(self) -> list[str]:
        while (line := self._read_line()).isspace():
            pass
        words = line.lower().replace("%", " ").split()
        if words[:1] != ["matrixmarket"] or len(words) < 5:
            self._refuse(
                "a Matrix Market file is UTF-8 or ASCII text that begins like "
                f"'%%MatrixMarket matrix coordinate real general', but this one begins {line.strip()[:60]!r}"
            )
        for word, (what, choices) in zip(words[1:], _BANNER.items(), strict=False):
            if word not in choices:
                self._refuse(f"unknown {what} {word!r} in the banner: it must be one of {', '.join(choices)}")
        if words[2:4] == ["array", "pattern"]:
            self._refuse("an array cannot have the field 'pattern'")
        return words[1:5]

    def _read_sizes(self, kind: str) -> tuple[tuple[int, int], int]:
        while (line := self._read_line()) and not _content(line):
            pass
        names = ["rows", *["columns"] * (kind == "matrix"), *["entries"] * (self._layout == "coordinate")]
        words = _content(line).split()
        if len(words) != len(names) or not all(word.isdecimal() and len(word) < 19 for word in words):
            self._refuse(f"expected the numbers of {', '.join(names)}, but found {line.strip()[:60]!r}")
        sizes = dict(zip(names, map(int, words), strict=True))
        rows, columns = sizes["rows"], sizes.get("columns", 1)
        if self._symmetry == "general":
            return (rows, columns), sizes.get("entries", rows * columns)
        if rows != columns:
            self._refuse(f"a {self._symmetry} matrix must be square, but this one is {rows} x {columns}")
        side = rows - (self._symmetry == "skew-symmetric")
        return (rows, columns), sizes.get("entries", side * (side + 1) // 2)

    def _indices(self, records: NDArray[Any], done: int, piece: "_Piece") -> tuple[NDArray[Any], NDArray[Any]]:
        for name, size in zip(self._index_names, self.shape, strict=False):
            outside = (records[name] < 1) | (records[name] > size)
            piece.refuse(outside, f"the {name} index is out of range: indices run from 1 to {size}")
        if self._index_names:
            rows = records["row"] - 1
            return rows, records["column"] - 1 if "column" in self._index_names else np.zeros_like(rows)
        # An array is stored by columns; a symmetric one has only the lower triangle, a skew one without the diagonal.
        positions, height = np.arange(done, done + records.size), self.shape[0]
        if self._symmetry == "general":
            return positions % max(1, height), positions // max(1, height)
        lengths = np.arange(height - (self._symmetry == "skew-symmetric"), 0, -1)
        stops = np.cumsum(lengths)
        columns = np.searchsorted(stops, positions, side="right")
        return height - (stops[columns] - positions), columns

    def _values(self, records: NDArray[Any], piece: "_Piece") -> NDArray[Any]:
        values = np.ones(records.size, self.dtype)
        if self._field == "complex":
            values.real, values.imag = records["real"], records["imaginary"]
        elif self._field != "pattern":
            values[:] = records["value"]
        piece.refuse(~np.isfinite(values), "NaN and infinity are not allowed")
        return values

    def _mirrored(self, entries: Triplets, piece: "_Piece") -> Triplets:
        if self._layout == "array":
            entries = Triplets(*(array[entries.values != 0] for array in entries))
        if self._symmetry == "general":
            return entries
        rows, columns, values = entries
        sides = np.sign(rows - columns)
        if self._symmetry == "skew-symmetric":
            piece.refuse((sides == 0) & (values != 0), "a skew-symmetric matrix has a zero diagonal")
        off = sides != 0
        self._triangle = self._triangle or (int(sides[off][0]) if off.any() else 0)
        piece.refuse(
            off & (sides != self._triangle),
            f"a {self._symmetry} file holds one triangle, but this one has entries on both sides of the diagonal. "
            "If it lists the whole matrix, write 'general' in the banner",
        )
        images = {"skew-symmetric": np.negative, "hermitian": np.conj}.get(self._symmetry, np.positive)(values[off])
        return Triplets(*map(np.concatenate, ((rows, columns[off]), (columns, rows[off]), (values, images))))

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self._name}, line {self._line}: {cause}")


class _Piece:
    """Whole lines of entries, which can say on which line a fault lies."""

    def __init__(self, text: str, first_line: int, name: object) -> None:
        self._text, self._first_line, self._name = text, first_line, name

    def parse(self, record: np.dtype[Any]) -> NDArray[Any]:
        lines = self._text.translate(_FORTRAN_EXPONENTS).split("\n")
        if (records := _load(lines, record)) is not None:
            return records
        good, bad = 0, len(lines)  # the first faulty line is in lines[good:bad]
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if _load(lines[good:middle], record) is None else (middle, bad)
        hint = ", with a decimal point and no commas" if "," in _content(lines[good]) else ""
        self._refuse_line(good, f"expected the numbers '{' '.join(record.names or ())}'{hint}")

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first entry that is marked in `faulty`, if any is."""
        if faulty.any():
            entry_lines = [k for k, line in enumerate(self._text.split("\n")) if _content(line)]
            self._refuse_line(entry_lines[faulty.argmax()], cause)

    def _refuse_line(self, k: int, cause: str) -> NoReturn:
        line = self._text.split("\n")[k].strip()
        raise InputError(f"{self._name}, line {self._first_line + k} ({line[:80]!r}): {cause}")


def _content(line: str) -> str:
    return line.partition("%")[0].strip()


def _load(lines: list[str], record: np.dtype[Any]) -> NDArray[Any] | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # lines without any entry
        warnings.simplefilter("error", DeprecationWarning)  # an older NumPy would round an index such as 1.5
        try:
            return np.loadtxt(lines, record, comments="%", ndmin=1)
        except (ValueError, DeprecationWarning):
            return None

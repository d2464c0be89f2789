"""The Harwell-Boeing and Rutherford-Boeing formats: compressed columns, and right-hand sides behind them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.io.stored import Dense, OtherTriangle, Stored, require_finite, require_indices, spans
from psbd.io.text import Lines, Text
from psbd.matrices.assembly import Triplets

# A title, a line of counts, and the type with the sizes.
HEADER = re.compile(rb"[^\r\n]*(?:\r\n?|\n)[ \t]*\d[^\r\n]*(?:\r\n?|\n)[ \t]*[A-Za-z]{3}[ \t]+-?\d")

_TYPE = re.compile("[RCIPQ][URSHZ][AE]")
_PARENTHESISED = re.compile(r"\((?:[^()]|\([^()]*\))*\)")
_SYMMETRIES = {"U": "general", "R": "general", "S": "symmetric", "H": "hermitian", "Z": "skew-symmetric"}

_FORMAT = re.compile(
    r"\((?:(?P<scale>[+-]?\d)P,?)?(?P<repeat>[1-9]\d{0,3})?\(?(?:(?P<inner_scale>[+-]?\d)P,?)?(?:(?P<skip>\d)X,)?"
    r"(?P<letter>I|F|D|G|E[SN]?)(?P<width>[1-9]\d{0,2})(?:\.(?P<decimals>\d{1,3})(?:E\d)?)?\)?\)"
)
_LABELLED = 72  # columns, behind which a punched card may have a label
_BLANK_SIGN = re.compile(r"(?<=[DEde]) (?=\d)")  # old compilers wrote 1.0E 00


def read(text: Text) -> Iterator[Stored]:
    parser = _Parser(text)
    yield Stored(text.name, parser.shape, parser.field == "C", parser.count, parser.pieces())
    if parser.rhs:
        yield Stored(text.name, (parser.shape[0], 1), parser.field == "C", 0, iter([parser.rhs]))


class _Parser:
    """Reads the header when it is made. `pieces` reads the rest, and leaves the first right-hand side in `rhs`."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self.rhs: Triplets | None = None
        text.read_line()
        line_counts = self._sizes(text.read_line(), 4, "the numbers of lines")
        self._rhs_lines = line_counts[4] if len(line_counts) > 4 else 0  # Rutherford-Boeing has no such count
        kind, sizes = self._labelled_line()
        if not _TYPE.fullmatch(kind):
            text.refuse(f"unknown matrix type {kind!r}: expected one like RUA, RSA, CHA or PSA")
        if kind[2] == "E" or kind[0] == "Q":
            form = "unassembled finite elements" if kind[2] == "E" else "a pattern whose values are in another file"
            text.refuse(f"the type {kind} holds {form}, which psbd does not read: save the assembled matrix")
        self.field, self._symmetry = kind[0], _SYMMETRIES[kind[1]]
        rows, columns, self.count = self._sizes(sizes, 3, "the numbers of rows, columns and entries")[:3]
        self.shape = rows, columns
        if self._symmetry != "general" and rows != columns:
            text.refuse(f"a {self._symmetry} matrix must be square, but this one is {rows} x {columns}")
        self._formats = [*_PARENTHESISED.findall(text.read_line()), "", "", "", ""]
        self._rhs_kind, self._rhs_count, self._rhs_entries = "", 0, 0
        if self._rhs_lines:
            self._rhs_kind, sizes = self._labelled_line()
            self._rhs_count, *entries = self._sizes(sizes, 1, "the number of right-hand sides")
            self._rhs_entries = entries[0] if entries else 0
            if self._rhs_kind[:1] not in ("F", "M"):
                text.refuse(f"unknown type {self._rhs_kind!r} of the right-hand sides: it begins with F or M")

    def pieces(self) -> Iterator[Triplets]:
        rows, columns, index_cards = self._pattern(self.shape[1], self.count)
        values = np.ones(self.count) if self.field == "P" else self._values(self._formats[2], self.count)
        with_other_triangle = OtherTriangle(self._symmetry, "make U the second letter of its type")
        entries = with_other_triangle(Triplets(rows, columns, values), index_cards.refuse)
        self._read_rest()
        for start, stop in spans(entries.values.size):
            yield Triplets(*(array[start:stop] for array in entries))

    def _read_rest(self) -> None:
        """Real files overstate their lines of right-hand sides. So that count is only an upper bound."""
        text, height = self._text, self.shape[0]
        parts = 2 if self.field == "C" else 1
        last_line, first_line = text.line + self._rhs_lines, text.line
        format = self._formats[3] or self._formats[2]  # that of the right-hand sides, or else that of the values
        full_sets = sum(letter in self._rhs_kind for letter in "FGX")  # right-hand sides, guesses and solutions
        if self._rhs_count and self._rhs_kind[0] == "F":
            self.rhs = Dense(self._values(format, height), 0, (height, 1)).entries()
        elif self._rhs_count:
            rows, columns, _ = self._pattern(self._rhs_count, self._rhs_entries)
            values = self._values(format, self._rhs_entries)
            self.rhs = Triplets(*(array[columns == 0] for array in (rows, columns, values)))
            first_line = text.line
        needed_line = first_line
        if self._rhs_count:
            needed_line += full_sets * _Cards(text, format, "values").lines_for(parts * height * self._rhs_count)
        while line := text.read_line():
            if text.line > last_line and line.strip():
                text.refuse(f"the header promises nothing more, but here is {line.strip()[:60]!r}")
        needed_line = min(needed_line, last_line)
        if text.line <= needed_line:
            text.refuse(f"the file ends, but its header promises right-hand sides up to line {needed_line}")

    def _pattern(self, width: int, count: int) -> tuple[NDArray[Any], NDArray[Any], "_Cards"]:
        """Read column pointers and row indices. Return the rows and columns from 0, and where the rows stand."""
        cards = _Cards(self._text, self._formats[0], "column pointers", is_index=True)
        pointers = cards.read(width + 1)
        cards.refuse(pointers[:1] != 1, "the first column pointer must be 1")
        cards.refuse(np.concatenate(([False], pointers[1:] < pointers[:-1])), "the column pointers decrease")
        cards.refuse(
            np.append(np.zeros(width, bool), pointers[-1] != count + 1),
            f"the column pointers give {pointers[-1] - 1} entries, but the header promises {count}",
        )
        cards = _Cards(self._text, self._formats[1], "row indices", is_index=True)
        rows = cards.read(count)
        require_indices(rows, 1, self.shape[0], "row", cards.refuse)
        return rows - 1, np.repeat(np.arange(width), np.diff(pointers)), cards

    def _values(self, format: str, count: int) -> NDArray[Any]:
        cards = _Cards(self._text, format, "values")
        return cards.read(2 * count).view(complex) if self.field == "C" else cards.read(count)

    def _labelled_line(self) -> tuple[str, str]:
        line = self._text.read_line().lstrip()
        letters = line[:3].rstrip("0123456789 \t")
        return letters.upper(), line[len(letters) :]

    def _sizes(self, line: str, fewest: int, what: str) -> list[int]:
        words = line.split()
        if len(words) < fewest or not all(word.isdecimal() and len(word) < 19 for word in words):
            self._text.refuse(f"expected {what}, each of at most 18 digits, but found {line.strip()[:80]!r}")
        return [int(word) for word in words]


class _Cards:
    """A run of numbers in the fixed columns of a Fortran format, such as (1P,4E20.12).

    It begins on a new line, and remembers where, so that it can name the line of any of its numbers.
    """

    def __init__(self, text: Text, format: str, what: str, *, is_index: bool = False) -> None:
        found = _FORMAT.fullmatch(format.upper().replace(" ", ""))
        if not found or (is_index and found["letter"] != "I"):
            text.refuse(f"the {what} need a format like {'(16I5)' if is_index else '(4E20.12)'}, not {format!r}", 4)
        self._text, self._format, self._what, self._first_line = text, format, what, text.line + 1
        self._per_line, self._width = int(found["repeat"] or 1), int(found["width"]) + int(found["skip"] or 0)
        self._record = np.dtype([("number", "int64" if is_index else "float64")])
        self._implies_point = found["letter"] != "I" and int(found["decimals"] or 0) > 0
        self._is_scaled = found["letter"] != "I" and int(found["scale"] or found["inner_scale"] or 0) != 0

    def read(self, count: int) -> NDArray[Any]:
        """Return `count` numbers. As in Fortran, the fields behind them on their last line are ignored."""
        return np.concatenate([np.empty(0, self._record["number"]), *self._pieces(count)])

    def lines_for(self, count: int) -> int:
        """Return how many lines `count` numbers fill."""
        return -(-count // self._per_line)

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        if faulty.any():
            line, place = divmod(int(faulty.argmax()), self._per_line)
            self._text.refuse(f"at number {place + 1} of the line, {cause}", self._first_line + line)

    def _pieces(self, count: int) -> Iterator[NDArray[Any]]:
        per_line = self._per_line
        for start, stop in spans(self.lines_for(count)):
            first_line, fields = self._text.line + 1, []
            for done in range(start * per_line, stop * per_line, per_line):
                if not (line := self._text.read_line()):
                    self._text.refuse(f"the file ends after {done} {self._what}, but its header promises {count}")
                fields += self._fields(line, min(per_line, count - done))
            lines = Lines("\n".join(fields).encode(), self._text.name, first_line, per_line)
            numbers = lines.parse(self._record, f"one of the {self._what}, in the format {self._format}")["number"]
            require_finite(numbers, lines.refuse)
            self._require_explicit(fields, numbers, lines)
            yield numbers

    def _fields(self, line: str, count: int) -> list[str]:
        """Cut a line at its blanks if that gives the right count, since some programs miss their format's columns."""
        if self._record["number"].kind == "f":
            line = _BLANK_SIGN.sub("+", line)
        words, width = line.split(), self._width
        if not line.endswith("\n") and len(line) < count * width:
            self._text.refuse(f"the file ends in the middle of a line of {self._what}, without a line end")
        if len(words) == count:
            return words
        fields = [line[start : start + width].strip() for start in range(0, count * width, width)]
        full = self._per_line * width
        if not all(fields) or (full != _LABELLED and line[full : full + 1].strip()):
            self._text.refuse(
                f"by the header, this line has {count} {self._what} in the format {self._format}, "
                f"but it is {line.rstrip()[:100]!r}"
            )
        return fields

    def _require_explicit(self, fields: list[str], numbers: NDArray[Any], lines: Lines) -> None:
        """Refuse the numbers that Fortran would scale, and other readers would not."""
        if self._implies_point and lines.text.count(".") < len(fields):
            bare = np.array(["." not in field for field in fields]) & (numbers != 0)
            lines.refuse(bare, f"without a decimal point, a number is ambiguous in the format {self._format}: add one")
        if self._is_scaled and sum(map(lines.text.count, "DEde")) < len(fields):
            bare = np.array([field.lstrip("+-").replace(".", "").isdigit() for field in fields])
            lines.refuse(
                bare & (numbers != 0),
                f"without an exponent, a number is ambiguous in the format {self._format}: take out the scale factor P",
            )

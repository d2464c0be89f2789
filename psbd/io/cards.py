"""Runs of numbers in the fixed columns of a Fortran format, such as (1P,4E20.12)."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.io.stored import require_finite, spans
from psbd.io.text import Lines, Text

_FORMAT = re.compile(
    r"\((?:(?P<scale>[+-]?\d)P,?)?(?P<repeat>[1-9]\d{0,3})?\(?(?:(?P<inner_scale>[+-]?\d)P,?)?(?:(?P<skip>\d)X,)?"
    r"(?P<letter>I|F|D|G|E[SN]?)(?P<width>[1-9]\d{0,2})(?:\.(?P<decimals>\d{1,3})(?:E\d)?)?\)?\)"
)
_LABELLED = 72  # columns, behind which a punched card may have a label
_BLANK_SIGN = re.compile(r"(?<=[DEde]) (?=\d)")  # old compilers wrote 1.0E 00


class Cards:
    """One run. It begins on a new line, and remembers where, so that it can name the line of any of its numbers."""

    def __init__(self, text: Text, format: str, what: str, is_index: bool = False) -> None:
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
        line, width = _BLANK_SIGN.sub("+", line) if self._record["number"].kind == "f" else line, self._width
        words = line.split()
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

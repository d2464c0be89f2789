"""Lines of numbers in a text file, which can say on which line a fault lies."""

import io
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from psbd.io import stored
from psbd.io.streams import Stream
from psbd.utils.errors import InputError

LONGEST_LINE = 1 << 22  # bytes; a line is refused when more than this of it is left over from a piece

_FIRST_BLOCK = 1 << 16  # holds a header, or all of a small file
_FORTRAN_EXPONENTS = str.maketrans("dD", "ee")
_BARE_EXPONENT = re.compile(r"(\.\d*)([+-]\d{2,3})(?!\S)")  # Fortran leaves out the letter in 1.0+100
_LOOK_BACK = 1 << 12  # bytes before a last line, which show how the file's numbers are written
_LAST_NUMBER = re.compile(rb"(?:.*\s)?[-+]?(?P<size>[\d.][-+\d.eEdD]*)")
_FIXED_NUMBER = re.compile(rb".*?(?P<size>\d*\.(?P<tail>(?P<decimals>\d{4,})(?:[eEdD][-+]\d\d)?))\s*")


class Text:
    """A file of UTF-8 text. Other bytes can stand in comments; anywhere else they fail as numbers."""

    def __init__(self, stream: Stream, name: str) -> None:
        self.name = name
        self.line = 0  # the number of the last line read
        self.promised_last_line = ""  # if the header says what it is
        self._blocks, self._block = self._whole_lines(stream), io.BytesIO()

    def read_line(self) -> str:
        if not (line := self._block.readline()):
            self._block = io.BytesIO(next(self._blocks, b""))
            line = self._block.readline()
        self.line += 1
        return line.decode("utf-8-sig" if self.line == 1 else "utf-8", "replace")

    def pieces(self, comment: str = "%") -> Iterator["Lines"]:
        """Yield the rest of the file."""
        earlier = b""
        for block in filter(None, chain([self._block.read()], self._blocks)):
            lines, is_open = Lines(block, self.name, self.line + 1, comment=comment), not block.endswith(b"\n")
            found, promised = lines.text.strip() if is_open else "", self.promised_last_line
            if found and found != promised and promised.startswith(found):
                self.refuse(
                    f"the file is cut short in {found!r}: its header gives the last line as {promised!r}",
                    self.line + lines.count + 1,
                )
            if is_open and not any(mark in lines.text for mark in comment) and _is_cut(block, earlier):
                self.refuse(
                    f"the file seems cut short in {lines.text.strip()[:80]!r}, since that has no line end and its last "
                    "number is shorter than those above. If it is whole, end the line",
                    self.line + lines.count + 1,
                )
            yield lines
            self.line += lines.count + 1 if is_open else lines.count
            earlier = (earlier + block[-_LOOK_BACK:])[-_LOOK_BACK:]

    def _whole_lines(self, stream: Stream) -> Iterator[bytes]:
        """Yield blocks that end where a line does, with every line end as a line feed."""
        rest, block = b"", bytearray(min(_FIRST_BLOCK, stored.PIECE))
        while size := stream.readinto(block):
            end = block.rfind(b"\n", 0, size) + 1
            end = max(end, block.rfind(b"\r", end, size - 1) + 1)  # a last CR may be half of a CR LF
            if end:
                yield _with_line_feeds(b"".join((rest, memoryview(block)[:end])))
                rest = b""
            rest += block[end:size]
            if size == len(block) < stored.PIECE:
                block = bytearray(stored.PIECE)
            if len(rest) > LONGEST_LINE:
                self.refuse(f"a line is longer than {LONGEST_LINE} bytes", self.line + 1)
        yield _with_line_feeds(rest)

    def refuse(self, cause: str, line: int | None = None) -> NoReturn:
        raise InputError(f"{self.name}, line {line or self.line}: {cause}")


class Lines:
    """Whole lines, each with one record, a comment or nothing. `per_line` of them stood on each line of the file."""

    def __init__(self, encoded: bytes, name: str, first_line: int, per_line: int = 1, comment: str = "") -> None:
        self.encoded, self._name, self._first_line, self._per_line = encoded, name, first_line, per_line
        self._comments = list(comment)

    @cached_property
    def text(self) -> str:
        return self.encoded.decode("utf-8-sig", "replace")

    @cached_property
    def count(self) -> int:
        """The number of line ends."""
        codes, step = np.frombuffer(self.encoded, np.uint8), 1 << 17  # so that the marks stay in the cache
        return sum(int(np.count_nonzero(codes[k : k + step] == ord("\n"))) for k in range(0, codes.size, step))

    def content(self, line: str) -> str:
        for mark in self._comments:
            line = line.partition(mark)[0]
        return line.strip()

    def replaced(self, encoded: bytes, skipped: int = 0) -> "Lines":
        """Return other text that stands for these lines, or for those behind the first `skipped`."""
        return Lines(encoded, self._name, self._first_line + skipped, comment="".join(self._comments))

    def split(self, records: int) -> tuple["Lines", "Lines"]:
        """Return the lines up to the end of so many records, and the rest."""
        end = skipped = 0
        for line in io.BytesIO(self.encoded):
            if not records:
                break
            records -= line[:1].isdigit() or bool(self.content(line.decode("utf-8", "replace")))
            end, skipped = end + len(line), skipped + 1
        return self.replaced(self.encoded[:end]), self.replaced(self.encoded[end:], skipped)

    def parse(self, record: np.dtype[Any], expected: str) -> NDArray[Any]:
        """Return the records, or refuse the first line that does not hold what is `expected`."""
        text = self.text.translate(_FORTRAN_EXPONENTS)
        if (records := self._load(text.split("\n"), record)) is not None:
            return records
        lines = _BARE_EXPONENT.sub(r"\1e\2", text).split("\n")
        if (records := self._load(lines, record)) is not None:
            return records
        good, bad = 0, len(lines)  # the first faulty line is in lines[good:bad]
        while bad - good > 1:
            middle = (good + bad) // 2
            if self._load(lines[good:middle], record) is None:
                bad = middle
            else:
                good = middle
        hint = ", with a decimal point and no commas" if "," in self.content(lines[good]) else ""
        self._refuse_line(good, f"expected {expected}{hint}")

    def refuse(self, faulty: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first record that is marked in `faulty`, if any is."""
        if faulty.any():
            record_lines = [k for k, line in enumerate(self.text.split("\n")) if self.content(line)]
            self._refuse_line(record_lines[faulty.argmax()], cause)

    def _refuse_line(self, k: int, cause: str) -> NoReturn:
        line = self.text.split("\n")[k].strip()
        raise InputError(f"{self._name}, line {self._first_line + k // self._per_line} ({line[:80]!r}): {cause}")

    def _load(self, lines: list[str], record: np.dtype[Any]) -> NDArray[Any] | None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # lines without any record
            warnings.simplefilter("error", DeprecationWarning)  # an older NumPy would round an index such as 1.5
            try:
                records = np.loadtxt(lines, record, comments=self._comments or None, ndmin=1)
            except (ValueError, DeprecationWarning):
                return None
        return records


class Words(Lines):
    """The words of some lines, each as a record of its own."""

    def __init__(self, lines: Lines) -> None:
        has_comments = any(mark in lines.text for mark in lines._comments)
        words = (" ".join(map(lines.content, lines.text.split("\n"))) if has_comments else lines.text).split()
        super().__init__("\n".join([*words, ""]).encode(), lines._name, lines._first_line)
        self.words, self._lines = words, lines

    def _refuse_line(self, k: int, cause: str) -> NoReturn:
        ends = np.cumsum([len(self._lines.content(line).split()) for line in self._lines.text.split("\n")])
        self._lines._refuse_line(int(ends.searchsorted(k, side="right")), cause)


def _is_cut(line: bytes, earlier: bytes) -> bool:
    """Whether a last number is shorter than a fixed format gives. Decimals that end in zero show such a format."""
    last, above = _LAST_NUMBER.fullmatch(line), earlier.splitlines()
    if len(earlier) == _LOOK_BACK:
        del above[0]  # it may lack its beginning
    numbers = [number for number in map(_FIXED_NUMBER.fullmatch, above) if number]
    is_padded = any(number["decimals"].endswith(b"0") for number in numbers)
    if not (last and is_padded and len(numbers) == len(above) > 1):
        return False
    tails, least = {len(number["tail"]) for number in numbers}, min(len(number["size"]) for number in numbers)
    return len(tails) == 1 and len(last["size"].partition(b".")[2]) < min(tails) and len(last["size"]) < least


def _with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block

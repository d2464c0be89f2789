"""Plain triplets, as MATLAB's `spconvert` takes them: lines of `row column value`, or `row column real imaginary`.

Only the entries tell the size and the first index, so all are read at once.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.io.parsing import indexed
from psbd.io.stored import Stored
from psbd.io.text import Lines, Text
from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

_SEPARATORS = re.compile(r'[\s;"]+')
_BY_COMMAS = re.compile(r"[^\s,;]*\s*,")
_NAMES = re.compile(r"(i|rows?) (j|cols?|columns?) [a-z_]+( im[a-z]*)?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\.?\d")
_QUOTED = re.compile(rb'"([^",\n]*)"')
_SETTLE = "give index_base=0 or 1 (--index-base)"


class FirstEntry(NamedTuple):
    skipped: int  # the lines above the first entry
    names: list[str]  # of the columns, if the file gives them
    words: list[str]  # of the first entry
    separators: bytes  # beside blanks


def first_entry(head: bytes) -> FirstEntry | None:
    """Return how a file's first entry is written, if it is one. Comments and the columns' names may stand above it."""
    names: list[str] = []
    for skipped, line in enumerate(head.splitlines()):
        content = re.split("[#%]", line.decode("utf-8-sig", "replace"))[0].strip()
        by_commas = _BY_COMMAS.match(content)
        words = _SEPARATORS.sub(" ", content.replace(",", " ") if by_commas else content).split()
        if _NAMES.fullmatch(" ".join(words)):
            names = words
        elif words:
            is_entry = len(words) in (3, 4) and all(map(_NUMBER.match, words[:2]))
            return FirstEntry(skipped, names, words, b",;" if by_commas else b";") if is_entry or names else None
    return None


def read(head: bytes, text: Text, index_base: int | None) -> Iterator[Stored]:
    """A zero is no entry, but counts for the size. So the line `m n 0` makes a matrix at least m x n."""
    first = first_entry(head)
    assert first is not None
    if first.names and len(first.names) != len(first.words):
        text.refuse(f"there are {len(first.words)} cells for the columns {', '.join(first.names)}", first.skipped + 1)
    for _ in range(first.skipped):
        text.read_line()
    pieces, size = [], 0
    for lines in text.pieces(comment="#%"):
        piece = _entries(_blank_separated(lines, first.separators), len(first.words) == 4, index_base or 0)
        size += sum(array.nbytes for array in piece)
        cpu_backend().require_memory(size, f"{text.name} is too large: a copy of its entries", is_only_rank=True)
        if piece.values.size:
            pieces.append(piece)
    count = sum(piece.values.size for piece in pieces)
    if not count:
        raise InputError(f"{text.name} is empty: it holds no entry")
    lows, highs = _bounds(pieces)
    if _may_be_sizes(first.words, highs, count, pieces):
        text.refuse(
            f"{' '.join(first.words)!r} may be the sizes or an entry. For sizes, make the file's first line "
            f"'%%MatrixMarket matrix coordinate real general'. For an entry, write its value as {first.words[2]}.0",
            first.skipped + 1,
        )
    base = _base(text.name, pieces, lows, highs, len(first.words)) if index_base is None else int(index_base)
    shape = highs[0] + 1 - base, highs[1] + 1 - base
    yield Stored(text.name, shape, len(first.words) == 4, count, _nonzeros(pieces, base))


def _blank_separated(lines: Lines, separators: bytes) -> Lines:
    encoded = _QUOTED.sub(rb" \1 ", lines.encoded) if b'"' in lines.encoded else lines.encoded
    for separator in separators:
        encoded = encoded.replace(bytes([separator]), b" ")
    return lines if encoded is lines.encoded else lines.replaced(encoded)


def _entries(lines: Lines, is_complex: bool, least: int) -> Triplets:
    rows, columns, values = indexed(lines, ("row", "column"), is_complex)
    lines.refuse((rows < least) | (columns < least), f"an index is below {least}")
    return Triplets(rows, columns, values)


def _bounds(pieces: list[Triplets]) -> tuple[list[int], list[int]]:
    """Return the least row and column, and the greatest."""
    lows = [min(int(piece[axis].min()) for piece in pieces) for axis in (0, 1)]
    return lows, [max(int(piece[axis].max()) for piece in pieces) for axis in (0, 1)]


def _may_be_sizes(words: list[str], highs: list[int], count: int, pieces: list[Triplets]) -> bool:
    """Whether the first line may give the rows, the columns and the entries, also of a file that is cut short."""
    if len(words) != 3 or count == 1 or not all(word.isdecimal() for word in words):
        return False
    row, column, value = (array[0] for array in pieces[0])
    if [row, column] != highs or value < count - 1:
        return False
    return bool(value == count - 1 or any((piece.values % 1).any() for piece in pieces))


def _base(name: str, pieces: list[Triplets], lows: list[int], highs: list[int], width: int) -> int:
    """Return the first index, if the entries leave no doubt of it."""
    base = min(lows)
    if base > 1:
        raise InputError(f"{name} has no index below {base}, so it may count from 0 or from 1: {_SETTLE}")
    if min(highs) == base:  # a vector
        return base
    if base == 0 and max(lows) > 0:
        has, lacks = ("row", "column") if lows[0] == 0 else ("column", "row")
        raise InputError(f"{name} has a {has} 0 but no {lacks} 0, so it may count from 0 or be faulty: {_SETTLE}")
    if base == 0 and not all(_has_nonzero(pieces, axis, highs[axis]) for axis in (0, 1)):
        raise InputError(
            f"{name} counts from 0 and has only zeros in its last row or column, which may stand for an entry or "
            f"for the size. If {highs[0]} and {highs[1]} are the last indices, give index_base=0 (--index-base)"
        )
    is_square_table = sum(piece.values.size for piece in pieces) == width
    if is_square_table and not all(
        _has_nonzero(pieces, axis, k) for axis in (0, 1) for k in range(base, max(highs) + 1)
    ):
        raise InputError(
            f"{name} has {width} lines of {width} numbers, which may be a dense matrix, or triplets that leave a row "
            f"or a column empty. Save a dense one as .npy or .mat. For triplets, {_SETTLE}"
        )
    return base


def _has_nonzero(pieces: list[Triplets], axis: int, index: int) -> bool:
    return any(piece.values[piece[axis] == index].any() for piece in pieces)


def _nonzeros(pieces: list[Triplets], base: int) -> Iterator[Triplets]:
    """Each piece is let go as it is handed on."""
    pieces.reverse()
    while pieces:
        rows, columns, values = pieces.pop()
        kept: slice | NDArray[Any] = slice(None) if values.all() else np.flatnonzero(values)
        yield Triplets(rows[kept] - base, columns[kept] - base, values[kept])

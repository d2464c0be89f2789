"""hypre's IJ files of a matrix or a vector: NAME.00000, NAME.00001 and so on, one part for each rank that wrote.

As text, a part begins with its first and last row, and a matrix's also with its first and last column. Lines of
`row column value` or `row value` follow. NAME.00000.bin has a header of 64-bit words, and then each array whole.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.io import parsing
from psbd.io.stored import Dense, Numbers, Piece, Stored, require_indices, spans
from psbd.io.streams import COMPRESSIONS, FilePath, Stream, reading
from psbd.io.text import Text
from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

_NAME = re.compile(r"(?P<stem>.*)\.(?P<rank>\d{5}|[1-9]\d{5})(?P<ending>(?:\.bin)?(?:\.gz|\.bz2)?)", re.DOTALL)
_BINARY = re.compile(rb"\x01\0{7}[\x04\x08]\0{7}")  # the header's version, and the bytes of a number
_INDEX = re.compile(r"-?\d{1,18}", re.ASCII)
_BYTES_PER_LINE = 40  # of a large matrix's text, which does not say how many entries it has
_MATRIX_WORDS, _VECTOR_WORDS = 11, 8  # of 8 bytes each, in a binary header
_HINT = "Is the last rank's file missing?"


class _Part(NamedTuple):
    path: FilePath
    ranges: list[tuple[int, int]]  # the start and stop of its rows, and of a matrix's columns
    nnz: int  # an estimate for text
    is_complex: bool = False
    shape: tuple[int, int] | None = None  # of the whole. This and the rest are only in a binary header
    scalar: str = ""
    integer: str = ""


def is_part(head: bytes, path: FilePath) -> bool:
    """Whether a file begins as a part does. Only the name can tell a part without entries."""
    if _BINARY.match(head):
        return True
    header, entry = _first_words(head)
    if len(header) not in (2, 4) or not all(map(_INDEX.fullmatch, header)):
        return False
    is_named = _NAME.fullmatch(Path(path).name) is not None
    if len(header) == 2:
        return is_named or (len(entry) == 2 and entry[0] == header[0] and not _INDEX.fullmatch(entry[1]))
    return len(entry) == 3 or entry[3:4] == [","] or (is_named and len(entry) != 4)


def first_part(stem: FilePath) -> str | None:
    """Return the first file of the name that hypre was given, if there is one."""
    paths = (f"{os.fspath(stem)}.00000{kind}{packing}" for kind in ("", ".bin") for packing in ("", *COMPRESSIONS))
    found = list(filter(os.path.isfile, paths))
    if len(found) > 1:
        raise InputError(f"{stem} may stand for {' or '.join(found)}: name one of them")
    return found[0] if found else None


def parts_beside(path: FilePath) -> dict[int, Path]:
    """Return each rank's file, if the path is named as one of them."""
    found = {}
    if own := _NAME.fullmatch(Path(path).name):
        with suppress(FileNotFoundError, NotADirectoryError):
            for file in Path(path).parent.iterdir():
                other = _NAME.fullmatch(file.name)
                if other and (other["stem"], other["ending"]) == (own["stem"], own["ending"]):
                    found[int(other["rank"])] = file
    return found


def read(path: FilePath, vector_size: int | None) -> Iterator[Stored]:
    """Read all parts, whichever the path names. They count from the first one's first row and column."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a regular file, as hypre's must be: each is opened twice")
    files = parts_beside(path)
    if missing := set(range(len(files))) - set(files):
        raise InputError(f"{path} is one of hypre's files for each rank, but that of rank {min(missing):05} is missing")
    parts = [_header(files.get(0, path), None)]
    parts += [_header(files[rank], parts[0]) for rank in range(1, len(files))]
    if _has_exclusive_ends(parts, vector_size):
        parts = [part._replace(ranges=[(start, stop - 1) for start, stop in part.ranges]) for part in parts]
    bounds = [_joined(parts, axis) for axis in range(len(parts[0].ranges))]
    firsts, sizes = [start for start, _ in bounds], [stop - start for start, stop in bounds]
    is_vector = len(bounds) == 1
    shape = sizes[0], 1 if is_vector else sizes[1]
    if not files and firsts[0] > 1:
        raise InputError(
            f"{path} begins at row {firsts[0]}, as a later rank's file does: name hypre's files NAME.00000 on"
        )
    for part in parts:
        if part.shape not in (None, shape):
            raise InputError(f"{part.path} is a part of {part.shape}, but the files make up {shape}. {_HINT}")
    is_complex = any(part.is_complex for part in parts)

    def pieces() -> Iterator[Piece]:
        for part in parts:
            with reading(part.path) as stream:
                if is_vector:
                    yield Dense(_values(stream, part), part.ranges[0][0] - firsts[0], shape)
                elif part.scalar:
                    yield from _binary_entries(stream, part, shape, (firsts[0], firsts[1]))
                else:
                    yield from _text_entries(stream, part, shape, (firsts[0], firsts[1]), is_complex)

    count = 0 if is_vector else sum(part.nnz for part in parts)
    yield Stored(str(path), shape, is_complex, count, pieces(), is_dense=is_vector)


def _first_words(head: bytes) -> tuple[list[str], list[str]]:
    """Return the words of the first two lines that have any."""
    lines = (line.decode("utf-8-sig", "replace").partition("%")[0].split() for line in head.splitlines())
    filled = filter(None, lines)
    return next(filled, []), next(filled, [])


def _header(path: FilePath, first: _Part | None) -> _Part:
    with reading(path) as stream:
        head = stream.peek()
        if _BINARY.match(head):
            is_matrix = len(first.ranges) == 2 if first else head[16:17] in (b"\x04", b"\x08")
            return _binary_header(stream, path, is_matrix)
    header, entry = _first_words(head)
    if len(header) not in ((2 * len(first.ranges),) if first else (2, 4)) or not all(map(_INDEX.fullmatch, header)):
        raise InputError(f"{path} must begin with its first and last indices, but begins {' '.join(header)[:60]!r}")
    ranges = [(int(low), int(high) + 1) for low, high in zip(header[::2], header[1::2], strict=True)]
    return _Part(path, ranges, 1 + Path(path).stat().st_size // _BYTES_PER_LINE, is_complex=entry[3:4] == [","])


def _binary_header(stream: Stream, path: FilePath, is_matrix: bool) -> _Part:
    words = Numbers(stream, str(path), np.dtype("<i8"), 0).read(_MATRIX_WORDS if is_matrix else _VECTOR_WORDS).tolist()
    if not is_matrix:
        _, scalar, start, stop, size, count, components, _ = words
        if components != 1 or count != stop - start:
            raise InputError(f"{path} must hold one vector of {stop - start} entries, but has {components} of {count}")
        return _Part(path, [(start, stop)], count, shape=(size, 1), scalar=f"<f{scalar}")
    _, integer, scalar, height, width, _, count, first_row, last_row, first_column, last_column = words
    if scalar not in (4, 8) or count < 0:
        raise InputError(f"{path} has a damaged header, which promises {count} values of {scalar} bytes")
    ranges = [(first_row, last_row + 1), (first_column, last_column + 1)]
    return _Part(path, ranges, count, shape=(height, width), scalar=f"<f{scalar}", integer=f"<i{integer}")


def _has_exclusive_ends(parts: list[_Part], vector_size: int | None) -> bool:
    """Whether a vector's headers give the row behind the last, as `hypre_ParVectorPrintIJ` of older versions does."""
    if len(parts[0].ranges) != 1 or parts[0].scalar:
        return False
    ranges = [part.ranges[0] for part in parts]
    if len(ranges) == 1:
        return ranges[0][1] - 1 - ranges[0][0] == vector_size
    return all(start == stop - 1 for (_, stop), (start, _) in pairwise(ranges))


def _joined(parts: list[_Part], axis: int) -> tuple[int, int]:
    """Return the start and stop of all rows or columns. A rank without any may give any empty range."""
    what = ("row", "column")[axis]
    for part in parts:
        start, stop = part.ranges[axis]
        if stop < start:
            raise InputError(f"{part.path} has the {what}s {start} to {stop - 1}, which is no range")
    filled = [part for part in parts if part.ranges[axis][1] > part.ranges[axis][0]] or parts[:1]
    for earlier, part in pairwise(filled):
        start, expected = part.ranges[axis][0], earlier.ranges[axis][1]
        if start != expected:
            raise InputError(
                f"{part.path} begins at {what} {start}, but {earlier.path} ends at {expected - 1}. "
                "Is it left from a run on more ranks?"
            )
    return filled[0].ranges[axis][0], filled[-1].ranges[axis][1]


def _body(stream: Stream, part: _Part) -> Text:
    text = Text(stream, str(part.path))
    while (line := text.read_line()) and not line.partition("%")[0].strip():
        pass
    return text


def _text_entries(
    stream: Stream, part: _Part, shape: tuple[int, int], firsts: tuple[int, int], is_complex: bool
) -> Iterator[Triplets]:
    """As in hypre, an entry in another rank's row is added. One in the part's own rows is set, so it cannot repeat."""
    start, stop = (row - firsts[0] for row in part.ranges[0])
    keys = [np.empty(0, np.int64)]
    for piece in _body(stream, part).pieces():
        lines = piece.replaced(piece.encoded.replace(b" , ", b" ")) if is_complex else piece
        rows, columns, _ = entries = parsing.entries(lines, is_complex, shape, firsts, _HINT)
        keys.append(((rows - start) * shape[1] + columns)[(rows >= start) & (rows < stop)])
        yield entries
    places = np.concatenate(keys)
    places.sort()
    if (repeated := places[1:][places[1:] == places[:-1]]).size:
        row, column = divmod(int(repeated[0]), shape[1])
        raise InputError(
            f"{part.path} has the entry ({row + start + firsts[0]}, {column + firsts[1]}) twice, which is ambiguous: "
            "hypre would keep the last value, and other formats mean the sum. List it once"
        )


def _binary_entries(stream: Stream, part: _Part, shape: tuple[int, int], firsts: tuple[int, int]) -> Iterator[Triplets]:
    offset, indices = 8 * _MATRIX_WORDS, []
    stream.read(offset)
    integers = Numbers(stream, str(part.path), np.dtype(part.integer), offset)
    for what, first, size in zip(("row", "column"), firsts, shape, strict=True):
        indices.append(integers.read_all(part.nnz))
        require_indices(indices[-1], first, size, what, integers.refuse)
    values = Numbers(stream, str(part.path), np.dtype(part.scalar), offset + 2 * indices[0].nbytes)
    for start, stop in spans(part.nnz):
        rows, columns = (array[start:stop] - np.int64(first) for array, first in zip(indices, firsts, strict=True))
        yield Triplets(rows, columns, values.read(stop - start))
    _require_end(stream, part)


def _values(stream: Stream, part: _Part) -> NDArray[Any]:
    """Return a vector's part. As text it must list each of its rows once, in any order."""
    if part.scalar:
        header = stream.read(8 * _VECTOR_WORDS)
        values = Numbers(stream, str(part.path), np.dtype(part.scalar), len(header)).read_all(part.nnz)
        _require_end(stream, part)
        return values
    (start, stop), done = part.ranges[0], 0
    pieces = []
    for lines in _body(stream, part).pieces():
        rows, values = parsing.indexed(lines, ("row",), is_complex=False)
        require_indices(rows, start, stop - start, "row", lines.refuse)
        lines.refuse(np.arange(done, done + rows.size) >= stop - start, f"there are more than {stop - start} rows")
        pieces.append((rows - start, values))
        done += rows.size
    if done < stop - start:
        raise InputError(f"{part.path} ends after {done} values, but its header promises {stop - start}")
    whole = np.full(done, np.nan)
    for rows, values in pieces:
        whole[rows] = values
    if np.isnan(whole).any():
        raise InputError(f"{part.path} lacks row {start + int(np.isnan(whole).argmax())}, and has another one twice")
    return whole


def _require_end(stream: Stream, part: _Part) -> None:
    if stream.read(1):
        raise InputError(f"{part.path} has more data than the {part.nnz} entries that its header promises")

"""Tells a file's format by its first bytes, and hands it to that format's reader."""

import os
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from psbd.io import amgx, column, harwell_boeing, hypre, matlab, matrix_market, numpy_files, petsc, triplets
from psbd.io.stored import Request, Stored
from psbd.io.streams import FilePath, Stream, checked_path, naming, reading
from psbd.io.text import Text
from psbd.utils.errors import InputError

_BANNER = re.compile(rb"(?:\xef\xbb\xbf)?[\s%]*matrixmarket\b", re.IGNORECASE)
_UNREAD = {
    b"\xfd7zXZ": "is compressed with xz: unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd: unpack it first",
    b"\x89HDF": "is an HDF5 file: save the matrix with scipy.sparse.save_npz or scipy.io.mmwrite",
    b"MATLAB 7.": "is a MATLAB file of version 7.3, which is HDF5: save it with -v7, or as triplets",
    b"# Created by Octave": "is in Octave's own text format: save it with -v7",
}

_MEMBER_SUFFIXES = (".mtx", ".rb")


def located(path: FilePath) -> tuple[FilePath, str | None]:
    """Return the file to open, and the name of a variable in it if the path is FILE:NAME. A real file goes first."""
    if os.path.lexists(checked_path(path)):
        return path, None
    file, _, variable = os.fspath(path).rpartition(":")
    if variable and os.path.isfile(file):  # noqa: PTH113 (it never raises)
        return file, variable
    return hypre.first_part(path) or path, None


def files_of(path: FilePath) -> list[FilePath]:
    """Return the files that reading a path may open."""
    with naming(path, "read"):
        file = located(path)[0]
        return [file, *hypre.parts_beside(file).values()]


def contents(stream: Stream, path: FilePath, variable: str | None, request: Request) -> Iterator[Stored]:
    """Yield the file's first matrix or vector, or else the variable named, and then its right-hand side if it has one.

    Text without a header is a column of numbers, but only where a vector would do.
    """
    head, name = stream.peek(), str(path)
    for signature, cause in _UNREAD.items():
        if head.startswith(signature):
            raise InputError(f"{name} {cause}")
    format = _format(head, path, request)
    if variable is not None and format not in ("MATLAB", "AmgX", "AmgX binary"):
        raise InputError(f"cannot read {name}:{variable}: only MATLAB's and AmgX's files have variables to name")
    if request.index_base is not None and format != "triplets":
        raise InputError(f"index_base (--index-base) is only for plain triplets, but {name} is read as {format}")
    readers: dict[str, Callable[[], Iterator[Stored]]] = {
        "PETSc binary": lambda: petsc.read(stream, name, lambda: reading(path)),
        ".npy": lambda: numpy_files.read_npy(stream, name),
        ".npz": lambda: numpy_files.read_npz(stream, name),
        "an archive": lambda: _archive_contents(stream, name),
        "MATLAB": lambda: matlab.read(stream, name, variable, request.vector_size),
        "AmgX": lambda: amgx.read(Text(stream, name), variable),
        "AmgX binary": lambda: amgx.read_binary(stream, name, variable),
        "hypre's IJ": lambda: hypre.read(path, request.vector_size),
        "Harwell-Boeing": lambda: harwell_boeing.read(Text(stream, name)),
        "triplets": lambda: triplets.read(head, Text(stream, name), request.index_base),
        "a column": lambda: column.read(Text(stream, name), request.vector_size),
        "Matrix Market": lambda: matrix_market.read(Text(stream, name)),
    }
    return readers[format]()


def _format(head: bytes, path: FilePath, request: Request) -> str:
    """The first that fits counts. The reader of Matrix Market says what is expected of a file that fits none."""
    is_text = b"\0" not in head
    fits = {
        "PETSc binary": head.startswith(petsc.SIGNATURES),
        ".npy": head.startswith(numpy_files.NPY_SIGNATURE),
        ".npz": head.startswith(numpy_files.NPZ_SIGNATURES),
        "an archive": head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257],
        "MATLAB": matlab.HEADER.match(head),
        "AmgX binary": head.startswith(amgx.SIGNATURE),
        "AmgX": _BANNER.match(head) and amgx.OPTIONS.search(head),
        "Matrix Market": _BANNER.match(head),
        "Harwell-Boeing": harwell_boeing.HEADER.match(head),
        "hypre's IJ": hypre.is_part(head, path),
        "triplets": is_text and not request.is_points and triplets.first_entry(head),  # a table of points looks alike
        "a column": is_text and (request.vector_size is not None or request.may_be_vector),
    }
    return next((format for format, is_so in fits.items() if is_so), "Matrix Market")


def _archive_contents(stream: Stream, name: str) -> Iterator[Stored]:
    """Yield what NAME/NAME.mtx or .rb holds in an archive of SuiteSparse's, and then NAME_b. Nothing is extracted."""
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in _members(archive, name):
            file: Any = archive.extractfile(member)
            head = file.peek()
            reader = harwell_boeing if harwell_boeing.HEADER.match(head) and not _BANNER.match(head) else matrix_market
            yield from reader.read(Text(file, f"{name}:{member.name}"))


def _members(archive: tarfile.TarFile, name: str) -> Iterator[tarfile.TarInfo]:
    """Search lazily, since going back in a compressed file means decompressing it again."""
    found = next(((path, member) for path, member in _files(archive) if path.stem == path.parent.name), None)
    if found is None:
        others = [(path, member) for path, member in _files(archive) if not path.stem.endswith(("_b", "_x"))]
        if len(others) != 1:
            raise InputError(
                f"{name} must hold NAME/NAME.mtx or NAME/NAME.rb, or else only one such matrix, "
                f"but has: {', '.join(archive.getnames())[:200]}. Unpack it, and name the file"
            )
        found = others[0]
    yield found[1]
    rhs = found[0].with_name(f"{found[0].stem}_b")
    yield from (member for path, member in _files(archive) if path.with_suffix("") == rhs)


def _files(archive: tarfile.TarFile) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    for member in archive:
        path = PurePosixPath(member.name)
        is_metadata = path.name.startswith("._")  # macOS adds those
        if member.isfile() and path.suffix.lower() in _MEMBER_SUFFIXES and not is_metadata:
            yield path, member

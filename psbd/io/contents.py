"""Tells a file's format by its first bytes, and hands it to that format's reader."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from psbd.io import harwell_boeing, matrix_market, numpy_files, petsc
from psbd.io.stored import Stored
from psbd.io.streams import FilePath, Stream, reading
from psbd.io.text import Text, read_column
from psbd.utils.errors import InputError

_BANNER = re.compile(rb"(?:\xef\xbb\xbf)?[\s%]*matrixmarket\b", re.IGNORECASE)
_UNREAD = {
    b"\xfd7zXZ": "is compressed with xz: unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd: unpack it first",
    b"\x89HDF": "is an HDF5 file: save the matrix with scipy.sparse.save_npz or scipy.io.mmwrite",
    b"MATLAB 5.0 MAT": "is a MATLAB file: load it with scipy.io.loadmat, or take its Matrix Market form",
    b"MATLAB 7.3 MAT": "is a MATLAB file: take its Matrix Market form",
}

_MEMBER_SUFFIXES = (".mtx", ".rb")


def contents(stream: Stream, path: FilePath, vector_size: int | None) -> Iterator[Stored]:
    """Yield the file's first matrix or vector, and then its right-hand side if it has one.

    Text without a header is a column of numbers, but only where a vector of some size is wanted.
    """
    head, name = stream.peek(), str(path)
    if head.startswith(petsc.SIGNATURES):
        return petsc.read(stream, name, lambda: reading(path))
    if head.startswith(numpy_files.NPY_SIGNATURE):
        return numpy_files.read_npy(stream, name)
    if head.startswith(numpy_files.NPZ_SIGNATURES):
        return numpy_files.read_npz(stream, name)
    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
        return _archive_contents(stream, name)
    for signature, cause in _UNREAD.items():
        if head.startswith(signature):
            raise InputError(f"{name} {cause}")
    return _text_contents(stream, name, vector_size)


def _text_contents(stream: Stream, name: str, vector_size: int | None = None) -> Iterator[Stored]:
    head, text = stream.peek(), Text(stream, name)
    if _BANNER.match(head):
        return matrix_market.read(text)
    if harwell_boeing.HEADER.match(head):
        return harwell_boeing.read(text)
    if vector_size is None or b"\0" in head:
        return matrix_market.read(text)  # which says what is expected
    return read_column(text, vector_size)


def _archive_contents(stream: Stream, name: str) -> Iterator[Stored]:
    """Yield what NAME/NAME.mtx or .rb holds in an archive of SuiteSparse's, and then NAME_b. Nothing is extracted."""
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in _members(archive, name):
            file: Any = archive.extractfile(member)
            yield from _text_contents(file, f"{name}:{member.name}")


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

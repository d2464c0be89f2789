"""Tells a file's format by its first bytes, and hands it to that format's reader."""

import re
from collections.abc import Iterator

from psbd.io import archive, column, harwell_boeing, matrix_market, numpy_files, petsc
from psbd.io.stored import Stored
from psbd.io.streams import FilePath, Stream, reading
from psbd.io.text import Text
from psbd.utils.errors import InputError

_BANNER = re.compile(rb"(?:\xef\xbb\xbf)?[\s%]*matrixmarket\b", re.IGNORECASE)
_UNREAD = {
    b"\xfd7zXZ": "is compressed with xz: unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd: unpack it first",
    b"\x89HDF": "is an HDF5 file: save the matrix with scipy.sparse.save_npz or scipy.io.mmwrite",
    b"MATLAB 5.0 MAT": "is a MATLAB file: load it with scipy.io.loadmat, or take its Matrix Market form",
    b"MATLAB 7.3 MAT": "is a MATLAB file: take its Matrix Market form",
}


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
        return archive.read(stream, name, _text_contents)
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
    return column.read(text, vector_size)

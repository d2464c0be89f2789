"""The SuiteSparse collection's tar archives, in which NAME/NAME.mtx or .rb is the matrix. Nothing is extracted."""

import tarfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from psbd.io.stored import Stored
from psbd.io.streams import Stream
from psbd.utils.errors import InputError

_SUFFIXES = (".mtx", ".rb")


def read(stream: Stream, name: str, read_member: Callable[[Stream, str], Iterator[Stored]]) -> Iterator[Stored]:
    """Yield what the matrix's file holds, and then NAME_b."""
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in _members(archive, name):
            file: Any = archive.extractfile(member)
            yield from read_member(file, f"{name}:{member.name}")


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
        if member.isfile() and path.suffix.lower() in _SUFFIXES and not path.name.startswith("._"):  # macOS adds those
            yield path, member

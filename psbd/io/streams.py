"""Opens files, compressed or not, and names the file in every error of the system's."""

import bz2
import fcntl
import gzip
import io
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from psbd.utils.errors import InputError

FilePath = str | os.PathLike[str]
Stream = io.BufferedReader


def _gzip(file: Any, mode: str) -> gzip.GzipFile:
    """Without a name or a time in the header, the same content gives the same bytes."""
    return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)


COMPRESSIONS: dict[str, Any] = {".gz": _gzip, ".bz2": bz2.open}
_SIGNATURES = {b"\x1f\x8b\x08": ".gz", b"BZh": ".bz2"}
_HEAD = 1 << 16  # bytes that `peek` shows


@contextmanager
def reading(path: FilePath) -> Iterator[Stream]:
    """Open a file, and decompress it if its first bytes or its name call for that."""
    with naming(path, "read"), ExitStack() as stack:
        file = stack.enter_context(checked_path(path).open("rb", _HEAD))
        stream: Any = file
        suffix = _SIGNATURES.get(stream.peek()[:3], Path(path).suffix.lower())
        if opener := COMPRESSIONS.get(suffix):
            stream = io.BufferedReader(stack.enter_context(opener(file, "rb")), _HEAD)
        yield stream
        while opener and stream.read(_HEAD):  # the checksum is at the end
            pass


@contextmanager
def writing(path: FilePath) -> Iterator[Any]:
    """Open a new binary file, which takes the place of `path` only once it is complete and on the disk."""
    with naming(path, "write"), _draft(path) as (draft, target):
        with draft.open("wb") as file:
            compressor = COMPRESSIONS.get(draft.suffix.lower())
            with compressor(file, "wb") if compressor else nullcontext(file) as stream:
                yield stream
            file.flush()
            os.fsync(file)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def require_writable(path: FilePath) -> None:
    """Refuse a path that `writing` would refuse. It leaves nothing behind."""
    with naming(path, "write"), _draft(path) as (draft, _):
        draft.touch()


def checked_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path must be a str or a Path, not {type(path).__name__}")
    if "\0" in str(path):
        raise InputError(f"a path cannot hold a null character, as {str(path)!r} does")
    return Path(path)


@contextmanager
def _draft(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary path beside the file that `path` leads to, and the path of that file."""
    target = Path(os.path.realpath(checked_path(path)))
    if os.path.lexists(target) and not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: it exists, and is not a writable regular file")
    if target.exists() and _is_redirected_to(target):
        raise InputError(
            f"cannot write {path}: this process's output is redirected to that file, and replacing it would lose "
            "what it holds. Give the path of another file"
        )
    if str(path).endswith(os.sep):
        raise InputError(f"cannot write {path}: it names a folder, not a file")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".psbd-") as folder:
        yield Path(folder) / Path(path).name, target


def _is_redirected_to(file: Path) -> bool:
    """Whether a file is one that the shell opened for this process to write to, such as its standard output."""
    for number in os.listdir("/dev/fd"):  # noqa: PTH208
        with suppress(OSError):  # the listing had a descriptor of its own
            is_written = fcntl.fcntl(int(number), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_written and os.get_inheritable(int(number)) and os.path.samestat(os.fstat(int(number)), file.stat()):
                return True
    return False


@contextmanager
def naming(path: FilePath, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise InputError(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from None

"""Opens text files, compressed if their names end in .gz or .bz2, and names the file in every error."""

import bz2
import gzip
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from psbd.errors import InputError

FilePath = str | os.PathLike[str]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


@contextmanager
def reading(path: FilePath) -> Iterator[TextIO]:
    """Open a file. Bytes that are not UTF-8 can stand in comments; anywhere else they fail as numbers."""
    with _naming(path, "read"), _open(_path(path), "rt", encoding="utf-8-sig", errors="replace") as file:
        yield file


@contextmanager
def writing(path: FilePath) -> Iterator[TextIO]:
    """Open a new file, which takes the place of `path` only once it is complete."""
    with _naming(path, "write"), _draft(path) as (draft, target):
        with _open(draft, "wt", encoding="ascii", newline="\n") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def check_output_path(path: FilePath, what: str = "vector") -> None:
    """Refuse a path that `writing` would refuse. It leaves nothing behind, and is not collective."""
    with _naming(path, "write"), _draft(path) as (draft, _):
        draft.touch()


@contextmanager
def _draft(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary path beside the file that `path` leads to, and the path of that file."""
    target = _path(path).resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: it exists, and is not a writable regular file")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".psbd-") as folder:
        yield Path(folder) / Path(path).name, target


def _path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path must be a str or a Path, not {type(path).__name__}")
    return Path(path)


def _open(path: Path, mode: str, **options: str) -> TextIO:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


@contextmanager
def _naming(path: FilePath, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from None

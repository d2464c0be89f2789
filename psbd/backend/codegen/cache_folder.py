"""The folders that keep compiled kernels. They only save time: whatever is wrong with one, the kernel is compiled."""

import grp
import hashlib
import os
import pwd
import stat
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

from psbd.utils.errors import PerformanceWarning


class CacheFolder:
    """Files of machine code, which are read only if no other user could have written them.

    A file starts with the SHA-1 of its content in hexadecimal, as in CuPy's cache, so damage shows. Any number of
    processes can share the folder: each writes by an atomic rename, which needs no lock, since cluster file systems
    may have none. `variable` is the environment variable that names the folder, for the warning.
    """

    def __init__(self, path: str, variable: str) -> None:
        self._path: Path | None = None
        try:
            folder = Path(path).expanduser().absolute()
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            is_private = _is_private(folder.stat())
        except (OSError, RuntimeError):  # compute nodes often have a read-only home, or none
            return
        if is_private:
            self._path = folder
        else:
            warnings.warn(
                f"psbd does not use the kernel cache {folder}, since other users can write to it. So every run "
                f"compiles its kernels: run `chmod go-w` on it, or set {variable} to a folder of your own",
                PerformanceWarning,
                stacklevel=2,
            )

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it is missing, unreadable, damaged or open to other users."""
        if self._path is None:
            return None
        with suppress(OSError), (self._path / name).open("rb") as file:
            if _is_private(os.fstat(file.fileno())):
                checksum, content = file.read(len(_checksum(b""))), file.read()
                return content if checksum == _checksum(content) else None
        return None

    def write(self, name: str, content: bytes) -> None:
        """Store a file, unless the folder is read-only or the disk is full."""
        if self._path is None:
            return
        draft = self._path / f"{name}.{uuid.uuid4().hex}"
        try:
            draft.touch(mode=0o644)
            draft.write_bytes(_checksum(content) + content)
            draft.replace(self._path / name)
        except OSError:
            with suppress(OSError):
                draft.unlink()


def _checksum(content: bytes) -> bytes:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest().encode()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write to a file or a folder."""
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & stat.S_IWOTH:
        return False
    return not status.st_mode & stat.S_IWGRP or _is_personal_group(status.st_gid)


def _is_personal_group(number: int) -> bool:
    """Many systems give each user a group of the user's name, and let that group write to all new files."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(number)
    except KeyError:
        return False
    is_namesake = user.pw_uid != 0 and group.gr_name == user.pw_name  # containers put any user in root's group
    return is_namesake and set(group.gr_mem) <= {user.pw_name}

"""The folders that keep compiled kernels. They only save time: whatever is wrong with one, the kernel is compiled."""

import grp
import hashlib
import os
import pwd
import stat
import time
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from psbd.backend.codegen.compile_timer import COMPILE_TIMER
from psbd.utils.errors import PerformanceWarning

PATIENCE = 20.0  # seconds for which a claim on a file holds
_PAUSE = 0.004  # seconds between two looks at a claim


class CacheFolder:
    """Files of machine code, which are read only if no other user could have written them.

    A file starts with the SHA-1 of its content in hexadecimal, as in CuPy's cache, so damage shows. Any number of
    processes can share the folder: each writes by an atomic rename, which needs no lock, since cluster file systems
    may have none. `variable` is the environment variable that names the folder, for the warning.
    `path` is None if the folder cannot be used.

    The processes and threads of a node share the work of making files. One that makes a file leaves a claim beside
    it: a symbolic link to its process number. A claim only saves work, so nothing is wrong if two make the same file.
    """

    def __init__(self, path: str, variable: str) -> None:
        self.path: Path | None = None
        try:
            folder = Path(path).expanduser().absolute()
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            is_private = _is_private(folder.stat())
        except (OSError, RuntimeError):  # compute nodes often have a read-only home, or none
            return
        if is_private:
            self.path = folder
        else:
            warnings.warn(
                f"psbd does not use the kernel cache {folder}, since other users can write to it. So every run "
                f"compiles its kernels: run `chmod go-w` on it, or set {variable} to a folder of your own",
                PerformanceWarning,
                stacklevel=2,
            )

    def fetch(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return a file's content. If it is missing, wait for whoever is making it, or else make and store it."""
        if (content := self.read(name)) is not None:
            return content
        with COMPILE_TIMER.running():
            if (content := self.await_or_claim(name)) is not None:
                return content
            try:
                return self._store(name, make)
            finally:
                self.release(name)

    def try_fetch(self, name: str, make: Callable[[], bytes]) -> bytes | None:
        """Like `fetch`, but return None in place of waiting, so that the caller can make another file meanwhile."""
        if (content := self.read(name)) is not None or not self._claim(name):
            return content
        try:
            with COMPILE_TIMER.running():
                return self.read(name) or self._store(name, make)  # the last holder of the claim may have just ended
        finally:
            self.release(name)

    def await_or_claim(self, name: str) -> bytes | None:
        """Return a file's content, once whoever is making it is done. After None, make it and call `release`."""
        deadline = time.monotonic() + PATIENCE
        while (content := self.read(name)) is None and time.monotonic() < deadline:
            if self._claim(name):
                if (content := self.read(name)) is not None:  # the last holder of the claim has just ended
                    self.release(name)
                break
            time.sleep(_PAUSE)
        return content

    def release(self, name: str) -> None:
        if self.path is not None:
            _remove(self.path / _claim_name(name))

    def _claim(self, name: str) -> bool:
        """Return whether this thread is to make the file."""
        if self.path is None:
            return True
        claim = self.path / _claim_name(name)
        try:
            claim.symlink_to(str(os.getpid()))
        except FileExistsError:
            return _is_stale(claim) and not _remove(claim)
        except OSError:  # the folder is read-only, or cannot hold links
            pass
        return True

    def _store(self, name: str, make: Callable[[], bytes]) -> bytes:
        content = make()
        self.write(name, content)
        return content

    def has(self, name: str) -> bool:
        return self.path is not None and os.access(self.path / name, os.R_OK)

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it is missing, unreadable, damaged or open to other users."""
        if self.path is None:
            return None
        with suppress(OSError), (self.path / name).open("rb") as file:
            if _is_private(os.fstat(file.fileno())):
                checksum, content = file.read(len(_checksum(b""))), file.read()
                return content if checksum == _checksum(content) else None
        return None

    def write(self, name: str, content: bytes) -> None:
        """Store a file, unless the folder is read-only or the disk is full."""
        if self.path is None:
            return
        draft = self.path / f"{name}.{uuid.uuid4().hex}"
        try:
            draft.touch(mode=0o644)
            draft.write_bytes(_checksum(content) + content)
            draft.replace(self.path / name)
        except OSError:
            _remove(draft)


def _claim_name(name: str) -> str:
    return f"{name}.{os.uname().nodename}.claim"


def _remove(path: Path) -> bool:
    """Remove a file if that can be done, and return whether it is gone."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _is_stale(claim: Path) -> bool:
    """Whether a claim is too old, or its process has ended."""
    try:
        os.kill(int(claim.readlink().name), 0)  # signal 0 only asks whether the process exists
        return abs(time.time() - claim.lstat().st_mtime) > PATIENCE
    except FileNotFoundError:  # it was given up, and the name may be another's by now
        return False
    except (OSError, ValueError, OverflowError):
        return True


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

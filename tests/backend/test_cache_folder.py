"""Processes that share a cache make each file once, and none waits for ever."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from psbd.backend.codegen import cache_folder
from psbd.backend.codegen.cache_folder import CacheFolder

pytestmark = pytest.mark.serial


@pytest.fixture
def cache(tmp_path):
    return CacheFolder(str(tmp_path), "PSBD_CACHE_DIR")


@pytest.fixture
def claim(tmp_path):
    return tmp_path / f"file.{os.uname().nodename}.claim"


def test_a_file_that_many_want_at_once_is_made_once(cache, tmp_path):
    made = []

    def make():
        made.append(True)
        time.sleep(0.05)
        return b"code"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.fetch("file", make), range(8))) == {b"code"}
    assert len(made) == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


@pytest.mark.parametrize("fetch", [CacheFolder.fetch, CacheFolder.try_fetch])
def test_a_failure_gives_the_claim_up(cache, tmp_path, fetch):
    with pytest.raises(ZeroDivisionError):
        fetch(cache, "file", lambda: 1 // 0)
    assert not any(tmp_path.iterdir())


def test_other_files_can_be_made_while_one_is_claimed(cache, claim):
    claim.symlink_to(str(os.getpid()))
    assert cache.try_fetch("file", lambda: b"code") is None
    assert claim.is_symlink()
    assert cache.try_fetch("other", lambda: b"code") == cache.read("other") == b"code"


def test_a_living_claim_is_respected_but_not_for_ever(cache, claim, monkeypatch):
    claim.symlink_to(str(os.getpid()))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cache.fetch, "file", lambda: b"own code")
        time.sleep(0.05)
        cache.write("file", b"the holder's code")
        assert waiting.result() == b"the holder's code"
    claim.with_name("file").unlink()
    monkeypatch.setattr(cache_folder, "PATIENCE", 0.02)
    assert cache.fetch("file", lambda: b"code") == cache.read("file") == b"code"


@pytest.mark.parametrize("kind", ["killed", "old", "garbled", "unremovable"])
def test_a_stale_claim_is_not_waited_for(cache, claim, kind, monkeypatch):
    if kind == "killed":
        with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
            claim.symlink_to(str(process.pid))
            process.kill()
    elif kind == "old":
        claim.symlink_to(str(os.getpid()))
        os.utime(claim, (0, 0), follow_symlinks=False)
    elif kind == "garbled":
        claim.touch()
    else:
        claim.mkdir()
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    assert cache.fetch("file", lambda: b"code") == b"code"
    assert len(pauses) <= 1


def test_a_file_system_without_links_still_keeps_files(cache, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert cache.fetch("file", lambda: b"code") == cache.read("file") == b"code"

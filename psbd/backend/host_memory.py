"""How much of the host's memory is left, also under the limit of a batch system or a container."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class _Group(NamedTuple):
    """A control group's folder."""

    folder: Path
    version: int

    def limit(self) -> int | None:
        if self.version == 1:  # this includes the limits of ancestors that a container hides
            return self._statistics()["hierarchical_memory_limit"]
        text = (self.folder / "memory.max").read_text().strip()
        return None if text == "max" else int(text)

    def usage(self) -> int:
        """Return the bytes in use, less the cached files, which the kernel drops before it kills a process."""
        name, prefix = ("memory.usage_in_bytes", "total_") if self.version == 1 else ("memory.current", "")
        statistics = self._statistics()
        cached = sum(statistics.get(prefix + kind, 0) for kind in ("active_file", "inactive_file", "slab_reclaimable"))
        return max(0, int((self.folder / name).read_text()) - cached)

    def _statistics(self) -> dict[str, int]:
        words = (self.folder / "memory.stat").read_text().split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))


class HostMemory:
    """The memory that this process can still get. `root` is where `/proc` and the control groups are found.

    The limits are read once, and the usage at each question.
    """

    def __init__(self, root: Path = Path("/")) -> None:
        self._limits: dict[_Group, int] = {}
        total = psutil.virtual_memory().total
        for group in _groups(root):
            with suppress(OSError, ValueError, KeyError):  # the root group has no limit, and others may lack the files
                if (limit := group.limit()) is not None and limit < total:
                    self._limits[group] = limit

    def headroom(self) -> int:
        """Return the least that is left on the host, in this process's control group, and in those above it."""
        least = psutil.virtual_memory().available
        for group, limit in self._limits.items():
            with suppress(OSError, ValueError):
                least = min(least, limit - group.usage())
        return max(0, least)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _groups(root: Path) -> list[_Group]:
    """Return this process's groups that can limit memory, with their ancestors. Slurm limits the job and the step."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
        mounts = (root / "proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
        paths = {controller: Path(path) for _, names, path in memberships for controller in names.split(",")}
    except (OSError, ValueError):
        return []
    version = 1 if "memory" in paths else 2  # a machine may have both, but only one of them controls memory
    path = paths.get("memory" if version == 1 else "")
    for mount in mounts:
        place, _, system = (part.split() for part in mount.partition(" - "))
        is_controller = system[:1] == ["cgroup"] and "memory" in system[-1].split(",")
        if path is not None and (is_controller if version == 1 else system[:1] == ["cgroup2"]):
            shown, point = map(_unescaped, place[3:5])  # a container is shown only its own part of the tree
            if path.is_relative_to(shown) and ".." not in path.parts:
                own = path.relative_to(shown)
                return [_Group(root / point.lstrip("/") / part, version) for part in (own, *own.parents)]
    return []


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)

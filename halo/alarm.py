"""Ends the waits of kernels whose wait is in vain. No wait has a time limit, since a slow rank is no fault."""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import suppress

import psutil

_RAISED, _WAITS_FOR = 16, 32  # the words of `Alarm` in channels.cu
_MUTEX_ROBUST = 1


class Alarm:
    """Host memory that a waiting kernel looks at now and then. It must never be freed.

    The kernel notes there which rank it waits for. It gives up if the alarm is raised, or if this process has died.
    Linux marks a robust mutex when its owner dies, even by SIGKILL, so the memory begins with one that is always held.
    Without it a kernel could outlive its process under MPS.
    """

    BYTES = 256

    def __init__(self, address: int) -> None:
        self.address = address
        self._words = (ctypes.c_uint32 * (self.BYTES // 4)).from_address(address)
        ctypes.memset(address, 0, self.BYTES)
        is_held = threading.Event()
        threading.Thread(target=self._hold_mutex, args=(is_held,), name="psbd alarm", daemon=True).start()
        is_held.wait()

    def set(self) -> None:
        self._words[_RAISED] = 1

    def was_awaited(self, rank: int) -> bool:
        """Whether a kernel has waited long for a rank of the node, since this was last asked."""
        answer, self._words[_WAITS_FOR + rank] = self._words[_WAITS_FOR + rank], 0
        return bool(answer)

    def _hold_mutex(self, is_held: threading.Event) -> None:
        try:
            with suppress(AttributeError):  # a C library without robust mutexes
                libc, mutex, kind = ctypes.CDLL(None), ctypes.c_void_p(self.address), (ctypes.c_uint64 * 2)()
                libc.pthread_mutexattr_init(kind)
                libc.pthread_mutexattr_setrobust(kind, _MUTEX_ROBUST)
                libc.pthread_mutex_init(mutex, kind)
                libc.pthread_mutex_lock(mutex)
        finally:
            is_held.set()
        threading.Event().wait()


class Lookout:
    """Finds a process that has died while a kernel waits for it. `identities` are those of `identity`.

    A process in another PID namespace cannot be watched. Its death is left to the launcher, which ends this one.
    """

    def __init__(self, alarm: Alarm, identities: Sequence[tuple[int, float]]) -> None:
        self._alarm = alarm
        self._living: dict[int, psutil.Process] = {}
        self._dead: list[int] = []
        for rank, (pid, birth) in enumerate(identities):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if abs(process.create_time() - birth) < 2:  # each process rounds the time of the boot for itself
                    self._living[rank] = process

    @staticmethod
    def identity() -> tuple[int, float]:
        process = psutil.Process()
        return process.pid, process.create_time()

    def awaited_in_vain(self) -> int | None:
        """Return a rank that was dead at the last call, and that a kernel has waited for since."""
        for rank in self._dead:
            if self._alarm.was_awaited(rank):
                return rank
        for rank in [rank for rank, process in self._living.items() if _is_dead(process)]:
            del self._living[rank]
            self._dead.append(rank)
            self._alarm.was_awaited(rank)  # earlier waits may have been met
        return None


def _is_dead(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)

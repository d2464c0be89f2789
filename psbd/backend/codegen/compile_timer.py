"""Finds out when compiling takes long enough for a user to wonder."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

NOTICEABLE = 0.5  # seconds of compiling
_PAUSE = 2.0  # seconds without any, after which the count starts anew


class CompileTimer:
    """Calls its `listener` once, from any thread, when the process has spent a noticeable time on new kernels."""

    def __init__(self) -> None:
        self.listener: Callable[[], None] | None = None
        self._lock = Lock()
        self._seconds, self._latest_end, self._has_told = 0.0, -_PAUSE, False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the enclosed compiling, or the wait for another process that does it. Threads may overlap."""
        began = time.monotonic()
        yield
        with self._lock:
            now, earlier = time.monotonic(), self._seconds if began - self._latest_end < _PAUSE else 0.0
            self._seconds, self._latest_end = earlier + now - max(began, self._latest_end), now
            if self._seconds >= NOTICEABLE and self.listener and not self._has_told:
                self._has_told = True
                self.listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], None] | None) -> Iterator[None]:
        before, self.listener = self.listener, listener
        try:
            yield
        finally:
            self.listener = before


COMPILE_TIMER = CompileTimer()

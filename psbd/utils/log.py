"""What a solve tells of its work with `verbose=True`. Nothing here communicates."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOGGER = logging.getLogger("psbd")
_began: ContextVar[float | None] = ContextVar("began", default=None)  # None while nothing is told


@contextmanager
def telling(is_wanted: bool) -> Iterator[None]:
    """Have the enclosed code's `tell` heard, in this thread."""
    token = _began.set(time.perf_counter() if is_wanted and not is_heard() else _began.get())
    try:
        yield
    finally:
        _began.reset(token)


def is_heard() -> bool:
    return _began.get() is not None


def tell(message: str) -> None:
    """Log at level INFO. It was asked for, so no logger's level holds it back, and without a handler it is printed."""
    if (began := _began.get()) is not None:
        text = f"psbd {time.perf_counter() - began:7.3f} s  {message}"
        record = _LOGGER.makeRecord(_LOGGER.name, logging.INFO, "", 0, text, (), None)
        (_LOGGER if _LOGGER.hasHandlers() else logging.StreamHandler(sys.stderr)).handle(record)

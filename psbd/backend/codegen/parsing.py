"""Parses the source of kernels."""

import ast
from threading import RLock

_PARSING = RLock()


def parsed(source: str) -> list[ast.stmt]:
    """Return its statements. Python 3.11 raises SystemError if two threads build syntax trees at once."""
    with _PARSING:
        return ast.parse(source).body

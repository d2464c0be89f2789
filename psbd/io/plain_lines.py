"""The fast way through Matrix Market entries as programs write them.

SciPy's parser is fast, but it takes the front of a bad number for the number, and some line ends crash it. So it
sees only text that an automaton has found to be nothing but lines of plain decimal numbers.
"""

import io
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.fusion.routines import run_twin
from psbd.io.text import Lines

SMALLEST = 1 << 18  # bytes; less is not worth loading the kernel for

_FOLLOW = Twin("psbd.io.host", "follow")
_DIGITS, _BLANKS = b"0123456789", b" \t"
# A field's states, from 0, with the state that each character leads to; and the states in which the field may end.
_INDEX = [{_DIGITS: 1}, {_DIGITS: 1}], [1]
_REAL = (
    [
        {b"-": 1, _DIGITS: 2, b".": 3},
        {_DIGITS: 2, b".": 3},  # behind the sign
        {_DIGITS: 2, b".": 4, b"eE": 5},  # in the whole part
        {_DIGITS: 4},  # behind a leading point
        {_DIGITS: 4, b"eE": 5},  # in the fraction
        {b"+-": 6, _DIGITS: 7},  # behind the E
        {_DIGITS: 7},  # behind its sign
        {_DIGITS: 7},  # in the exponent
    ],
    [2, 4, 7],
)


def parsed(pieces: Iterator[Lines], layout: str, reals: int, shape: tuple[int, int]) -> Iterator[tuple[Lines, Any]]:
    """Yield each piece with its entries, as a COO matrix or one column. They are None unless plain and in range."""
    scratch, indices = io.BytesIO(), 2 * (layout == "coordinate")
    banner = f"%%MatrixMarket matrix {layout} {('pattern', 'real', 'complex')[reals]} general"
    with ThreadPoolExecutor(1) as checker:
        lines = next(pieces, None)
        while lines:
            check = checker.submit(_is_plain, lines.encoded, indices, reals) if len(lines.encoded) >= SMALLEST else None
            following = next(pieces, None)  # while the check runs
            found = None
            if check and check.result():
                sizes = f"{shape[0]} {shape[1]} {lines.count}" if indices else f"{lines.count} 1"
                found = _by_scipy(f"{banner}\n{sizes}\n", lines.encoded, scratch)
            yield lines, found
            lines = following


def _by_scipy(header: str, body: bytes, scratch: io.BytesIO) -> Any:
    """`scratch` serves all pieces, since fresh memory would cost more than the check does."""
    import scipy.io

    scratch.seek(0)
    scratch.writelines((header.encode(), body))
    scratch.truncate()
    scratch.seek(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default value for `spmatrix`")  # SciPy 1.14 lacks that argument
        try:
            return scipy.io.mmread(scratch)
        except (ValueError, OverflowError):  # an index is out of range
            return None


def _is_plain(text: bytes, indices: int, reals: int) -> bool:
    starts = np.array([*(text.rfind(b"\n", 0, len(text) * k // 4) + 1 for k in range(4)), len(text)])
    states = np.empty(4, np.int64)
    run_twin(cpu_backend(), _FOLLOW, (_automaton(indices, reals), np.frombuffer(text, np.uint8), starts), states)
    return not states.any()


@cache
def _automaton(indices: int, reals: int) -> NDArray[np.uint16]:
    """Return the steps for lines of these fields. State 0 is the start of a line, and the last state is a fault."""
    fields: list[Any] = [_INDEX] * indices + [_REAL] * reals
    behind = 1 + sum(len(moves) for moves, _ in fields)  # the state behind the last field
    steps = np.full((behind + 2, 256), behind + 1, np.uint16)
    first = 1
    for moves, ends in fields:
        following = first + len(moves)
        steps[first, list(_BLANKS)] = first
        for state, targets in enumerate(moves):
            for characters, target in targets.items():
                steps[first + state, list(characters)] = first + target
        for state in ends:
            steps[first + state, list(_BLANKS)] = following
            steps[first + state, ord("\n")] = 0 if following == behind else behind + 1
        first = following
    steps[0] = steps[1]
    steps[behind, list(_BLANKS)], steps[behind, ord("\n")] = behind, 0
    return (steps * np.uint16(256)).ravel()

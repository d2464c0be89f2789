"""A vector as a plain column of numbers, such as `numpy.savetxt` or a spreadsheet writes."""

import re
from collections.abc import Iterator

import numpy as np

from psbd.io.stored import Stored, in_memory, require_finite
from psbd.io.text import Text
from psbd.utils.errors import InputError

_IMAGINARY = re.compile(r"^[^#%\n]*[\d.]j", re.MULTILINE)
_ERROR_CELL = re.compile(r"^#(N/A|DIV/0!|NUM!|VALUE!|REF!|NAME\?)", re.MULTILINE)


def read(text: Text, size: int | None) -> Iterator[Stored]:
    """Only the end tells the length, so all is read at once, but never much more than the `size` that is needed."""
    parts, done = [np.empty(0)], 0
    for lines in text.pieces(comment="#%"):
        if error := _ERROR_CELL.search(lines.text):  # it would pass for a comment
            line = text.line + 1 + lines.text.count("\n", 0, error.start())
            text.refuse(f"{error[0]} is a spreadsheet's error, not a number", line)
        if any(mark in lines.text for mark in '",;'):
            lines.text = "\n".join(map(_cell, lines.text.split("\n")))
        is_complex = "j" in lines.text and _IMAGINARY.search(lines.text) is not None
        record = np.dtype([("value", complex if is_complex else float)])
        values = lines.parse(record, "a Matrix Market banner at the top, or else one number on each line")["value"]
        if size is not None:
            lines.refuse(np.arange(done, done + values.size) >= size, f"there are more numbers than the {size} needed")
        require_finite(values, lines.refuse)
        parts.append(values)
        done += values.size
    if size != 0 and not done:
        raise InputError(f"{text.name} is empty: it holds no number")
    yield in_memory(text.name, np.concatenate(parts))


def _cell(line: str) -> str:
    """Drop a spreadsheet's quotes, and its empty cells to the right."""
    cell = line.rstrip(",; \t").lstrip()
    return cell[1:-1] if len(cell) > 2 and cell[0] == cell[-1] == '"' else cell

"""A vector as a plain column of numbers, such as `numpy.savetxt` or a spreadsheet writes."""

import re
from collections.abc import Iterator

import numpy as np

from psbd.io.stored import Stored, dense_entries, require_finite
from psbd.io.text import Text

_IMAGINARY = re.compile(r"^[^#%\n]*[\d.]j", re.MULTILINE)


def read(text: Text, size: int) -> Iterator[Stored]:
    """Only the end tells the length, so all is read at once, but never much more than the `size` that is needed."""
    parts, done = [np.empty(0)], 0
    for lines in text.pieces(comment="#%"):
        is_complex = "j" in lines.text and _IMAGINARY.search(lines.text)
        record = np.dtype([("value", complex if is_complex else float)])
        values = lines.parse(record, "a Matrix Market banner at the top, or else one number on each line")["value"]
        lines.refuse(np.arange(done, done + values.size) >= size, f"there are more numbers than the {size} needed")
        require_finite(values, lines.refuse)
        parts.append(values)
        done += values.size
    whole = np.concatenate(parts)
    yield Stored(text.name, (done, 1), whole.dtype.kind == "c", 0, iter([dense_entries(whole, 0, (done, 1))]))

"""Turns what NumPy and SciPy make of a damaged file into an `InputError`. A `verdict` says what the file is not."""

import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.io.stored import require_finite, spans
from psbd.matrices.assembly import Triplets
from psbd.utils.errors import InputError

# What NumPy, SciPy and zipfile raise for damaged input.
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


@contextmanager
def refusing_damage(name: str, verdict: str, *others: type[Exception]) -> Iterator[None]:
    """Enclose only calls of other libraries. An InputError of ours is a ValueError too, and would be reworded."""
    try:
        yield
    except _DAMAGE + others as error:
        raise InputError(f"{name}: {verdict}: {error}") from None


def sparse_entries(matrix: Any, name: str, verdict: str) -> Iterator[Triplets]:
    """Yield the entries of a SciPy matrix that came from a file, and so may be damaged."""
    is_compressed = hasattr(matrix, "indptr")
    if is_compressed and (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise InputError(f"{name}: the offsets in indptr decrease")
    with refusing_damage(name, verdict):
        if is_compressed:
            matrix.check_format(full_check=True)  # SciPy's conversions trust the indices
        coo = matrix.tocoo()
    rows, columns = coo.coords if coo.ndim == 2 else (coo.coords[0], np.zeros_like(coo.coords[0]))

    def refuse(faulty: NDArray[np.bool_], cause: str) -> None:
        if faulty.any():
            raise InputError(f"{name}, entry ({rows[faulty][0]}, {columns[faulty][0]}), counting from 0: {cause}")

    require_finite(coo.data, refuse)
    for start, stop in spans(coo.nnz):
        yield Triplets(rows[start:stop], columns[start:stop], coo.data[start:stop])

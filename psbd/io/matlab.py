"""MATLAB's .mat files of versions 4 to 7: chooses a variable, and has SciPy load it."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from psbd.io import matlab_elements
from psbd.io.damage import refusing_damage, sparse_entries
from psbd.io.matlab_elements import DAMAGED, Variable
from psbd.io.stored import Stored, in_memory, require_finite
from psbd.io.streams import Stream
from psbd.utils.errors import InputError

_VERSION_5 = rb"MATLAB 5\.0 MAT"
# Version 4 has no signature. It begins with a variable's type, sizes, whether it is complex, and its name.
_VERSION_4 = rb"(?:[\0-\x34]\0\0\0.{8}[\0\1]\0\0\0.\0\0\0|\0\0[\3\4].{9}\0\0\0[\0\1]\0\0\0.)[A-Za-z]"
HEADER = re.compile(_VERSION_5 + b"|" + _VERSION_4, re.DOTALL)

_RHS_NAMES = ("b", "rhs", "RHS")
_WIDTHS = (8, 4, 4, 2, 2, 1)  # the bytes of a number in version 4, by the tens of its type
_SUITESPARSE = "Problem.A"


def read(stream: Stream, name: str, wanted: str | None, vector_size: int | None) -> Iterator[Stored]:
    """Yield the variable that is wanted or else meant, and then the right-hand side beside it."""
    is_version_5 = stream.peek().startswith(b"MATLAB")
    variables = matlab_elements.variables(stream, name) if is_version_5 else _of_version_4(stream, name)
    candidates = _meant(variables, vector_size) if wanted is None else [v for v in variables if v.name == wanted]
    if not candidates:
        what = "numeric matrix" if wanted is None else f"numeric matrix or vector {wanted!r}"
        raise InputError(f"{name} has no {what}" + (f", but has {_listed(variables)}" if variables else ""))
    chosen = _only(candidates, name, "variable")
    yield _stored(chosen, name)
    if wanted is not None and vector_size is not None:
        return
    parent, dot, _ = chosen.name.rpartition(".")
    sides = [v for v in variables if v is not chosen and v.name in [parent + dot + key for key in _RHS_NAMES]]
    sides = [v for v in sides if chosen.shape[0] in v.shape or (wanted is None and max(v.shape) > 1)]
    if sides:
        yield _stored(_only(sides, name, "right-hand side"), name)


def _meant(variables: list[Variable], vector_size: int | None) -> list[Variable]:
    """Return the variables of the first kind that the file has."""
    vectors = [v for v in variables if v.shape in ((vector_size, 1), (1, vector_size))]
    matrices = [v for v in variables if min(v.shape) > 1]
    kinds = (
        [v for v in vectors if v.name.rpartition(".")[2] in _RHS_NAMES],
        vectors,
        [v for v in variables if v.name == _SUITESPARSE],
        [v for v in matrices if v.is_sparse],
        matrices,
        [v for v in variables if v.is_sparse],
        [v for v in variables if max(v.shape) > 1],
    )
    return next(filter(None, kinds), variables)


def _only(candidates: list[Variable], name: str, what: str) -> Variable:
    if len(candidates) > 1:
        raise InputError(
            f"{name} is ambiguous: the {what} meant may be {_listed(candidates)}. "
            f"Name it behind the path, as in {name}:{candidates[0].name}"
        )
    return candidates[0]


def _listed(variables: list[Variable]) -> str:
    return ", ".join(f"{v.name} ({v.shape[0]} x {v.shape[1]})" for v in variables)[:300]


def _stored(variable: Variable, file: str) -> Stored:
    name = f"{file}:{variable.name}"
    array = _loaded(variable.file(), name, variable.key)
    if array.shape != variable.shape or array.dtype.kind not in "biufc":
        raise InputError(f"{name}: {DAMAGED}: it holds {array.dtype} of shape {array.shape}")
    if not isinstance(array, np.ndarray):
        return Stored(name, variable.shape, array.dtype.kind == "c", array.nnz, sparse_entries(array, name, DAMAGED))

    def refuse(faulty: Any, cause: str) -> None:
        row, column = np.argwhere(faulty)[0] + 1
        raise InputError(f"{name}({row}, {column}): {cause}")

    require_finite(array, refuse)
    return in_memory(name, array)


def _loaded(file: bytes, name: str, key: str) -> Any:
    import scipy.io

    with _strictly(name), np.errstate(invalid="ignore"):
        return scipy.io.loadmat(io.BytesIO(file), variable_names=[key])[key]


@contextmanager
def _strictly(name: str) -> Iterator[None]:
    """Enclose a call of SciPy's, which only warns of some damage."""
    import scipy.io

    with refusing_damage(name, DAMAGED, scipy.io.matlab.MatReadError, Warning), warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "The default value for `spmatrix`")
        yield


def _of_version_4(stream: Stream, name: str) -> list[Variable]:
    """SciPy reads this version in Python. From memory, it cannot take more than the file has."""
    import scipy.io

    file = stream.read()
    _require_lengths(file, name)
    with _strictly(name):
        listing = scipy.io.whosmat(io.BytesIO(file))
    return [
        Variable(key, shape, kind == "sparse", partial(bytes, file), key)
        for key, shape, kind in listing
        if kind != "char" and len(shape) == 2
    ]


def _require_lengths(file: bytes, name: str) -> None:
    """Check that the variables of version 4 fill the file. A negative size would send SciPy round in circles."""
    header, start = struct.Struct(">5I" if any(file[2:4]) else "<5I"), 0
    while start + header.size <= len(file):
        kind, height, width, is_complex, letters = header.unpack_from(file, start)
        if kind // 10 % 10 >= len(_WIDTHS) or is_complex > 1 or (is_complex and kind % 10):
            break
        start += header.size + letters + height * width * _WIDTHS[kind // 10 % 10] * (1 + is_complex)
    if start != len(file):
        raise InputError(f"{name}: {DAMAGED}: it is cut short or damaged")

"""Writes Matrix Market files on rank 0, with enough digits to read every value back exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd import checks
from psbd.io.text import FilePath, writing
from psbd.matrix import Matrix
from psbd.vector import Vector

_LINES_AT_A_TIME = 1 << 16


def write_vector(path: FilePath, x: Vector) -> None:
    """Write a vector as an array of one column. Rank 0 gathers it first. Collective."""
    whole = checks.instance(x, Vector, "x").gather()
    with x.desc.ctx.comm.agreement():
        if whole is not None:
            _write(path, "array", (x.size, 1), [], whole)


def write_matrix(path: FilePath, A: Matrix) -> None:
    """Write a matrix in coordinate form. Rank 0 gathers it first. Collective."""
    whole = checks.instance(A, Matrix, "A").gather()
    with A.ctx.comm.agreement():
        if whole is not None:
            coo = whole.tocoo()
            _write(path, "coordinate", (*A.shape, A.nnz), [index + np.int64(1) for index in coo.coords], coo.data)


def _write(
    path: FilePath, layout: str, sizes: Sequence[int], indices: list[NDArray[Any]], values: NDArray[Any]
) -> None:
    field, parts = ("complex", [values.real, values.imag]) if values.dtype.kind == "c" else ("real", [values])
    with writing(path) as file:
        print("%%MatrixMarket matrix", layout, field, "general", file=file)
        print(*sizes, file=file)
        for start in range(0, values.size, _LINES_AT_A_TIME):
            columns = [map(repr, column[start : start + _LINES_AT_A_TIME].tolist()) for column in indices + parts]
            print("\n".join(map(" ".join, zip(*columns, strict=True))), file=file)

"""A copy of a PETSc matrix that follows its changes."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from petsc4py import PETSc

from psbd.context import Context
from psbd.matrices.algebra.values import Updater
from psbd.matrices.matrix import Matrix
from psbd.petsc.native import aij_rows
from psbd.petsc.vectors import destroyed_after
from psbd.utils.errors import InputError

_STORED = "aij", "sell", "dense", "diagonal"  # in the names of types
_TRANSPOSES = "transpose", "hermitiantranspose"


class Change(Enum):
    NONE = auto()
    VALUES = auto()
    PATTERN = auto()


class NotFiniteError(InputError):
    """The matrix holds NaN or infinity. PETSc reports that as a reason, so that a time step can be tried again."""


class Mirror:
    """Holds a `Mat`'s entries as a `Matrix`, and its pattern on the host to tell what has changed."""

    def __init__(self, ctx: Context, format: str, may_update: bool) -> None:
        self._ctx, self._format, self._may_update = ctx, format, may_update
        self._matrix: Matrix | None = None
        self._state: Hashable = None
        self._pattern: tuple[Any, ...] = ()
        self._updater: Updater | None = None

    @property
    def matrix(self) -> Matrix:
        assert self._matrix is not None
        return self._matrix

    def follow(self, mat: Any) -> Change:
        """Take the present entries. Only a new pattern gives another `Matrix`. Collective."""
        comm, state = self._ctx.comm, _state(mat)
        if not comm.max(state != self._state):
            return Change.NONE
        with _rows(mat) as rows:
            change = self._take(*rows, mat.getSize()[1])
        self._state = state
        return change

    def _take(self, offsets: Any, columns: Any, values: Any, width: int) -> Change:
        """The arrays may be PETSc's own."""
        comm = self._ctx.comm
        if comm.max(not np.isfinite(values).all()):
            raise NotFiniteError("the matrix holds NaN or infinity")
        is_same = self._may_update and self._pattern and all(map(np.array_equal, self._pattern, (offsets, columns)))
        if comm.max(not is_same):
            self._matrix, self._updater, self._pattern = None, None, ()
            rows = sp.csr_array((values, columns, offsets), shape=(offsets.size - 1, width))
            self._matrix = Matrix.from_local(rows, self._ctx, self._format)
            self._pattern = offsets.copy(), columns.copy()
            return Change.PATTERN
        if self._updater is None:
            self._updater = self.matrix.updater(np.repeat(self.matrix.row_desc.owned, np.diff(offsets)), columns)
        self._updater.set(values)
        return Change.VALUES


def has_entries(mat: Any) -> bool:
    """Whether PETSc can give the rows of a `Mat`."""
    kind = mat.getType()
    if kind == "nest" or kind in _TRANSPOSES:
        return all(map(has_entries, _parts(mat)))
    return kind in ("is", "hypre") or any(part in kind for part in _STORED)


def require_square(mat: Any, ctx: Context) -> None:
    """Collective."""
    with ctx.comm.collective_errors():
        (rows, height), (columns, width) = mat.getSizes()
        if height != width:
            raise InputError(f"a solve needs a square matrix, but this Mat is {height} x {width}")
        if rows != columns:
            raise InputError(f"rank {ctx.rank} must own as many of the Mat's columns as rows, not {columns} and {rows}")


def _parts(mat: Any) -> list[Any]:
    """Return the matrices that a nest or a transpose refers to."""
    if mat.getType() in _TRANSPOSES:
        return [mat.getTransposeMat()]
    if mat.getType() != "nest":
        return []
    blocks = (mat.getNestSubMatrix(i, j) for i, j in product(*map(range, mat.getNestSize())))
    return [block for block in blocks if block]


def _state(mat: Any) -> Hashable:
    """A `Mat` does not notice when one of its parts changes."""
    return mat.id, mat.stateGet(), tuple(map(_state, _parts(mat)))


@contextmanager
def _rows(mat: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Lend this rank's rows in CSR, with global columns."""
    kind = mat.getType()
    if kind.startswith(("seqaij", "mpiaij")):
        with aij_rows(mat) as rows:
            yield rows
    elif kind.startswith(("seqbaij", "mpibaij")):  # a conversion would take twice as long
        yield mat.getValuesCSR()
    else:
        with destroyed_after(mat.convert("aij", PETSc.Mat())) as (converted,), aij_rows(converted) as rows:
            yield rows

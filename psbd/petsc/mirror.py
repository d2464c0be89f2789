"""A copy of a PETSc matrix that follows its changes."""

from collections.abc import Hashable
from enum import Enum, auto
from itertools import product
from typing import Any

import numpy as np

from psbd.context import Context
from psbd.matrices.algebra.values import Updater
from psbd.matrices.matrix import Matrix
from psbd.petsc.local_entries import LocalEntries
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
        self._pattern: list[Any] = []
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
        with LocalEntries.of(mat) as entries:
            try:
                change = self._take(entries)
            except InputError:  # it is raised on all ranks, and only now worth another pass over the values
                if comm.max(not np.isfinite(entries.rows().data).all()):
                    raise NotFiniteError("the matrix holds NaN or infinity") from None
                raise
        self._state = state
        return change

    def _take(self, entries: LocalEntries) -> Change:
        ctx, pattern = self._ctx, entries.pattern
        is_same = len(pattern) == len(self._pattern) and all(map(np.array_equal, self._pattern, pattern))
        if ctx.comm.max(not is_same):
            self._matrix, self._updater = Matrix.from_local(entries.rows(), ctx, self._format), None
            self._pattern = [np.copy(array) for array in pattern] if self._may_update else []
            return Change.PATTERN
        if self._updater is None:
            with ctx.comm.collective_errors():
                indices = entries.indices(ctx)
            self._updater = self.matrix.updater(*indices)
        with ctx.comm.collective_errors():
            values = entries.values(ctx)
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

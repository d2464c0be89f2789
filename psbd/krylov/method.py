"""What a Krylov method is, and what it is given to work with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from psbd.backend import DType, Step
from psbd.fusion import Buffer, Deferred, Value, Variable, select, widened
from psbd.matrix import Matrix

HISTORY = 256  # residual norms that the device holds until the host reads them
_DIVERGED = 1e15  # growth of the residual that leaves no correct digit


class Stop(IntEnum):
    """Why a run of iterations ended."""

    RUNNING = 0
    TARGET = 1  # the recurrence claims to have reached its target
    LIMIT = 2
    RESTART = 3  # the method wants to go on from the true residual
    BREAKDOWN = 4
    INDEFINITE = 5
    DIVERGED = 6


@dataclass(frozen=True)
class Method(ABC):
    """The options of a Krylov method, and its recurrence."""

    name: ClassVar[str]

    @abstractmethod
    def record(self, work: "Workspace") -> None:
        """Record how to solve `A x = r` from `x = 0`, in `work.start()`, `work.iteration()` and `work.finish()`."""


class Workspace:
    """The operators, vectors and scalars of one recorded method.

    At the start `x` is zero and the norm of `r` is near 1. The method may overwrite `r`. `q[:] = A @ p` records a
    product, and `M @ r` is the preconditioned vector.
    """

    def __init__(self, A: Matrix, precondition: Callable[[Value], Value], dtype: DType) -> None:
        self.program = A.ctx.program()
        self.dtype = dtype
        self.size = A.shape[0]
        self.epsilon = float(np.finfo(dtype).eps)
        self.A = _Product(A)
        self.M = _Preconditioning(precondition)
        self._local_size = A.row_desc.local_size
        self.x, self.r = self.vectors(2)

        self.status, self.iterations, self.limit = (self.counter() for _ in range(3))
        self.target = self.real()
        self.history = self.program.empty(HISTORY, np.dtype("float64"))
        self.steps: dict[str, list[Step]] = {"start": [], "iteration": [], "finish": []}

    def vectors(self, count: int) -> list[Buffer]:
        return [self.program.empty(self._local_size, self.dtype) for _ in range(count)]

    def scalar(self) -> Variable:
        """Return a double-precision scalar, complex if the vectors are."""
        return self.program.variable(widened(self.dtype))

    def real(self) -> Variable:
        return self.program.variable()

    def counter(self) -> Variable:
        return self.program.variable(np.dtype("int64"))

    def table(self, size: int) -> Buffer:
        """Return an array of scalars, of which every rank holds the same copy."""
        dtype = widened(self.dtype)
        self.program.backend.require_memory(size * dtype.itemsize, f"a table of {size:,} scalars")
        return self.program.empty(size, dtype)

    @contextmanager
    def start(self) -> Iterator[None]:
        """Record what precedes the first iteration."""
        with self.program.section() as self.steps["start"]:
            yield

    @contextmanager
    def iteration(self) -> Iterator[None]:
        """Record one iteration. After a stop, the scalar statements that directly follow still run, and no more."""
        with self.program.section(unless=self.status > 0) as self.steps["iteration"]:
            yield

    @contextmanager
    def finish(self) -> Iterator[None]:
        """Record what brings `x` up to date after a stop."""
        with self.program.section() as self.steps["finish"]:
            yield

    def stop_if(self, condition: Value, stop: Stop) -> None:
        """Stop iterating if `condition` holds. The first stop counts."""
        self.status[:] = select(condition & ~self.status, int(stop), self.status)

    def judge(self, residual_norm: Value) -> None:
        """Count an iteration that has left this residual norm, and stop if that is enough."""
        residual_norm = self.program.let(residual_norm)
        self.history[self.iterations % HISTORY] = residual_norm
        self.iterations += 1
        self.stop_if(residual_norm <= self.target, Stop.TARGET)
        self.stop_if(~(residual_norm < _DIVERGED), Stop.DIVERGED)
        self.stop_if(self.iterations >= self.limit, Stop.LIMIT)


class _Product:
    def __init__(self, A: Matrix) -> None:
        self._blocks = A.blocks

    def __matmul__(self, x: Value) -> Deferred:
        stored = x.program.stored(x)
        return Deferred(lambda out: self._blocks.record(stored, out))


class _Preconditioning:
    def __init__(self, precondition: Callable[[Value], Value]) -> None:
        self._precondition = precondition

    def __matmul__(self, r: Value) -> Value:
        return self._precondition(r)

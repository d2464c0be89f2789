"""What a Krylov method is given to work with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Step
from psbd.backend.codegen.kernel import Cell
from psbd.fusion import Buffer, Deferred, Temporary, Value, Variable, norm, select
from psbd.utils.dtypes import DType, widened
from psbd.vectors.descriptor import Descriptor

HISTORY = 256  # residual norms that the device holds until the host reads them. A replay fills less than half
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


class Operators(NamedTuple):
    """How to record a matrix's product into a buffer, and a preconditioner's result, which may be in temporaries."""

    multiply: Callable[..., None]  # takes x, out, and optionally a factor for the rows
    precondition: Callable[[Value], Value]


def unpreconditioned(r: Value) -> Value:
    return r


class Equilibration(NamedTuple):
    """How a method treats a matrix whose rows differ in size. `weights` is the diagonal of W, which evens them out.

    With `scales_rows` it solves W A x = W b, with the preconditioner M inv(W). A method for Hermitian matrices solves
    the system as it is, since a preconditioner already makes it blind to a symmetric scaling, and only watches W r.
    """

    weights: Array
    scales_rows: bool


class ResidualNorms(NamedTuple):
    """What `Workspace.judge` takes. Without equilibration, `scaled` is the plain norm."""

    scaled: Value
    plain: Value | None = None  # if it is not known, it is taken to have fallen in proportion


class Workspace:
    """The operators, vectors and scalars of one recorded method.

    At the start `x` is zero and the norm of `r` is near 1. The method may overwrite `r`. `q[:] = A @ p` records a
    product, and `M @ r` is the preconditioned vector. `AH` and `MH` are their adjoints, for a method that needs them.
    """

    def __init__(
        self,
        desc: Descriptor,
        dtype: DType,
        operators: Operators,
        adjoints: Operators | None = None,
        equilibration: Equilibration | None = None,
    ) -> None:
        self.program = desc.ctx.program()
        self._weights = self.program.constant(equilibration.weights) if equilibration else None
        self._scales_rows = equilibration is not None and equilibration.scales_rows
        if self._weights is not None and self._scales_rows:
            operators = _with_scaled_rows(operators, self._weights)
            adjoints = adjoints and _with_scaled_columns(adjoints, self._weights)
        self.dtype = dtype
        self.size, self._local_size = desc.size, desc.local_size
        self.epsilon = float(np.finfo(dtype).eps)
        self.A, self.M = _Product(operators.multiply), _Preconditioning(operators.precondition)
        self._preconditioners = [self.M]
        if adjoints:
            self.AH, self.MH = _Product(adjoints.multiply), _Preconditioning(adjoints.precondition)
            self._preconditioners.append(self.MH)
        self.x, self.r = self.vectors(2)

        self.status, self.iterations, self.limit = (self.counter() for _ in range(3))
        self.target = self.real()
        if equilibration:  # see `judge`
            self.plain_target, self.least, self.enough, self.proportion = (self.real() for _ in range(4))
        self.history = self.program.empty(HISTORY * (2 if equilibration else 1), np.dtype("float64"))
        self.steps: dict[str, list[Step]] = {"start": [], "iteration": [], "finish": []}

    def settings(self) -> list[Variable]:
        """Return the scalars that the host sets before each cycle."""
        further = [] if self._weights is None else [self.plain_target, self.least, self.enough, self.proportion]
        return [self.target, self.limit, *further]

    def right_side(self, residual: Value) -> Value:
        """Return what `r` starts as, for a residual of the user's system."""
        return residual * self._weights.wide() if self._weights is not None and self._scales_rows else residual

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
        with self.program.section(like=self.status) as self.steps["start"]:
            yield

    @contextmanager
    def iteration(self) -> Iterator[None]:
        """Record what is repeated. After a stop, the scalar statements that directly follow still run, and no more."""
        with self.program.section(unless=self.status) as self.steps["iteration"]:
            carried = [(M, r) for M in self._preconditioners for r in M.known()]
            yield
            for M, r in carried:  # what the first iteration finds in place, each must leave for the next
                M.stored(r)

    @contextmanager
    def finish(self) -> Iterator[None]:
        """Record what brings `x` up to date: after a stop, or between two iterations, which must go on unharmed."""
        with self.program.section() as self.steps["finish"]:
            for M in self._preconditioners:
                M.forget()
            yield

    def stop_if(self, condition: Value, stop: Stop) -> None:
        """Stop iterating if `condition` holds. The first stop counts."""
        self.status[:] = select(condition & ~self.status, int(stop), self.status)

    def norms(self, r: Buffer) -> ResidualNorms:
        """Sum what `judge` needs of the method's residual."""
        if self._weights is None:
            return ResidualNorms(norm(r))
        if self._scales_rows:
            return ResidualNorms(norm(r), norm(r.wide() / self._weights.wide()))
        return ResidualNorms(norm(r.wide() * self._weights.wide()), norm(r))

    def judge(self, norms: ResidualNorms) -> None:
        """Count an iteration that has left this residual, and stop if that is enough.

        With equilibration the plain norm must reach `plain_target` too, unless the scaled one is below `least`. A plain
        norm below `enough` needs nothing else.
        """
        scaled, place = self.program.let(norms.scaled), self.iterations % HISTORY
        self.history[place] = scaled
        is_enough = scaled <= self.target
        if self._weights is not None:
            plain = self.program.let(scaled * self.proportion if norms.plain is None else norms.plain)
            self.history[place + HISTORY] = plain
            is_enough = (is_enough & ((plain <= self.plain_target) | (scaled <= self.least))) | (plain <= self.enough)
        self.iterations += 1
        self.stop_if(is_enough, Stop.TARGET)
        self.stop_if(~(scaled < _DIVERGED), Stop.DIVERGED)
        self.stop_if(self.iterations >= self.limit, Stop.LIMIT)


def _with_scaled_rows(operators: Operators, weights: Buffer) -> Operators:
    """Return W A and M inv(W)."""
    multiply, precondition = operators
    return Operators(lambda x, out: multiply(x, out, weights), lambda r: precondition(r / weights))


def _with_scaled_columns(adjoints: Operators, weights: Buffer) -> Operators:
    """Return the adjoints of `_with_scaled_rows`."""
    multiply, precondition = adjoints
    return Operators(
        lambda x, out: multiply(x.program.stored(weights * x, "weighted"), out), lambda r: precondition(r) / weights
    )


class _Product:
    def __init__(self, multiply: Callable[[Buffer, Buffer], None]) -> None:
        self._multiply = multiply

    def __matmul__(self, x: Value) -> Deferred:
        stored = x.program.stored(x, "operand")
        return Deferred(lambda out: self._multiply(stored, out))


class _Preconditioning:
    """An elementwise preconditioner is an expression, fused into each kernel that uses it.

    Any other is applied once to each state of a vector, and keeps one result for each vector.
    """

    def __init__(self, precondition: Callable[[Value], Value]) -> None:
        self._precondition = precondition
        self._results: dict[Cell, Buffer] = {}
        self._versions: dict[Buffer, int] = {}

    def __matmul__(self, r: Buffer) -> Value:
        if self._versions.get(r) == r.version:
            return self._results[r.cell]
        z = self.once(r)
        return self._keep(r, z) if any(isinstance(leaf, Temporary) for leaf in z.leaves()) else z

    def stored(self, r: Buffer) -> Buffer:
        """Return `M @ r` as an array."""
        z = self @ r
        return z if isinstance(z, Buffer) else self._keep(r, z)

    def once(self, r: Value) -> Value:
        """Return M r without keeping it, so it must be used before M is next applied."""
        return self._precondition(r).astype(r.dtype)

    def known(self) -> list[Buffer]:
        """Return the vectors whose results are up to date."""
        return [r for r, version in self._versions.items() if r.version == version]

    def forget(self) -> None:
        self._versions.clear()

    def _keep(self, r: Buffer, z: Value) -> Buffer:
        if r.cell not in self._results:
            self._results[r.cell] = r.program.empty(r.cell.length, r.dtype)
        self._results[r.cell][:] = z
        self._versions[r] = r.version
        return self._results[r.cell]

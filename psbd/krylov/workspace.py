"""What a Krylov method is given to work with."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Step
from psbd.backend.codegen.kernel import Cell
from psbd.fusion import Buffer, Deferred, LinearMap, Temporary, Value, Variable, norm, select
from psbd.matrices.linear_operator import LinearOperator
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
    """A system's operator, and its preconditioner if it has one."""

    A: LinearMap
    M: LinearMap | None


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
    """The operators, vectors and scalars that a `Method` records its recurrence with. A solver makes it.

    Statements on its vectors and scalars look like NumPy's, but are recorded and not run. So they assign with `[:]` or
    `+=`, and choose with `psbd.fusion.select` in place of `if`. `psbd.fusion` also has `dot` and `norm`.

    Attributes
    ----------
    x, r : vector
        The solution and the residual. At the start `x` is zero and the norm of `r` is near 1. `r` may be overwritten.
    A, M : operator
        `q[:] = A @ p` records a product, and `M @ r` is the preconditioned vector.
    AH, MH : operator
        Their adjoints, for a method with `needs_adjoints`.
    size : int
        The global number of rows.
    epsilon : float
        That of the vectors' type.

    Examples
    --------
    >>> import psbd
    >>> class Plain(psbd.Method):
    ...     def record(self, work: psbd.Workspace):
    ...         z, q = work.vectors(2)
    ...         with work.iteration():
    ...             z[:] = work.M @ work.r
    ...             q[:] = work.A @ z
    ...             work.x += z
    ...             work.r -= q
    ...             work.judge(work.norms(work.r))
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, Plain(), "jacobi").converged
    True
    """

    def __init__(
        self,
        desc: Descriptor,
        dtype: DType,
        operators: Operators,
        adjoints: Operators | None = None,
        equilibration: Equilibration | None = None,
        is_nested: bool = False,
        label: str = "",
        columns: int = 1,
    ) -> None:
        self.program = desc.ctx.program(label, HISTORY * (2 if equilibration else 1), columns)
        self._weights = self.program.constant(equilibration.weights) if equilibration else None
        self._scales_rows = equilibration is not None and equilibration.scales_rows
        weights = self._weights if self._scales_rows else None
        self.dtype = dtype
        self.size, self._local_size = desc.size, desc.local_size
        self.epsilon = float(np.finfo(dtype).eps)
        self.A, self.M = _Product(operators.A, left=weights), _Preconditioning(operators.M, left=weights)
        self._preconditioners = [self.M]
        if adjoints:
            self.AH, self.MH = _Product(adjoints.A, right=weights), _Preconditioning(adjoints.M, right=weights)
            self._preconditioners.append(self.MH)
        self.x, self.r = self.vectors(2)

        self.status, self.iterations, self.limit = (self.counter() for _ in range(3))
        self.target = self.real()
        self.is_idle = self.counter() if is_nested else None  # see `Subprogram`
        if equilibration:  # see `judge`
            self.plain_target, self.least, self.enough, self.proportion = (self.real() for _ in range(4))
        self.history = self.program.notes()
        self.steps: dict[str, list[Step]] = {"start": [], "iteration": [], "finish": []}

    def settings(self) -> list[Variable]:
        """Return the scalars that the host sets before each cycle."""
        further = [] if self._weights is None else [self.plain_target, self.least, self.enough, self.proportion]
        return [self.target, self.limit, *further]

    def right_side(self, residual: Value) -> Value:
        """Return what `r` starts as, for a residual of the user's system."""
        return residual * self._weights.wide() if self._weights is not None and self._scales_rows else residual

    def vectors(self, count: int) -> list[Buffer]:
        """Return new vectors, whose entries are not set."""
        return [self.program.empty(self._local_size, self.dtype) for _ in range(count)]

    def scalar(self) -> Variable:
        """Return a double-precision scalar, complex if the vectors are."""
        return self.program.variable(widened(self.dtype))

    def real(self) -> Variable:
        """Return a real scalar in double precision."""
        return self.program.variable()

    def counter(self) -> Variable:
        """Return an integer scalar."""
        return self.program.variable(np.dtype("int64"))

    def table(self, size: int) -> Buffer:
        """Return an array of scalars, of which every rank holds the same copy."""
        dtype = widened(self.dtype)
        self.program.backend.require_memory(
            size * self.program.columns * dtype.itemsize, f"a table of {size:,} scalars"
        )
        return self.program.empty(size, dtype)

    @contextmanager
    def start(self) -> Iterator[None]:
        """Record what precedes the first iteration. A stop ends it, as it does an iteration."""
        # With the iteration's guard, the kernels that the two have in common are compiled once.
        with self.program.section(
            unless=self.status if self.is_idle is None else self.is_idle, like=self.status
        ) as self.steps["start"]:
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
        with self.program.section(unless=self.is_idle) as self.steps["finish"]:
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


class _Product:
    """The product with `left` A `right`, where those two are diagonals or None."""

    def __init__(self, A: LinearMap, left: Buffer | None = None, right: Buffer | None = None) -> None:
        self._A, self._left, self._right = A, left, right

    def __matmul__(self, x: Value) -> Deferred:
        stored = x.program.stored(x if self._right is None else self._right * x, "operand")
        return Deferred(lambda out: self._A.record(stored, out, self._left))

    def briefly(self, x: Value, out: Buffer) -> Buffer:
        """Return `A @ x`, for use before A or M is next applied. It is in `out`, unless that would take a copy."""
        if isinstance(self._A, LinearOperator) and self._left is None and self._right is None:
            return self._A.call(x.program.stored(x, "operand"), out.dtype)
        out[:] = self @ x
        return out


class _Preconditioning:
    """The preconditioner that goes with a `_Product`: inv(`right`) M inv(`left`).

    An elementwise one is an expression, fused into each kernel that uses it. Any other is applied once to each state of
    a vector, and keeps one result for each vector.
    """

    def __init__(self, M: LinearMap | None, left: Buffer | None = None, right: Buffer | None = None) -> None:
        self._M, self._left, self._right = M, left, right
        self.is_costly = M is not None and M.is_costly
        self._results: dict[Cell, Buffer] = {}
        self._versions: dict[Buffer, int] = {}

    def __matmul__(self, r: Buffer) -> Value:
        if self._versions.get(r) == r.version:
            return self._results[r.cell]
        if isinstance(self._M, LinearOperator) and self._left is None and self._right is None:
            return self._keep(r, self._M.call(r, np.promote_types(self._M.dtype, r.dtype)))
        z = self.once(r)
        return self._keep(r, z) if any(isinstance(leaf, Temporary) for leaf in z.leaves()) else z

    def stored(self, r: Buffer) -> Buffer:
        """Return `M @ r` as an array."""
        z = self @ r
        return z if isinstance(z, Buffer) else self._keep(r, z)

    def once(self, r: Value) -> Value:
        """Return M r without keeping it, so it must be used before M is next applied."""
        z = r if self._left is None else r / self._left
        z = z if self._M is None else self._M.applied_to(z)
        return (z if self._right is None else z / self._right).astype(r.dtype)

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

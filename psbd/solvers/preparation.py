"""What a solver sets up for one operator, one method and one preconditioner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from psbd.backend import Phase
from psbd.fusion import NoColumnsError
from psbd.krylov import Driver, JointRecurrence, Method, Operators, Progress, Reason, Recipe, Recurrence
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond import Hierarchy, Identity, Inverse, Preconditioner
from psbd.utils import log
from psbd.utils.dtypes import DType

MOST_COLUMNS = 16  # more gain little, since the vectors then outweigh the matrices
_FEWEST_COLUMNS = {"cpu": 4, "cuda": 2}  # for fewer, the CPU does better with SIMD along a single vector
_FURTHER_VECTORS = 8  # for each column beside the method's: b, x, its next value, and those of a preconditioner
_SHARE_OF_MEMORY = 0.5  # of what is free, that the columns may take


class Variant(NamedTuple):
    """What a solve decides of a method's recording."""

    dtype: DType
    is_scaled: bool
    adjoint: Operator | None = None  # of the present values, if the solve is with that

    @classmethod
    def of(cls, progress: Progress, A: Operator) -> "Variant":
        system = progress.system
        return cls(progress.x.dtype, system.weights is not None, None if system.A is A else system.A)


class Preparation:
    """A preconditioner that is set up, and a method's recurrences for it. Methods are collective.

    `M` is None without a preconditioner. `earlier` is the `M` of an earlier preparation with the same options.
    """

    def __init__(
        self, A: Operator, method: Method, preconditioner: Preconditioner | Operator, earlier: Operator | None
    ) -> None:
        self.A, self.method = A, method
        self.M: Operator | None
        if isinstance(preconditioner, Operator):
            self.M = preconditioner
        elif isinstance(preconditioner, Identity):
            self.M = None
        elif earlier is not None and earlier.is_definite == method.needs_definite:
            self.M = earlier
        else:
            assert isinstance(A, Matrix)
            self.M = preconditioner.set_up(A, method.needs_definite)
        self._parts = [A] if self.M is None else [A, self.M]
        self._idle: dict[Variant, Recurrence] = {}
        self._joint: dict[tuple[Variant, int], JointRecurrence] = {}  # the idle ones, by their columns
        self._most_columns: dict[tuple[DType, bool], int] = {}
        self._seen = -1, -1  # the versions of the values and of the recordings, at the latest update
        self._MH: Operator | None = None  # which preconditions the adjoint
        self._adjoint_seen: tuple[object, object] = None, None  # what that was last made for, and what is recorded

    @property
    def hierarchy(self) -> Hierarchy | None:
        return self.M.hierarchy if isinstance(self.M, Inverse) else None

    @property
    def suspects_nullspace(self) -> bool:
        return self.M is not None and self.M.is_singular

    @property
    def recording_version(self) -> int:
        return sum(part.recording_version for part in self._parts)

    def update(self, variant: Variant | None) -> bool:
        """Follow the present values, have a variant's recurrence ready, and return whether that took any work."""
        for part in self._parts:
            part.refresh()
        now = sum(part.version for part in self._parts), self.recording_version
        has_new_values, is_stale = now[0] != self._seen[0], now[1] != self._seen[1]
        self._seen = now
        # A recording reads the arrays that new values are written to. Only the adjoints of BiCG are copies.
        if is_stale or (has_new_values and self.method.needs_adjoints):
            self._idle, self._joint, self._most_columns = {}, {}, {}
        if variant is not None and variant.adjoint is not None:
            has_new_values |= self._follow_adjoint(variant.adjoint)
        if variant is None or variant in self._idle:
            return has_new_values
        self._idle[variant] = self._new_recurrence(variant)
        return True

    def run(self, progress: Progress) -> Reason:
        """Solve, after `update`. A thread, or a callback's solve, that finds the recurrence in use makes another."""
        idle, variant = self._idle, Variant.of(progress, self.A)
        recurrence = idle.pop(variant, None) or self._new_recurrence(variant)
        try:
            return Driver(recurrence, progress, self.suspects_nullspace).solve()
        finally:
            idle[variant] = recurrence

    @contextmanager
    def joint(self, variant: Variant, count: int) -> Iterator[JointRecurrence | None]:
        """Lend a recurrence for some or all of `count` right-hand sides, after `update`, if there can be one."""
        if variant.adjoint is not None:
            self._follow_adjoint(variant.adjoint)
        idle, kind = self._joint, (variant.dtype, variant.adjoint is None)
        if kind not in self._most_columns:
            self._most_columns[kind] = self._columns_that_fit(variant.dtype)
        columns = min(self._most_columns[kind], 1 << (count - 1).bit_length())
        if min(count, columns) < _FEWEST_COLUMNS[self.A.ctx.backend.name]:
            yield None
            return
        recurrence = idle.pop((variant, columns), None) or idle.pop((variant, 2 * columns), None)
        if recurrence is None and (recurrence := self._new_joint(variant, columns)) is None:
            self._most_columns[kind] = 1
        try:
            yield recurrence
        finally:
            if recurrence:
                recurrence.end()
                idle[variant, recurrence.columns] = recurrence

    def _columns_that_fit(self, dtype: DType) -> int:
        ctx = self.A.ctx
        of_column = (self.method.vectors + _FURTHER_VECTORS) * max(1, self.A.row_desc.local_size) * dtype.itemsize
        fitting = -ctx.comm.max(-min(MOST_COLUMNS, _SHARE_OF_MEMORY * ctx.backend.memory_share() // of_column))
        return 1 << max(1, int(fitting)).bit_length() - 1

    def _new_recurrence(self, variant: Variant) -> Recurrence:
        with self.A.ctx.backend.phase(Phase.SET_UP):
            recipe = self._recipe(variant)
            with self.A.ctx.comm.collective_errors():
                recurrence = Recurrence(recipe)
            recurrence.capture()
        return recurrence

    def _new_joint(self, variant: Variant, columns: int) -> JointRecurrence | None:
        with self.A.ctx.backend.phase(Phase.SET_UP):
            comm, recipe, recurrence = self.A.ctx.comm, self._recipe(variant), None
            with comm.collective_errors():
                try:
                    recurrence = JointRecurrence(recipe, columns)
                except (NoColumnsError, MemoryError) as obstacle:
                    log.tell(f"the right-hand sides are solved in turn: {obstacle}")
            if comm.max(recurrence is None) or recurrence is None:
                return None
            recurrence.capture()
        return recurrence

    def _recipe(self, variant: Variant) -> Recipe:
        A, M, method = self.A, self.M, self.method
        operators, adjoints = Operators(A, M), None
        if variant.adjoint is not None:
            adjoints = operators if method.needs_adjoints else None
            A, operators = variant.adjoint, Operators(variant.adjoint, self._MH)
        elif method.needs_adjoints:
            adjoints = Operators(A.H, None if M is None else M.adjoint())
        return Recipe(A, method, variant.dtype, operators, adjoints, variant.is_scaled)

    def _follow_adjoint(self, adjoint: Operator) -> bool:
        """Bring the adjoint's preconditioner up to date, and return whether it was not."""
        purpose, M = (adjoint, self._seen), self.M
        if purpose == self._adjoint_seen[0]:
            return False
        if M is None or self.method.needs_definite:  # which makes it its own adjoint
            self._MH = M
        elif self._MH is None or not isinstance(M, Inverse):
            self._MH = M.adjoint()
        parts = [adjoint] if self._MH is None else [adjoint, self._MH]
        for part in parts:
            part.refresh()
        recorded = [(part, part.recording_version) for part in parts]
        if recorded != self._adjoint_seen[1]:
            self._idle = {kept: recurrence for kept, recurrence in self._idle.items() if kept.adjoint is None}
            self._joint = {key: recurrence for key, recurrence in self._joint.items() if key[0].adjoint is None}
        self._adjoint_seen = purpose, recorded
        return True

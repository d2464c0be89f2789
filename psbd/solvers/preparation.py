"""What a solver sets up for one matrix, one method and one preconditioner."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from psbd.backend import Phase
from psbd.fusion import Chain, LinearMap
from psbd.krylov import Driver, Method, Operators, Progress, Reason, Recurrence
from psbd.krylov.workspace import unpreconditioned
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Linear
from psbd.precond import Identity, Inverse, Preconditioner
from psbd.utils.dtypes import DType

# Recording a method takes a millisecond or two, which on a GPU is a third of a small solve. So a matrix keeps its
# latest preparation for the next solver, as long as that holds no more than this many bytes on any rank.
_MOST_KEPT = 2**25

_kept: WeakKeyDictionary[Matrix, "Preparation"] = WeakKeyDictionary()


class Variant(NamedTuple):
    """What a solve decides of a method's recording."""

    dtype: DType
    is_scaled: bool

    @classmethod
    def of(cls, progress: Progress) -> "Variant":
        return cls(progress.x.dtype, progress.system.weights is not None)


class Preparation:
    """A preconditioner that is set up, and a method's recurrences for it. It does not keep the matrix alive."""

    def __init__(self, method: Method, preconditioner: Preconditioner | Inverse, inverse: Inverse) -> None:
        self.method, self.preconditioner, self.inverse = method, preconditioner, inverse
        self._idle: dict[Variant, Recurrence] = {}
        self._stage: LinearMap | None = None
        self._versions = -1, -1

    @classmethod
    def of(cls, A: Linear, method: Method, M: Preconditioner | Inverse, earlier: Inverse | None) -> "Preparation":
        """Return the preparation for these choices. `earlier` is M, if that is set up already. Collective."""
        kept = _kept.get(A) if isinstance(A, Matrix) else None
        if kept and (kept.method, kept.preconditioner) == (method, M):
            return kept
        if isinstance(M, Inverse):
            return cls(method, M, M)
        if earlier and earlier.is_definite == method.needs_definite:
            return cls(method, M, earlier)
        if isinstance(M, Identity) and not isinstance(A, Matrix):
            return cls(method, M, Inverse(M.name, A, Chain))
        assert isinstance(A, Matrix)
        return cls(method, M, M.set_up(A, method.needs_definite))

    def update(self, A: Linear, variant: Variant) -> bool:
        """Have a recurrence ready for the present values, and return whether that took any work. Collective."""
        stage = self.inverse.stage()
        versions = A.version, self.inverse.version
        is_new, self._versions = versions != self._versions, versions
        # A recording reads the arrays that new values are written to. Only adjoints are copies.
        if stage is not self._stage or (is_new and self.method.needs_adjoints):
            self._idle, self._stage = {}, stage
        if variant in self._idle:
            return is_new
        self._idle[variant] = self._new_recurrence(A, variant)
        return True

    def run(self, A: Linear, progress: Progress) -> Reason:
        """Solve, after `update`. A thread, or a callback's solve, that finds the recurrence in use makes another."""
        idle, variant = self._idle, Variant.of(progress)
        recurrence = idle.pop(variant, None) or self._new_recurrence(A, variant)
        try:
            return Driver(recurrence, progress).solve(suspects_nullspace=self.inverse.stage().is_singular)
        finally:
            idle[variant] = recurrence

    def _new_recurrence(self, A: Linear, variant: Variant) -> Recurrence:
        stage, comm, method = self.inverse.stage(), A.ctx.comm, self.method
        if isinstance(A, Matrix):
            _kept.pop(A, None)
        with A.ctx.backend.phase(Phase.SET_UP):
            operators = Operators(
                A.record, unpreconditioned if self.inverse.name == Identity.name else stage.applied_to
            )
            adjoints = Operators(A.H.record, stage.adjoint().applied_to) if method.needs_adjoints else None
            with comm.collective_errors():
                recurrence = Recurrence(A, method, variant.dtype, operators, adjoints, variant.is_scaled)
            recurrence.capture()
        is_light = isinstance(self.preconditioner, Preconditioner) and self.preconditioner.is_light and not adjoints
        nbytes = recurrence.nbytes + sum(other.nbytes for other in list(self._idle.values()))
        if isinstance(A, Matrix) and is_light and not comm.sum(nbytes > _MOST_KEPT):
            _kept[A] = self
        return recurrence

"""What a solver sets up for one matrix, one method and one preconditioner."""

from weakref import WeakKeyDictionary

from psbd.backend import DType, Phase
from psbd.factors.stages import Chain, Stage
from psbd.krylov import Driver, Method, Operators, Progress, Reason
from psbd.matrix import Matrix
from psbd.operators import Linear
from psbd.precond import Identity, Inverse, Preconditioner

# Recording a method takes a millisecond or two, which on a GPU is a third of a small solve. So a matrix keeps its
# latest preparation for the next solver, as long as that holds no more than this many bytes on any rank.
_MOST_KEPT = 2**25

_kept: WeakKeyDictionary[Matrix, "Preparation"] = WeakKeyDictionary()


class Preparation:
    """A preconditioner that is set up, and a method's drivers for it. It does not keep the matrix alive."""

    def __init__(self, method: Method, preconditioner: Preconditioner | Inverse, inverse: Inverse) -> None:
        self.method, self.preconditioner, self.inverse = method, preconditioner, inverse
        self._idle: dict[DType, Driver] = {}
        self._stage: Stage | None = None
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

    def update(self, A: Linear, dtype: DType) -> bool:
        """Have a driver ready for the present values, and return whether that took any work. Collective."""
        stage = self.inverse.stage()
        versions = A.version, self.inverse.version
        is_new, self._versions = versions != self._versions, versions
        # A recording reads the arrays that new values are written to. Only adjoints are copies.
        if stage is not self._stage or (is_new and self.method.needs_adjoints):
            self._idle, self._stage = {}, stage
        if dtype in self._idle:
            return is_new
        self._idle[dtype] = self._new_driver(A, dtype)
        return True

    def run(self, A: Linear, progress: Progress) -> Reason:
        """Solve, after `update`. A thread, or a callback's own solve, that finds the driver in use makes another."""
        idle, dtype = self._idle, progress.x.dtype
        driver = idle.pop(dtype, None) or self._new_driver(A, dtype)
        try:
            return driver.solve(progress)
        finally:
            idle[dtype] = driver

    def _new_driver(self, A: Linear, dtype: DType) -> Driver:
        stage, comm = self.inverse.stage(), A.ctx.comm
        if isinstance(A, Matrix):
            _kept.pop(A, None)
        with A.ctx.backend.phase(Phase.SET_UP):
            adjoints = Operators(A.H.record, stage.adjoint().record) if self.method.needs_adjoints else None
            with comm.agreement():
                driver = Driver(A, self.method, dtype, Operators(A.record, stage.record), adjoints)
            driver.capture()
        is_light = isinstance(self.preconditioner, Preconditioner) and self.preconditioner.is_light and not adjoints
        nbytes = driver.nbytes + sum(other.nbytes for other in list(self._idle.values()))
        if isinstance(A, Matrix) and is_light and not comm.sum(nbytes > _MOST_KEPT):
            _kept[A] = self
        return driver

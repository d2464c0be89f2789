"""What a solver sets up for one matrix and one choice of method and preconditioner."""

from weakref import WeakKeyDictionary

from psbd import choice
from psbd.backend import DType
from psbd.krylov import Driver, Method
from psbd.matrix import Matrix
from psbd.precond import Preconditioner

# Recording a method takes a millisecond or two, which on a GPU is a third of a small solve. So a matrix keeps its
# latest preparation for the next solver, as long as that holds no more than this many bytes on any rank.
_MOST_KEPT = 2**25

_kept: WeakKeyDictionary[Matrix, "Preparation"] = WeakKeyDictionary()


class Preparation:
    """The preconditioner, the methods to try and their drivers. It does not keep the matrix alive."""

    def __init__(self, A: Matrix, method: Method | None, preconditioner: Preconditioner | None) -> None:
        self._chosen = method, preconditioner
        self.version = A.blocks.version  # of the values that it was made for
        self.preconditioner, self._precondition = choice.set_up_preconditioner(A, preconditioner)
        self.methods = choice.methods_for(A, method)
        self._drivers: dict[tuple[Method, DType], Driver] = {}

    @classmethod
    def of(cls, A: Matrix, method: Method | None, preconditioner: Preconditioner | None) -> "Preparation":
        """Return the preparation for these choices, with None for `auto`. Collective."""
        kept = _kept.get(A)
        if kept and kept._chosen == (method, preconditioner) and kept.version == A.blocks.version:
            return kept
        return cls(A, method, preconditioner)

    def driver(self, A: Matrix, method: Method, dtype: DType) -> Driver:
        """Return a method's driver, which is recorded at first use. Collective."""
        if (method, dtype) not in self._drivers:
            _kept.pop(A, None)
            with A.ctx.comm.agreement():
                driver = Driver(A, method, self._precondition, dtype)
            driver.capture()
            self._drivers[method, dtype] = driver
            is_large = sum(driver.nbytes for driver in self._drivers.values()) > _MOST_KEPT
            if self.preconditioner.is_light and not A.ctx.comm.sum(is_large):
                _kept[A] = self
        return self._drivers[method, dtype]

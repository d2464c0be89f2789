"""What a Krylov method is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from psbd.krylov.workspace import Workspace


@dataclass(frozen=True)
class Method(ABC):
    """The options of an iterative method, and its recurrence. Derive a frozen dataclass from it to write your own.

    The recurrence is recorded once, fused into kernels, and replayed. The solver checks each claim of convergence
    against the true residual, and restarts the method if it was wrong.

    Attributes
    ----------
    name : str
        What results call it.
    needs_definite : bool
        Whether A must be Hermitian, and the preconditioner Hermitian and definite.
    needs_adjoints : bool
        Whether it uses `work.AH` and `work.MH`.
    is_stationary : bool
        Whether the size of the preconditioner matters, and not only its shape.

    Examples
    --------
    >>> import psbd
    >>> from psbd.fusion import dot
    >>> class SteepestDescent(psbd.Method):
    ...     name, needs_definite = "descent", True
    ...     def record(self, work):
    ...         z, q = work.vectors(2)
    ...         with work.iteration():
    ...             z[:] = work.M @ work.r
    ...             q[:] = work.A @ z
    ...             step = dot(z, work.r) / dot(z, q)
    ...             work.x += step * z
    ...             work.r -= step * q
    ...             work.judge(work.norms(work.r))
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, SteepestDescent(), "jacobi").method
    'descent'
    """

    name: ClassVar[str] = "custom"
    needs_definite: ClassVar[bool] = False
    needs_adjoints: ClassVar[bool] = False
    is_stationary: ClassVar[bool] = False

    @property
    def vectors(self) -> int:
        """At most how many vectors it holds, beside those of the preconditioner."""
        return 10

    @abstractmethod
    def record(self, work: Workspace) -> None:
        """Record how to solve `A x = r` from `x = 0`, in `work.start()`, `work.iteration()` and `work.finish()`."""

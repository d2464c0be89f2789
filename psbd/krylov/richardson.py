"""The stationary iteration."""

from dataclasses import dataclass

from psbd.fusion import as_argument
from psbd.krylov.method import Method
from psbd.krylov.workspace import Workspace
from psbd.utils import checks


@dataclass(frozen=True)
class Richardson(Method):
    """x += damping M (b - A x). It converges only if the preconditioner alone is a good enough inverse.

    Parameters
    ----------
    damping : float, default 1
        The factor of each step.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.Richardson(damping=0.9), "amg").converged
    True
    """

    name = "richardson"
    is_stationary = True
    damping: float = 1.0

    def __post_init__(self) -> None:
        checks.magnitude(self.damping, "damping", may_be_zero=False)

    def record(self, work: Workspace) -> None:
        x, r, damping = work.x, work.r, as_argument(float(self.damping))
        z, q = work.vectors(2)

        with work.iteration():
            z[:] = damping * work.M.once(r)
            q[:] = work.A @ z
            x += z
            r -= q
            work.judge(work.norms(r))

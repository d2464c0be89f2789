"""What a solve reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.amg import Hierarchy
from psbd.attempts import Attempt
from psbd.krylov import Reason

_ADVICE = {
    Reason.ITERATION_LIMIT: "it reached the iteration limit. Raise maxiter, or take a stronger preconditioner",
    Reason.STAGNATED: (
        "the true residual has stopped falling. If it is small, the precision allows no better: raise rtol or use "
        "double precision. If not, try a longer GMRES restart or a stronger preconditioner; the matrix may be singular"
    ),
    Reason.BREAKDOWN: "the method broke down. Try gmres or another preconditioner; the matrix may be singular",
    Reason.INDEFINITE: (
        "the matrix or the preconditioner is indefinite or not Hermitian. Use minres if only the matrix is "
        "indefinite, and else gmres or bicgstab"
    ),
    Reason.DIVERGED: "the iteration diverged or overflowed. Try gmres or another preconditioner, or scale the matrix",
    Reason.STOPPED: "the callback stopped it. Pass x as x0 to go on",
}


@dataclass(frozen=True)
class Result:
    """What a solve reached. Apart from the times, it is the same on every rank."""

    x: Any  # a Vector, or an array like b. It is the last finite iterate; with `auto`, never worse than x0
    converged: bool  # whether error <= rtol, or |b - A x| <= atol
    reason: Reason
    iterations: int
    relative_residual: float  # |b - A x| / |b|, recomputed from x in double precision
    history: NDArray[np.float64] = field(repr=False)  # the first relative residual, then one for each iteration
    criterion: str
    error: float  # what the criterion measures; for `rhs` the relative residual
    rtol: float
    atol: float
    method: str  # the one that ran last
    preconditioner: str
    attempts: tuple[Attempt, ...] = field(repr=False)
    hierarchy: Hierarchy | None = field(repr=False)  # the levels, if the preconditioner was `amg`
    setup_seconds: float
    solve_seconds: float

    @property
    def message(self) -> str:
        """One sentence on the outcome and, after a failure, what to try."""
        reached = f"relative residual {self.relative_residual:.2e}"
        if self.criterion != "rhs":
            reached += f" and {self.criterion} error {self.error:.2e}"
        choice = f"{self.method} with preconditioner {self.preconditioner}"
        several = f"in {len(self.attempts)} attempts, ending with" if len(self.attempts) > 1 else "of"
        reached += f" after {self.iterations} iterations {several} {choice}"
        if self.converged:
            return f"converged: {reached}"
        return f"not converged: {reached}, against rtol {self.rtol:g}; {_ADVICE[self.reason]}"

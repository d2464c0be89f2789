"""What a solve reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.krylov import Progress, Reason
from psbd.krylov.progress import CUT_SHORT
from psbd.precond import Hierarchy
from psbd.solvers.advice import Failure, advice
from psbd.solvers.attempts import Attempt
from psbd.vectors.vector import Vector


@dataclass
class Result:
    """What a solve reached. Apart from the times, it is the same on every rank.

    Attributes
    ----------
    x : Vector or array
        An array if b was one. After a failure it is the best that was found, and never worse than x0.
    converged : bool
        Whether `error` is at most `rtol`, or the residual's norm at most `atol`.
    reason : Reason
    iterations : int
        Of all attempts together.
    relative_residual : float
        |b - A x| / |b|, recomputed from x in double precision.
    history : ndarray
        The first relative residual, and then one for each iteration.
    criterion : str
        The one that was judged: `auto` becomes `rhs` or `scaled`.
    error : float
        What the criterion measures. For `rhs` that is the relative residual.
    scaled_residual : float or None
        For `scaled`, the relative residual with each row divided by its size.
    inconsistency : float or None
        The norm of b's part outside the range of A, over |b|, if A is known to be singular.
    is_projected : bool
        Whether that part was removed from b, as `Matrix.set_nullspace` asks.
    rtol, atol : float
    method, preconditioner : str
        The names of those that ran last.
    attempts : tuple of Attempt
    hierarchy : Hierarchy or None
        The levels, if the preconditioner was `amg`.
    setup_seconds, solve_seconds : float
        All that the solver has spent on set-ups so far, and the time of this solve. Right-hand sides that advance
        together get equal shares of their time.
    advice : str
        After a failure, its cause and what to try.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> result = psbd.solve(A, b, "cg", maxiter=2, check=False)
    >>> result.converged, str(result.reason), len(result.history)
    (False, 'iteration_limit', 3)
    """

    x: Any
    converged: bool
    reason: Reason
    iterations: int
    relative_residual: float
    history: NDArray[np.float64] = field(repr=False)
    criterion: str
    error: float
    scaled_residual: float | None
    inconsistency: float | None
    is_projected: bool
    rtol: float
    atol: float
    method: str
    preconditioner: str
    attempts: tuple[Attempt, ...] = field(repr=False)
    hierarchy: Hierarchy | None = field(repr=False)
    setup_seconds: float
    solve_seconds: float
    advice: str = field(repr=False)

    @classmethod
    def of(
        cls,
        progress: Progress,
        x: Array,
        attempts: Sequence[Attempt],
        hierarchy: Hierarchy | None,
        setup_seconds: float,
        solve_seconds: float,
    ) -> "Result":
        """Return the result of a solve that has ended. Collective."""
        system, criterion, state = progress.system, progress.criterion, progress.state
        ran = [attempt for attempt in attempts if attempt.reason is not Reason.NOT_SET_UP]
        method, preconditioner = ran[-1].method, ran[-1].preconditioner
        reason = Reason.TIME_LIMIT if progress.ending is Reason.TIME_LIMIT else ran[-1].reason
        if state.is_inconsistent and reason not in CUT_SHORT:
            reason = Reason.INCONSISTENT
        elif state.is_solved:
            reason = Reason.CONVERGED
        elif reason in (Reason.TOO_SLOW, Reason.STALE):
            reason = Reason.STAGNATED
        advised = ""
        if reason is not Reason.CONVERGED:
            is_at_floor = reason is Reason.STAGNATED and progress.is_at_floor()
            is_single, has_tried_others = x.dtype.char in "fF", len({attempt.options for attempt in ran}) > 1
            spent = sum(attempt.iterations for attempt in ran if attempt.preconditioner == preconditioner)
            advised = advice(Failure(reason, method, preconditioner, is_single, is_at_floor, has_tried_others, spent))
        inconsistency = system.inconsistency and system.inconsistency / system.given_norm
        return cls(
            x=Vector(x, system.A.col_desc),
            converged=reason is Reason.CONVERGED,
            reason=reason,
            iterations=progress.iterations,
            relative_residual=progress.history[-1],
            history=np.array(progress.history),
            criterion=criterion.name,
            error=state.error,
            scaled_residual=None if system.weights is None else criterion.scaled_error(state),
            inconsistency=inconsistency,
            is_projected=system.is_projected,
            rtol=criterion.rtol,
            atol=criterion.atol,
            method=method,
            preconditioner=preconditioner,
            attempts=tuple(attempts),
            hierarchy=hierarchy,
            setup_seconds=setup_seconds,
            solve_seconds=solve_seconds,
            advice=advised,
        )

    @property
    def message(self) -> str:
        """One sentence on the outcome and, after a failure, what to try."""
        reached = f"relative residual {self.relative_residual:.2e}"
        if self.scaled_residual is not None:
            is_excused = self.converged and self.error < max(self.relative_residual, self.scaled_residual)
            floor = "; the larger is at its rounding floor" if is_excused else ""
            reached += f" ({self.scaled_residual:.2e} with the rows scaled{floor})"
        elif self.criterion != "rhs":
            reached += f" and {self.criterion} error {self.error:.2e}"
        choice = f"{self.method} with preconditioner {self.preconditioner}"
        several = f"in {len(self.attempts)} attempts, ending with" if len(self.attempts) > 1 else "of"
        reached += f" after {self.iterations} iteration{'' if self.iterations == 1 else 's'} {several} {choice}"
        if not self.converged:
            reached += f", against rtol {self.rtol:g}"
        if self.is_projected:
            reached += f"; the projection onto the range removed {self.inconsistency:.2e} of b"
        elif self.reason is Reason.INCONSISTENT:
            reached += f"; the system is inconsistent: {self.inconsistency:.2e} of b lies outside the range"
        return f"converged: {reached}" if self.converged else f"not converged: {reached}; {self.advice}"

    def detached(self) -> "Result":
        """Return a result that can be pickled. A `Vector` x becomes a NumPy array on one rank, and None on more."""
        if not isinstance(self.x, Vector):
            return self
        return replace(self, x=self.x.gather() if self.x.desc.ctx.size == 1 else None)

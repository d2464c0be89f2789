"""Restarts a method until the true residual is small enough, and finds out why if it is not."""

import math

from psbd.backend import Array
from psbd.formats.elementwise import copied
from psbd.krylov.progress import CUT_SHORT, Progress
from psbd.krylov.recurrence import Recurrence
from psbd.krylov.stopping import Reason, ResidualState
from psbd.krylov.system import Norms
from psbd.krylov.workspace import Stop
from psbd.utils import log

_PATIENCE = 3  # cycles in a row without progress, before the solve has stagnated
_FEW = 20  # iterations. A solve that is allowed no more is a smoother, and not meant to converge
_FAILURES = {Stop.INDEFINITE: Reason.INDEFINITE, Stop.DIVERGED: Reason.DIVERGED}


class Driver:
    """One attempt, as iterative refinement: it believes only the true residual. Its methods are collective.

    Each cycle computes b - A x in double precision, and lets the method solve for a correction. So a restart, a
    recurrence that has drifted and a breakdown are one case, and a cycle that ends in NaN leaves x as it was.
    """

    def __init__(self, recurrence: Recurrence, progress: Progress) -> None:
        self._recurrence, self._progress, self._system = recurrence, progress, progress.system
        self._has_diagnosed = self._has_learnt = False

    def solve(self, suspects_nullspace: bool) -> Reason:
        """Improve `progress.x` in place, and return why that ended. An attempt that fails leaves its best x.

        `suspects_nullspace` says that the preconditioner's set-up has met one.
        """
        progress, system = self._progress, self._system
        if suspects_nullspace:
            system.look_for_nullspace(may_solve=False)
        if self._recurrence.needs_hermitian and system.weights is not None:
            system.look_for_dirichlet_rows()
        while (reason := self._cycles()) is None:
            progress.start_attempt_anew()
        progress.return_to_best(may_interpolate=reason in (Reason.ITERATION_LIMIT, *CUT_SHORT))
        if progress.state.is_solved:
            return Reason.INCONSISTENT if progress.state.is_inconsistent else Reason.CONVERGED
        return reason

    def _cycles(self) -> Reason | None:
        """Run cycles until there is a reason to stop. Return None if the system has turned out to be another kind."""
        progress, recurrence = self._progress, self._recurrence
        progress.measure(recurrence.residual)
        least, stalls, margin, stop = progress.state.norms, 0, 1.0, Stop.RUNNING
        self._has_learnt = False
        while not progress.state.is_solved:
            if progress.ending is Reason.STOPPED:
                return Reason.STOPPED
            if progress.is_out_of_time():
                return Reason.TIME_LIMIT
            if stop in _FAILURES:
                return _FAILURES[stop]
            if not progress.iterations_left:
                return Reason.ITERATION_LIMIT
            if stalls == _PATIENCE:
                return Reason.BREAKDOWN if stop == Stop.BREAKDOWN else Reason.STAGNATED
            if progress.ending:
                return progress.ending
            if self._meet_dirichlet_rows():
                break

            stop = self._cycle(margin)
            if self._has_learnt:
                return None
            # Restarts may creep. A cycle that claimed success, or broke down, must gain more than rounding could.
            norms, gain = progress.state.norms, 1 - 1e-6 if stop == Stop.RESTART else 0.9
            stalls = 0 if norms.plain < gain * least.plain or norms.scaled < gain * least.scaled else stalls + 1
            least = Norms(*map(min, least, norms))
            if stop == Stop.TARGET:
                margin /= 4  # leave room for the rounding that made the claim false
        return Reason.CONVERGED

    def _cycle(self, margin: float) -> Stop:
        """Run one cycle, and move to the x that it gives. Its residual is left in place for the next."""
        progress, recurrence = self._progress, self._recurrence
        start, began = progress.state, progress.iterations
        stop = recurrence.run(progress, margin, on_stall=self._diagnose)
        estimates, x = progress.latest_sizes(progress.iterations - began), recurrence.candidate(progress)
        state = None if stop == Stop.DIVERGED else progress.criterion.check_convergence(x, recurrence.residual)
        if state is None or not state.is_finite:
            stop, state = Stop.DIVERGED, None

        is_lost = state is None or not progress.is_better(state, start)
        is_in_trouble = is_lost or stop in (*_FAILURES, Stop.BREAKDOWN) or progress.ending
        if not (state and state.is_solved) and not self._has_diagnosed and (is_in_trouble or self._has_stalled()):
            self._diagnose()
        has_hidden_gain = is_lost and min(estimates, default=math.inf) < 0.1 * progress.size(start.norms)
        if has_hidden_gain and not (self._has_learnt or progress.ending or progress.is_at_floor()):
            x, state = self._best_iterate(estimates)
            if self._system.is_singular and progress.size(state.norms) < 1e-3 * progress.size(start.norms):
                stop = Stop.BREAKDOWN  # rounding has led into the null space, which a restart leaves behind

        if state is None:
            progress.measure(recurrence.residual)
            return stop
        progress.move_to(x, state)
        if progress.observer.cycle:
            with self._system.ctx.comm.users_code():
                if progress.observer.cycle(progress.x):
                    progress.ending = Reason.STOPPED
        return stop

    def _has_stalled(self) -> bool:
        """A sound method may gain little until it has crossed the mesh, which takes at least ∛n iterations."""
        return self._progress.iterations**3 >= self._system.A.shape[0] and self._progress.has_stalled()

    def _diagnose(self) -> bool:
        """Look once for what commonly keeps a method from converging, and return whether something new was found."""
        progress, system = self._progress, self._system
        has_cause = progress.ending in (*CUT_SHORT, Reason.STALE)
        is_cut_short = has_cause or progress.iterations + progress.iterations_left < _FEW
        if not (self._has_diagnosed or is_cut_short):
            self._has_diagnosed = True
            log.tell("little progress: looking for a null space, and for rows that only fix their unknown")
            system.ctx.backend.expect("diagnosis", progress.x.dtype)
            has_rows = self._recurrence.needs_hermitian and system.look_for_dirichlet_rows()
            self._has_learnt = system.look_for_nullspace(may_solve=progress.iterations_left > 0) or has_rows
        return self._has_learnt

    def _meet_dirichlet_rows(self) -> bool:
        """Solve the rows that only fix their unknown, and hide their residual. Return whether that solves the system.

        The method then stays among the other unknowns, where the matrix may well be Hermitian and definite.
        """
        progress, inverses, r = self._progress, self._system.dirichlet_inverses, self._recurrence.residual
        if inverses is None or not self._recurrence.needs_hermitian:
            return False
        x = (progress.x + inverses * r).astype(progress.x.dtype)
        if (state := progress.criterion.check_convergence(x, r)).is_finite:
            progress.move_to(x, state)
        else:
            progress.measure(r)
        self._hide_dirichlet_rows()
        return progress.state.is_solved

    def _hide_dirichlet_rows(self) -> None:
        if self._recurrence.needs_hermitian and self._system.dirichlet_inverses is not None:
            self._recurrence.residual *= self._system.dirichlet_inverses == 0

    def _best_iterate(self, estimates: list[float]) -> tuple[Array, ResidualState]:
        """Repeat a cycle that came near the answer and then went astray, as one on a singular system does.

        Return its best iterate by the true residual. Keeping that during every cycle would cost all the sound ones.
        """
        progress, recurrence = self._progress, self._recurrence
        criterion, spare = progress.criterion, copied(recurrence.residual)
        best = progress.x, criterion.check_convergence(progress.x, recurrence.residual)
        self._hide_dirichlet_rows()
        marks, marked, lowest = [], math.inf, min(estimates)
        for count, estimate in enumerate(estimates, 1):
            if estimate < 0.8 * marked or estimate == lowest < marked:
                marks.append(count)
                marked = estimate
        for x in recurrence.repeat(progress, marks):
            state = criterion.check_convergence(x, spare)
            if state.is_finite and progress.is_better(state, best[1]):
                best = x, state
        return best[0], criterion.check_convergence(best[0], recurrence.residual)

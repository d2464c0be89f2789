"""Takes several solves through their cycles together, for as long as each goes well."""

from collections.abc import Callable
from typing import NamedTuple

from psbd.backend import Array
from psbd.krylov.diagnosis import Diagnosis
from psbd.krylov.driver import has_gained
from psbd.krylov.joint_recurrence import JointRecurrence
from psbd.krylov.progress import NoFiniteStartError, Progress
from psbd.krylov.stopping import Reason
from psbd.krylov.system import Norms
from psbd.krylov.workspace import Stop
from psbd.utils.dtypes import widened

_FEWEST = 1 / 8  # of the columns. So few solves are quicker alone


class _Stack(NamedTuple):
    """A stack with a view of each vector. Those are made while the device works, since on a GPU they take long."""

    array: Array
    rows: list[Array]

    @classmethod
    def of(cls, array: Array, size: int) -> "_Stack":
        return cls(array, list(array[:, :size]))


class JointDriver:
    """`Driver` for a stack of right-hand sides. Its methods are collective.

    Each solve is judged by its own true residual. One that meets any trouble leaves with its best x, for a `Driver` to
    go on from. `begin` makes a solve, given its number, the norms of its b, and an array of zeros for its x.
    `limits` are rtol, atol and maxiter, given only if all start from zero and no null space is known.
    """

    def __init__(
        self,
        recurrence: JointRecurrence,
        sides: Array,
        weights: Array,
        begin: Callable[[int, Norms, Array], Progress],
        suspects_nullspace: bool,
        limits: tuple[float, float, int] | None,
    ) -> None:
        self._recurrence, self._b_norms = recurrence, recurrence.begin(sides, weights)
        if limits and not suspects_nullspace:
            recurrence.start_ahead(self._b_norms, *limits)
        self._backend, xp = recurrence.backend, recurrence.backend.xp
        self._size, shape = sides.shape[1], (len(sides), recurrence.pitch)
        self._x, self._spare = (_Stack.of(new(shape, sides.dtype), self._size) for new in (xp.zeros, xp.empty))
        self.solves = list(map(begin, range(len(sides)), self._b_norms, self._x.rows))
        self._diagnoses = [Diagnosis(each, recurrence.needs_hermitian, suspects_nullspace) for each in self.solves]
        self._residuals: Array = None  # a stack, if each needs more than b - A x
        self._margins = dict.fromkeys(range(len(sides)), 1.0)

    def solve(self) -> list[Reason | None]:
        """Improve each x. Return why each solve has ended, or None for one that is to go on alone."""
        active = self._started()
        while len(active) > max(1, _FEWEST * self._recurrence.columns):
            active = self._cycle(active)
        reasons = []
        for progress in self.solves:
            reason = None if not progress.history or progress.iterations_left else Reason.ITERATION_LIMIT
            reason = Reason.TIME_LIMIT if progress.ending is Reason.TIME_LIMIT else reason
            progress.return_to_best(may_interpolate=reason is not None)
            if progress.history and progress.state.is_solved:
                reason = Reason.INCONSISTENT if progress.state.is_inconsistent else Reason.CONVERGED
            reasons.append(reason)
        return reasons

    def _started(self) -> dict[int, Progress]:
        """Judge the first guesses, and return the solves that need a cycle."""
        x, guessed = self._x.array, [progress for progress in self.solves if progress.system.x0 is not None]
        for progress in guessed:
            self._backend.copy(progress.x, progress.system.first_guess())
        if self.solves[-1].system.is_singular or self._diagnoses[-1].has_dirichlet_rows:
            self._residuals = self._backend.xp.empty(x.shape, widened(x.dtype))
        known = self._recurrence.measure(x) if guessed and self._residuals is None else self._b_norms
        active = {}
        for k, progress in enumerate(self.solves):
            try:
                if self._residuals is None:
                    progress.measure(None, known[k])
                else:
                    progress.measure(self._residuals[k, : self._size])
            except NoFiniteStartError:
                continue  # it is refused when it goes on alone
            if self._goes_on(k):
                active[k] = progress
        return active if self.solves[0].has_time_for(0) else {}

    def _cycle(self, active: dict[int, Progress]) -> dict[int, Progress]:
        """Run one cycle, and return the solves that stay for another."""
        recurrence, residuals = self._recurrence, self._residuals
        if residuals is not None:
            recurrence.take_residuals(residuals)
        stops = recurrence.run(active, self._margins, on_stall=lambda k: self._diagnoses[k].make())
        recurrence.candidates(self._x.array, self._spare.array)
        self._x, self._spare = self._spare, self._x
        known, staying = recurrence.measure() if residuals is None else [], {}
        for k, (progress, x) in enumerate(zip(self.solves, self._x.rows, strict=True)):
            state = None
            if k in active and stops[k] != Stop.DIVERGED:
                if residuals is None:
                    state = progress.criterion.check_convergence(x, None, known[k])
                else:
                    progress.system.remove_drift(x)
                    state = progress.criterion.check_convergence(x, residuals[k, : self._size])
            if state is None or not state.is_finite:
                if k in active:
                    self._backend.copy(x, progress.x)
                    progress.move_to(x, progress.state, may_keep=True)
                progress.x = x
                continue
            start, diagnosis = progress.state, self._diagnoses[k]
            progress.move_to(x, state, may_keep=True)
            if state.is_solved or stops[k] not in (Stop.TARGET, Stop.RESTART) or diagnosis.has_learnt:
                continue
            if has_gained(state.norms, start.norms, stops[k]) and not diagnosis.has_stalled() and self._goes_on(k):
                staying[k] = progress
                self._margins[k] /= 4 if stops[k] == Stop.TARGET else 1
        return staying

    def _goes_on(self, k: int) -> bool:
        """Whether a solve needs a cycle that the others can share. If so, its residual is made ready for that."""
        progress = self.solves[k]
        needs_own_weights = progress.plain_weight and not self._recurrence.needs_hermitian
        if progress.state.is_solved or progress.ending or needs_own_weights or not progress.iterations_left:
            return False
        return self._residuals is None or not self._diagnoses[k].meet_dirichlet_rows(self._residuals[k, : self._size])

"""The course of one solve, through all its restarts and attempts."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import copied
from psbd.krylov.stopping import TINY, Reason, ResidualState, StoppingCriterion
from psbd.krylov.system import Norms, System
from psbd.utils import log
from psbd.utils.dtypes import widened
from psbd.vectors import reductions

Callback: TypeAlias = Callable[[int, float], object]

_BETWEEN_LOOKS = 50  # iterations, at an attempt's pace
_SHORTEST_STALL = 10  # iterations
_WORTH_RENEWING = 20  # iterations, which take about as long as multigrid's set-up
_STALE = 0.4  # of what a set-up gained in as many iterations when it was new
_BETWEEN_REPORTS = 2.0  # seconds
CUT_SHORT = Reason.STOPPED, Reason.TIME_LIMIT  # the endings that the user has asked for


class NoFiniteStartError(Exception):
    """b or the first residual has no finite norm."""


class Pace(NamedTuple):
    """From `patience` iterations on, an attempt is judged now and then. That is collective."""

    patience: float = math.inf
    is_too_slow: Callable[[int, float], bool] = lambda *_: False  # given its iterations, and those that it still needs


_PATIENT = Pace()


class Observer(NamedTuple):
    """The functions that follow a solve. All ranks must have the same ones."""

    estimate: Callback | None = None  # after each iteration. True from any rank stops the solve
    iterate: Callable[[Array], object] | None = None  # after each iteration, with a copy of the iterate
    cycle: Callable[[Array], bool] | None = None  # after each cycle, with x itself. True from all ranks stops it


class Progress:
    """The iterate, the best one so far, and the history. Apart from the vectors, it is the same on all ranks.

    Where the rows differ in size, the scaled residual is lowered first, since it is nearer to the error in x. Once it
    has met its goal, the plain one counts too, times `plain_weight`.

    `deadline` is a time of `time.perf_counter`, by each rank's own clock. `x` is an array that holds the first guess.
    """

    state: ResidualState  # of x

    def __init__(
        self,
        system: System,
        criterion: StoppingCriterion,
        maxiter: int,
        observer: Observer,
        deadline: float = math.inf,
        x: Array = None,
    ) -> None:
        self._deadline, self._next_report = deadline, time.perf_counter() + _BETWEEN_REPORTS
        self.system, self.criterion, self.observer, self._maxiter = system, criterion, observer, maxiter
        self.x = system.first_guess() if x is None else x
        self.history: list[float] = []  # relative residuals: the first, then one an iteration
        self.iterations = 0
        self.watchers_error: Exception | None = None  # which this rank keeps until the ranks can agree on it
        # Whether the host must see each iteration at once.
        self.is_stepwise = criterion.needs_x or observer.estimate is not None or observer.iterate is not None
        self.plain_weight = 0.0
        self._sizes: list[float] = []  # beside the history
        self._best: tuple[Array, ResidualState] | None = None  # unless that is x
        self._has_moved = False
        self._first_residual = math.nan
        self.ending: Reason | None = None  # a reason to stop that the method does not know of
        self.begin_attempt(_PATIENT)

    @property
    def iterations_left(self) -> int:
        return self._maxiter - self.iterations

    # The iterate

    def size(self, norms: Norms) -> float:
        """Return the number by which iterates are compared."""
        return max(norms.scaled, self.plain_weight * norms.plain)

    def is_better(self, state: ResidualState, other: ResidualState) -> bool:
        return state.is_solved or (not other.is_solved and self.size(state.norms) < self.size(other.norms))

    def measure(self, r: Array, known: Norms | None = None) -> None:
        """Judge x as it is, and leave its residual in r unless its norms are `known`. Collective."""
        is_zero = not self.history and (self.system.x0 is None or self.system.b_norm == 0)  # which saves a product
        state = self.criterion.check_convergence(None if is_zero else self.x, r, known)
        if not (self._has_moved or (math.isfinite(self.system.given_norm) and state.is_finite)):
            raise NoFiniteStartError
        if not self.history:
            self._first_residual = state.residual
        self._note(state)

    def move_to(self, x: Array, state: ResidualState, may_keep: bool = False) -> None:
        """Take x as the iterate, or a copy of it. A method may recover from a worse one, so the best is kept aside."""
        if self._best is None and not self.is_better(state, self.state):
            self._best = copied(self.x), self.state
        elif self._best and self.is_better(state, self._best[1]):
            self._best = None
        if may_keep:
            self.x = x
        else:
            self.system.ctx.backend.copy(self.x, x)
        self._has_moved = True
        self._note(state)

    def return_to_best(self, may_interpolate: bool = False) -> None:
        """Make the best iterate x, or with `may_interpolate` a still better point between the two. Collective.

        That keeps a few steps of CG useful, whose residual often grows at first.
        """
        if self._best:
            (x, state), self._best = self._best, None
            if may_interpolate:
                x, state = self._between(x, by_scaled=True) or (x, state)
            self.x[:] = x
            self._note(state)

    def end_no_worse(self) -> None:
        """Where the scaled residual has fallen but the plain one has grown, go back towards x0. Collective."""
        state = self.state
        has_converged = state.is_solved and not state.is_inconsistent
        if state.residual > self._first_residual and not (has_converged or state.is_at_floor):
            x0 = self.system.first_guess()
            self.x[:], state = self._between(x0, by_scaled=False) or (x0, self._state_of(x0)[0])
            self._note(state)

    def is_at_floor(self) -> bool:
        """Whether the residual is no larger than what the rounding of x leaves. Collective."""
        return self.state.is_at_floor or self.state.norms.scaled <= self.system.rounding_floor(self.x).scaled

    # The history

    def begin_attempt(self, pace: Pace, fresh_gains: Sequence[float] = ()) -> None:
        """`fresh_gains` are the `gains` that its set-up had for earlier values. Far below those, it ends as stale."""
        if self.ending is not Reason.STALE:
            self._gains_began = self.iterations
        self.ending, self._began, self._pace = None, self.iterations, pace
        self._next_look, self._next_stall_count = self.iterations + pace.patience, 2.0 * _SHORTEST_STALL
        self._fresh_gains = fresh_gains
        self._next_comparison = self.iterations + _WORTH_RENEWING if len(fresh_gains) > 1 else math.inf

    def start_attempt_anew(self) -> None:
        """Go on from the best x, or from x0 if that has grown so large that its rounding hides the goal. Collective."""
        self.return_to_best()
        if self.system.rounding_floor(self.x).plain > self.state.goals.plain:
            self.x[:] = self.system.first_guess()
        ending = self.ending if self.ending in CUT_SHORT else None
        self.begin_attempt(self._pace, self._fresh_gains)
        self.ending = ending

    def is_out_of_time(self) -> bool:
        """Whether any rank has passed its deadline, which ends the solve. With one, it is collective."""
        if self.ending not in CUT_SHORT and not self.has_time_for(0):
            self.ending = Reason.TIME_LIMIT
        return self.ending is Reason.TIME_LIMIT

    def has_time_for(self, seconds: float) -> bool:
        """Whether all ranks have so long before their deadlines. With one, it is collective."""
        return self._deadline == math.inf or not self.system.ctx.comm.max(
            time.perf_counter() + seconds >= self._deadline
        )

    @property
    def until_look(self) -> float:
        """The iterations after which the attempt's pace is next judged."""
        due = min(self._next_look, self._next_comparison)
        return math.ceil(due - self.iterations) if due < math.inf else math.inf

    def is_report_due(self) -> bool:
        """Whether a verbose solve is to tell how far it is. If so, the wait for the next report begins."""
        is_due = log.is_heard() and time.perf_counter() > self._next_report
        if is_due:
            self._next_report = time.perf_counter() + _BETWEEN_REPORTS
        return is_due

    def is_due(self, unseen: int) -> bool:
        """Whether to pass on now the estimates of this many iterations."""
        return self.is_stepwise or unseen >= self.until_look

    def extend(self, plain: list[float], scaled: list[float]) -> None:
        """Note the norms of the recurrence's residuals. Collective."""
        self.iterations += len(plain)
        self.history += self.relative(plain)
        self._sizes += map(self.size, map(Norms, plain, scaled)) if self.plain_weight else scaled
        if (callback := self.observer.estimate) is not None:
            comm = self.system.ctx.comm
            for iteration in range(self.iterations - len(plain) + 1, self.iterations + 1):
                with comm.users_code():
                    answer = callback(iteration, self.history[iteration])
                if comm.sum(answer is True or answer is np.True_):
                    self.ending = Reason.STOPPED
                    break
        if self.iterations >= self._next_comparison:
            self._next_comparison = self.iterations + _WORTH_RENEWING
            if not self.ending and self._is_stale():
                self.ending = Reason.STALE
        if self.iterations >= self._next_look and not self.ending:
            self._next_look = self.iterations + _BETWEEN_LOOKS
            if self._pace.is_too_slow(self.iterations - self._began, self.iterations_needed()):
                self.ending = Reason.TOO_SLOW

    def relative(self, plain: list[float]) -> list[float]:
        """Return |b - A x| / |b|, given the norms of the residuals' parts in the range."""
        least, b_norm = self.system.least_residual, self.system.b_norm
        return [math.hypot(norm, least) / b_norm for norm in plain]

    def latest_sizes(self, count: int) -> list[float]:
        """Return the residual's sizes after the latest iterations."""
        return self._sizes[len(self._sizes) - count :]

    def has_stalled(self) -> bool:
        """Whether the attempt's last third has gained little, or its residual has once stood still.

        The first step may go far up, so it does not count.
        """
        if (count := self.iterations - self._began) < self._next_stall_count:
            return False
        self._next_stall_count = 1.4 * count  # so that looking takes linear time
        sizes, span = np.array(self._sizes[self._began + 1 :]), _SHORTEST_STALL
        split = 2 * sizes.size // 3
        changes = np.cumsum(abs(np.diff(np.log(sizes.clip(1e-300, 1e300)))))
        has_stood_still = (changes[span:] - changes[:-span]).min() < 1e-3
        return bool(has_stood_still or not sizes[split:].min() < 0.9 * sizes[:split].min())

    def gains(self) -> list[float]:
        """Return by how much the logarithm of the best residual had fallen, after each of the attempt's iterations.

        Unless `restart_gains` was called, they include a stale attempt before this one.
        """
        sizes = self._sizes[self._gains_began :]
        if not 0 < sizes[0] < math.inf:
            return []
        return [math.log(sizes[0]) - math.log(max(best, TINY)) for best in accumulate(sizes, min)]

    def restart_gains(self) -> None:
        self._gains_began = self.iterations

    def _is_stale(self) -> bool:
        """Compare at equal counts, since the residual of a sound method may stand still at first."""
        gains, fresh = self.gains(), self._fresh_gains
        expected = fresh[len(gains) - 1] if len(gains) <= len(fresh) else fresh[-1] * len(gains) / len(fresh)
        return bool(gains) and gains[-1] < _STALE * expected and self.iterations_needed() > _WORTH_RENEWING

    def iterations_needed(self) -> float:
        """Return how many more the attempt would take, if its best residual fell as it has in its second half."""
        sizes = self._sizes[self._began :]
        half = len(sizes) // 2
        earlier, best = min(sizes[: half + 1]), min(sizes)
        if not 0 < best < earlier:
            return math.inf
        goal = max(self.state.goals.scaled, 1e-16 * sizes[0], TINY)
        return half * (math.log(best) - math.log(goal)) / math.log(earlier / best)

    def _note(self, state: ResidualState) -> None:
        """Note the true residual of a new x, in place of the latest estimate."""
        self.state = state
        self.history[-1:] = [state.residual / self.system.b_norm if state.residual else 0.0]
        may_weigh = self.system.weights is not None and not (self.plain_weight or state.is_solved)
        if may_weigh and state.norms.scaled <= state.goals.scaled and state.goals.plain > 0:
            self.plain_weight = min(state.goals.scaled / state.goals.plain, self.system.largest_weight)
            self._best = None
            self._began, self._next_look = self.iterations, self.iterations + self._pace.patience
        self._sizes[-1:] = [self.size(state.norms)]

    def _state_of(self, x: Array) -> tuple[ResidualState, Array]:
        r = self.system.ctx.backend.xp.empty(x.size, widened(x.dtype))
        return self.criterion.check_convergence(x, r), r

    def _between(self, origin: Array, by_scaled: bool) -> tuple[Array, ResidualState] | None:
        """Return the point of least residual on the line from `origin` to x, if that is better than `origin`."""
        ctx, weights = self.system.ctx, self.system.weights if by_scaled else None
        (start, r), (_, other) = self._state_of(origin), self._state_of(self.x)
        with np.errstate(all="ignore"):
            r, change = (v / start.norms.plain * (1 if weights is None else weights) for v in (r, r - other))
            along, length = reductions.dots(ctx, [(change, r), (change, change)]).real.tolist()
            if not 0 < along < length < math.inf:
                return None
            x = origin + along / length * (self.x - origin)
        state, _ = self._state_of(x)
        is_better = self.is_better(state, start) if by_scaled else state.residual < start.residual
        return (x, state) if is_better else None

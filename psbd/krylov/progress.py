"""The course of one solve, through all its restarts and attempts."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from psbd.backend import Array
from psbd.comm import Communicator
from psbd.krylov.stopping import Reason, Rule, Standing

Callback: TypeAlias = Callable[[int, float], object]

_BETWEEN_LOOKS = 50  # iterations, at an attempt's pace


class Observer(NamedTuple):
    """The functions that follow a solve. All ranks must have the same ones."""

    estimate: Callback | None = None  # after each iteration. True from any rank stops the solve
    iterate: Callable[[Array], object] | None = None  # after each iteration, with a copy of the iterate
    cycle: Callable[[Array], bool] | None = None  # after each cycle, with x itself. True from all ranks stops it


class Progress:
    """The system's vectors and the history so far. Apart from the vectors, it is the same on all ranks."""

    standing: Standing  # of x
    start: Standing  # of x, when the attempt began
    b_norm: float

    def __init__(self, comm: Communicator, b: Array, x: Array, rule: Rule, maxiter: int, observer: Observer) -> None:
        self._comm, self._maxiter, self.observer = comm, maxiter, observer
        self.b, self.x, self.rule = b, x, rule
        self.history: list[float] = []  # relative residuals: the first, then one an iteration
        # Whether the host must see each iteration at once.
        self.is_stepwise = rule.needs_x or observer.estimate is not None or observer.iterate is not None
        self.begin_attempt(patience=math.inf)

    @property
    def iterations(self) -> int:
        return max(0, len(self.history) - 1)

    @property
    def iterations_left(self) -> int:
        return self._maxiter - self.iterations

    def begin_attempt(self, patience: float) -> None:
        """After `patience` iterations, the attempt is ended if at its recent pace it would take too long."""
        self.ending: Reason | None = None  # a reason to stop that the method does not know of
        self._began, self._patience, self._next_look = self.iterations, patience, self.iterations + patience

    def stand_at(self, standing: Standing) -> None:
        """Note the true residual of a new x, in place of the latest estimate."""
        self.standing = standing
        self.history[-1:] = [standing.residual / self.b_norm if standing.residual else 0.0]

    def is_due(self, unseen: int) -> bool:
        """Whether to pass on now the estimates of this many iterations."""
        return self.is_stepwise or self.iterations + unseen >= self._next_look

    def extend(self, estimates: Sequence[float]) -> None:
        """Note the recurrence's relative residuals. Collective."""
        for estimate in estimates:
            self.history.append(estimate)
            if self.observer.estimate is not None and self.ending is not Reason.STOPPED:
                answer = self.observer.estimate(self.iterations, estimate)
                if self._comm.sum(answer is True or answer is np.True_):
                    self.ending = Reason.STOPPED
        if self.iterations >= self._next_look and not self.ending:
            self._next_look = self.iterations + _BETWEEN_LOOKS
            if self.iterations_needed() > min(0.7 * self.iterations_left, 5 * self._patience):
                self.ending = Reason.TOO_SLOW

    def iterations_needed(self) -> float:
        """Return how many more the attempt would take, if its best residual fell as it has in its second half."""
        residuals = self.history[self._began :]
        half = len(residuals) // 2
        earlier, best = min(residuals[: half + 1]), min(residuals)
        if not 0 < best < earlier:
            return math.inf
        goal = self.standing.reduction * self.standing.residual / self.b_norm
        return half * math.log(best / max(goal, 1e-16 * residuals[0], math.ulp(0))) / math.log(earlier / best)

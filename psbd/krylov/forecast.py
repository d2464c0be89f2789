"""How many iterations to give a GPU before the host next waits for it."""

import math

from psbd.krylov.workspace import Stop


class Forecast:
    """Foresees where a cycle stops. A wait leaves the device idle, and an iteration past the stop costs empty kernels.

    It decides only when the host looks, never when the method stops.
    """

    def __init__(self) -> None:
        self._pace: float | None = None  # iterations for each factor of e, in the latest cycle that reached its target
        self._restart = 0  # iterations, in the latest cycle that asked for one
        self._first = self._target = math.nan

    def begin_cycle(self, first: float, target: float) -> None:
        """Take the norm that the residual starts at, and the one that it is to reach."""
        self._first, self._target = first, target

    def note_stop(self, stop: Stop, count: int) -> None:
        if stop == Stop.RESTART:
            self._restart = count
        elif stop == Stop.TARGET and self._first > self._target > 0:
            self._pace = count / max(math.log(self._first / self._target), 1.0)

    def iterations_ahead(self, count: int, latest: float, usual: int) -> float:
        """Return how many more to run, after `count` that have left the norm `latest`. Without a clue, `usual`."""
        ahead: float = usual
        if count == 0:
            if self._pace is not None and self._first > self._target > 0:
                ahead = self._pace * math.log(self._first / self._target)
        elif self._first > latest > self._target > 0:
            left = count * math.log(latest / self._target) / max(math.log(self._first / latest), 1e-9)
            # Methods often gain speed, so a long way is not gone to its end at once.
            ahead = max(min(0.8 * left, 3 * count), min(usual, left + 0.5))
        return min(ahead, self._restart - count) if count < self._restart else ahead

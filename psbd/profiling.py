"""Where the time of a piece of work goes, and what the ranks send meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from psbd.backend import Backend, Phase
from psbd.comm import Communicator
from psbd.utils.errors import InputError

_MOST_PENDING = 1024  # timings that are left on the device before they are read


@dataclass
class _Tally:
    seconds: float = 0.0
    messages: int = 0
    bytes: int = 0


class PhaseProfile:
    """The time and the traffic of each phase of the work in a `with` block. Entering and leaving it are collective.

    `Context.profile` makes one. Each kernel is timed by itself, so a GPU replays no graphs meanwhile. What happens
    inside assembly or set-up counts for that alone. Printing a profile gives a table.

    Attributes
    ----------
    phases : dict
        After the block, it holds a dict for each phase: the `seconds` of the slowest rank, their `ratio` to those of
        the fastest (None if that rank spent none), and the `messages` and `bytes` that all ranks sent.

    Raises
    ------
    InputError
        On entering, if a profile is running already.

    Examples
    --------
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> with ctx.profile() as profile:
    ...     A, b = psbd.gallery.problem("poisson3d:4", ctx)
    ...     result = psbd.solve(A, b, "cg", "jacobi")
    >>> list(profile.phases)
    ['assembly', 'set-up', 'product', 'halo wait', 'reductions', 'vectors']
    >>> profile.phases["product"]["seconds"] > 0
    True
    """

    def __init__(self, comm: Communicator, backend: Backend) -> None:
        self._comm, self._backend = comm, backend
        self._tallies = {phase: _Tally() for phase in Phase}
        self._pending: list[tuple[Phase, Callable[[], float]]] = []
        self._is_measuring = False
        self.phases: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        with self._comm.collective_errors():
            if self._backend.observer:
                raise InputError("a profile is running already")
        self._backend.observer = self._measure
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._backend.observer = None
        if error:  # the other ranks may not be here
            return
        self._read_timings()
        ranks = self._comm.allgather(self._tallies)
        for phase in Phase:
            seconds = [tallies[phase].seconds for tallies in ranks]
            self.phases[phase.value] = {
                "seconds": max(seconds),
                "ratio": max(seconds) / min(seconds) if min(seconds) else None,
                "messages": sum(tallies[phase].messages for tallies in ranks),
                "bytes": sum(tallies[phase].bytes for tallies in ranks),
            }

    def __str__(self) -> str:
        row = "{:<11}{:>12}{:>9}{:>11}{:>16}".format
        lines = [row("phase", "max seconds", "max/min", "messages", "bytes sent")]
        for name, phase in self.phases.items():
            ratio = "-" if phase["ratio"] is None else f"{phase['ratio']:.2f}"
            lines.append(row(name, f"{phase['seconds']:.4f}", ratio, f"{phase['messages']:,}", f"{phase['bytes']:,}"))
        return "\n".join(lines)

    @contextmanager
    def _measure(self, phase: Phase) -> Iterator[None]:
        if self._is_measuring:
            yield
            return
        tally, traffic = self._tallies[phase], self._comm.traffic
        messages, size = traffic.messages, traffic.bytes
        self._is_measuring, stop = True, self._backend.stopwatch()
        try:
            yield
        finally:
            self._pending.append((phase, stop()))
            self._is_measuring = False
            tally.messages += traffic.messages - messages
            tally.bytes += traffic.bytes - size
        if len(self._pending) >= _MOST_PENDING:
            self._read_timings()

    def _read_timings(self) -> None:
        for phase, seconds in self._pending:
            self._tallies[phase].seconds += seconds()
        self._pending.clear()

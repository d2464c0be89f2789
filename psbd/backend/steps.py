"""The units of work that a recording is cut into, and the phases that a profile counts them under."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

Launch: TypeAlias = Callable[[], None]

# A graph of about this many kernels is quick to capture, and takes longer to run than to launch.
_GRAPH_KERNELS = 12
# Graphs launched before the host waits for the status. The kernels after a stop return at once.
_GRAPH_LAUNCHES = 8


class Phase(StrEnum):
    ASSEMBLY = "assembly"
    SET_UP = "set-up"
    PRODUCT = "product"
    HALO_WAIT = "halo wait"
    REDUCTIONS = "reductions"
    VECTORS = "vectors"


class Step(NamedTuple):
    """A kernel launch or a communication. Only a step that never waits on the host can be part of a graph."""

    run: Launch
    capturable: bool
    phase: Phase = Phase.VECTORS
    may_start_early: bool = False  # whether it is one kernel, which itself waits for the kernel before it

    def in_phase(self, phase: Phase) -> "Step":
        return Step(self.run, self.capturable, phase, self.may_start_early)

    @property
    def communicates(self) -> bool:
        return self.phase in (Phase.HALO_WAIT, Phase.REDUCTIONS)


class Replay(NamedTuple):
    """Steps that are ready to be repeated. If they communicate, the numbers are the same on all ranks."""

    launch: Launch
    copies: int = 1  # of the steps, in one launch
    launches: int = 1  # between two waits of the host, if it cannot tell how many are needed
    is_flexible: bool = False  # whether other numbers of launches can save time


def pace(steps: int) -> tuple[int, int]:
    """Return the `copies` and the `launches` for a graph of so many steps."""
    copies = max(1, _GRAPH_KERNELS // steps)
    return copies, max(1, _GRAPH_LAUNCHES * _GRAPH_KERNELS // (copies * steps))


def in_turn(steps: Sequence[Step]) -> Launch:
    """Return a function that runs `steps` once."""
    functions = [step.run for step in steps]

    def run() -> None:
        for function in functions:
            function()

    return run

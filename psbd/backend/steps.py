"""The units of work that a recording is cut into, and the phases that a profile counts them under."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

Launch: TypeAlias = Callable[[], None]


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

    @property
    def communicates(self) -> bool:
        return self.phase in (Phase.HALO_WAIT, Phase.REDUCTIONS)


def in_turn(steps: Sequence[Step]) -> Launch:
    """Return a function that runs `steps` once."""
    functions = [step.run for step in steps]

    def run() -> None:
        for function in functions:
            function()

    return run

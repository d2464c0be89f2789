"""What a preconditioner is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from psbd.fusion import Value
from psbd.matrix import Matrix


@dataclass(frozen=True)
class Preconditioner(ABC):
    """The options of a preconditioner."""

    name: ClassVar[str]
    is_light: ClassVar[bool] = False  # whether it holds at most a vector, so that a small matrix may keep it

    @abstractmethod
    def set_up(self, A: Matrix) -> Callable[[Value], Value]:
        """Return the function that records its application to a vector. Collective.

        An elementwise expression costs no kernel of its own, since it is fused into the method's kernels.
        """


@dataclass(frozen=True)
class Identity(Preconditioner):
    """No preconditioning."""

    name = "none"
    is_light = True

    def set_up(self, A: Matrix) -> Callable[[Value], Value]:
        return lambda r: r

"""What a Krylov method is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from psbd.krylov.workspace import Workspace


@dataclass(frozen=True)
class Method(ABC):
    """The options of a Krylov method, and its recurrence."""

    name: ClassVar[str]
    needs_definite: ClassVar[bool] = False  # whether the preconditioner must be Hermitian and definite, and A Hermitian
    needs_adjoints: ClassVar[bool] = False  # whether it uses `work.AH` and `work.MH`
    is_stationary: ClassVar[bool] = False  # whether the size of the preconditioner matters, and not only its shape

    @property
    def vectors(self) -> int:
        """At most how many vectors it holds, beside those of the preconditioner."""
        return 10

    @abstractmethod
    def record(self, work: Workspace) -> None:
        """Record how to solve `A x = r` from `x = 0`, in `work.start()`, `work.iteration()` and `work.finish()`."""

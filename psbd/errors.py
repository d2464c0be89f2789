"""The exceptions that psbd raises."""

from typing import Any


class InputError(ValueError):
    """Bad input. A collective call raises it on every rank, even if only one rank saw the cause."""


class ConvergenceError(RuntimeError):
    """A solve that missed its tolerance. Raised on every rank; `result` holds what was reached."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result

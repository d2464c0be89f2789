"""The exceptions that psbd raises."""

from typing import Any


class InputError(ValueError):
    """Bad input. A collective call raises it on every rank, even if only one rank saw the cause."""


class ConvergenceError(RuntimeError):
    """A solve that missed its tolerance. Raised on every rank; `result` holds what was reached.

    With several right-hand sides, `result` is the first that failed and `results` has them all.
    """

    def __init__(self, message: str, result: Any, results: list[Any]) -> None:
        super().__init__(message)
        self.result, self.results = result, results

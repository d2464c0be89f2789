"""The exceptions that psbd raises, and its warning."""

from typing import Any

PAST_THE_ENTRY = 3  # what a warning's `stacklevel` grows by, from a public function that takes `device` to its caller


class InputError(ValueError):
    """Bad input. A collective call raises it on every rank, even if only one rank saw the cause.

    Examples
    --------
    >>> import psbd
    >>> try:
    ...     psbd.GMRES(restart=0)
    ... except psbd.InputError as error:
    ...     print("restart" in str(error))
    True
    """


class ConvergenceError(RuntimeError):
    """A solve that missed its tolerance. Raised on every rank; `result` holds what was reached.

    With several right-hand sides, `result` is the first that failed and `results` has them all. It can be pickled, as
    `multiprocessing` does. An x that was a `Vector` then becomes a NumPy array, or None if it lay on several ranks.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> try:
    ...     psbd.solve(A, b, maxiter=2)
    ... except psbd.ConvergenceError as error:
    ...     print(error.result.reason)
    iteration_limit
    """

    def __init__(self, message: str, result: Any, results: list[Any]) -> None:
        super().__init__(message)
        self.result, self.results = result, results

    def __reduce__(self) -> tuple[Any, ...]:
        results = [result.detached() for result in self.results]
        failed = next(new for new, old in zip(results, self.results, strict=True) if old is self.result)
        return type(self), (str(self), failed, results), {**vars(self), "result": failed, "results": results}


class PerformanceWarning(UserWarning):
    """psbd goes on, and its results are right, but much more slowly than this machine allows.

    Examples
    --------
    >>> import psbd, warnings
    >>> with warnings.catch_warnings(action="error", category=psbd.PerformanceWarning):
    ...     psbd.Context(device="cpu").device
    'cpu'
    """

"""Solves A x = b."""

import math
import numbers
import time
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from psbd import checks
from psbd.backend import Array, DType, Phase
from psbd.errors import ConvergenceError, InputError
from psbd.krylov import METHODS, Method, Reason
from psbd.matrix import Matrix
from psbd.precond import PRECONDITIONERS, Preconditioner
from psbd.preparation import Preparation
from psbd.vector import Vector

DEFAULT_MAXITER = 10_000

_ADVICE = {
    Reason.ITERATION_LIMIT: "it reached the iteration limit. Raise maxiter, or try another method or preconditioner",
    Reason.STAGNATED: (
        "the true residual has stopped falling. If it is small, the precision allows no better: raise rtol or use "
        "double precision. If not, try a longer GMRES restart or another method; the matrix may be singular"
    ),
    Reason.BREAKDOWN: "the method broke down. Try another one; the matrix may be singular",
    Reason.INDEFINITE: "the matrix is not Hermitian and definite, as CG needs. Use gmres or bicgstab",
    Reason.DIVERGED: "the iteration diverged or overflowed. Try gmres, or scale the matrix",
}

Options = TypeVar("Options", Method, Preconditioner)


@dataclass(frozen=True)
class Result:
    """What a solve reached. Apart from the times, it is the same on every rank."""

    x: Vector  # the last finite iterate; with method `auto`, never worse than x0
    converged: bool  # whether relative_residual <= rtol
    reason: Reason
    iterations: int
    relative_residual: float  # |b - A x| / |b|, recomputed from x in double precision
    history: NDArray[np.float64] = field(repr=False)  # the first relative residual, then one for each iteration
    rtol: float
    method: str  # the one that ran last
    preconditioner: str
    setup_seconds: float
    solve_seconds: float

    @property
    def message(self) -> str:
        """One sentence on the outcome and, after a failure, what to try."""
        reached = f"relative residual {self.relative_residual:.2e} after {self.iterations} iterations of {self.method}"
        if self.converged:
            return f"converged: {reached}"
        return f"not converged: {reached}, against rtol {self.rtol:g}; {_ADVICE[self.reason]}"


class Solver:
    """Sets a method and a preconditioner up once, to solve with many right-hand sides. Collective.

    `method` and `preconditioner` are names, or objects with options such as `GMRES(restart=50)`. `rtol` and `maxiter`
    are the defaults of `solve`. If the matrix gets new values, the next solve repeats the set-up.
    """

    def __init__(
        self,
        A: Matrix,
        method: str | Method = "auto",
        preconditioner: str | Preconditioner = "auto",
        rtol: float | None = None,
        maxiter: int | None = None,
    ) -> None:
        comm = checks.instance(A, Matrix, "A").ctx.comm
        with comm.agreement():
            A.blocks.require_square("a solve")
            options = check_options(method, preconditioner, rtol, maxiter)
        options = comm.same(options, "the solver's options")
        self._chosen, (self._rtol, self._maxiter) = options[:2], options[2:]
        self.A = A
        self._set_up()

    def solve(
        self,
        b: Vector,
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Vector | None = None,
        check: bool = True,
    ) -> Result:
        """Solve for one right-hand side, as `psbd.solve` does. Collective."""
        A, comm = self.A, self.A.ctx.comm
        if self._prepared.version != A.blocks.version:
            self._set_up()
        began = time.perf_counter()
        with comm.agreement():
            rtol, maxiter = _check_limits(rtol, maxiter)
            A.row_desc.require_equal(checks.instance(b, Vector, "b").desc, "b", "the matrix's rows")
            dtype = np.promote_types(A.dtype, b.dtype)
            rhs = b.local.astype(dtype, copy=False)
            x = self._first_guess(x0, dtype)
        comm.same((rtol, maxiter, bool(check), dtype), "rtol, maxiter, check and the dtype of b")
        rtol = next(value for value in (rtol, self._rtol, 1e-5 if dtype.char in "fF" else 1e-8) if value is not None)
        maxiter = next(value for value in (maxiter, self._maxiter, DEFAULT_MAXITER) if value is not None)

        try:
            with A.ctx.backend.annotation("solve"):
                method, reason, history = self._try_methods(rhs, x, rtol, maxiter)
        except OverflowError as error:
            with comm.agreement():
                _require_finite(rhs, A, "b")
                _require_finite(x, A, "x0")
            raise InputError(str(error)) from None
        A.ctx.backend.synchronize()
        result = Result(
            x=Vector(x, A.col_desc),
            converged=reason is Reason.CONVERGED,
            reason=reason,
            iterations=len(history) - 1,
            relative_residual=history[-1],
            history=np.array(history),
            rtol=rtol,
            method=method.name,
            preconditioner=self._prepared.preconditioner.name,
            setup_seconds=self.setup_seconds,
            solve_seconds=time.perf_counter() - began,
        )
        if check and not result.converged:
            raise ConvergenceError(result.message, result)
        return result

    def _set_up(self) -> None:
        began, A = time.perf_counter(), self.A
        with A.ctx.backend.phase(Phase.SET_UP):
            self._prepared = Preparation.of(A, *self._chosen)
            self._prepared.driver(A, self._prepared.methods[0], A.dtype)
        A.ctx.backend.synchronize()
        self.setup_seconds = time.perf_counter() - began

    def _try_methods(self, b: Array, x: Array, rtol: float, maxiter: int) -> tuple[Method, Reason, list[float]]:
        """Run the methods in turn, within one iteration limit, each from the best x that one has ended with."""
        history: list[float] = []
        for method in self._prepared.methods:
            driver = self._prepared.driver(self.A, method, x.dtype)
            guess = x.copy() if len(self._prepared.methods) > 1 else None
            reason, part = driver.solve(b, x, rtol, maxiter - len(history[1:]))
            history += part[1:] if history else part
            history[-1] = part[-1]
            if guess is not None and part[-1] > part[0]:
                x[:], history[-1] = guess, part[0]
            if reason in (Reason.CONVERGED, Reason.ITERATION_LIMIT):
                break
        return method, reason, history

    def _first_guess(self, x0: Vector | None, dtype: DType) -> Array:
        if x0 is None:
            return Vector.zeros(self.A.col_desc, dtype).local
        self.A.col_desc.require_equal(checks.instance(x0, Vector, "x0").desc, "x0", "the matrix's columns")
        return checks.converted(x0.local, dtype, "the entries of x0")


def solve(
    A: Matrix,
    b: Vector,
    method: str | Method = "auto",
    preconditioner: str | Preconditioner = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Vector | None = None,
    check: bool = True,
) -> Result:
    """Solve A x = b until |b - A x| <= rtol |b| in the 2-norm, for the residual recomputed from x. Collective.

    `rtol` defaults to 1e-8 in double precision and 1e-5 in single, `maxiter` to 10,000 and `x0` to zero. A solve that
    fails raises `ConvergenceError`, or with `check=False` returns its result.
    """
    return Solver(A, method, preconditioner, rtol, maxiter).solve(b, x0=x0, check=check)


def check_options(
    method: Any, preconditioner: Any, rtol: Any, maxiter: Any
) -> tuple[Method | None, Preconditioner | None, float | None, int | None]:
    """Return a solve's options in their checked form, with None for each default. Not collective."""
    return (
        method if isinstance(method, Method) else _named(method, METHODS, "method"),
        preconditioner
        if isinstance(preconditioner, Preconditioner)
        else _named(preconditioner, PRECONDITIONERS, "preconditioner"),
        *_check_limits(rtol, maxiter),
    )


def _named(name: Any, table: dict[str, type[Options]], what: str) -> Options | None:
    return None if checks.known_name(name, ["auto", *table], what) == "auto" else table[name]()


def _check_limits(rtol: Any, maxiter: Any) -> tuple[float | None, int | None]:
    if rtol is not None and not (isinstance(rtol, numbers.Real) and 0 <= float(rtol) < math.inf):
        raise InputError(f"rtol must be a finite number of at least 0, not {rtol!r}")
    return None if rtol is None else float(rtol), None if maxiter is None else checks.whole_number(maxiter, "maxiter")


def _require_finite(local: Array, A: Matrix, name: str) -> None:
    if (position := checks.first_non_finite(local)) is not None:
        raise InputError(
            f"entry {A.row_desc.owned[position]} of {name}, counting from 0, is {local[position].item()}: "
            "NaN and infinity are not allowed"
        )

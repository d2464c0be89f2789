"""Solves A x = b."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, overload

import numpy as np

from psbd import arrays, checks
from psbd.alone import adopted_matrix, adopted_preconditioner, device_for
from psbd.attempts import Climber
from psbd.backend import Array
from psbd.choice import Auto, Ladder
from psbd.errors import ConvergenceError, InputError
from psbd.krylov import Callback, Method, NoFiniteStartError, Progress, Reason, Rule
from psbd.krylov.progress import Observer
from psbd.matrix import Matrix
from psbd.matvec import as_array, as_vectors, whole_array
from psbd.multivector import MultiVector
from psbd.operators import Function, Linear, LinearOperator
from psbd.options import DEFAULT_MAXITER, Limits, checked_method, checked_preconditioner
from psbd.precond import Identity, Inverse, Preconditioner
from psbd.result import Result
from psbd.vector import Vector

MethodLike: TypeAlias = str | Method | Auto
PreconditionerLike: TypeAlias = str | Preconditioner | Auto | Inverse | Linear | Function
Several: TypeAlias = MultiVector | Sequence[Vector]


class Solver:
    """Sets a method and a preconditioner up once, to solve with many right-hand sides. Collective.

    `method` and `preconditioner` are names, or objects with options such as `GMRES(restart=50)`. The preconditioner
    may also be one that is set up already, a matrix, an operator or a function. The other arguments are the defaults
    of `solve`. If the matrix gets new values, the next solve refreshes the set-up.

    A matrix or an operator of SciPy or CuPy is solved by the calling process alone, on `device`, and b is an array.
    """

    def __init__(
        self,
        A: Linear | Any,
        method: MethodLike = "auto",
        preconditioner: PreconditionerLike | Any = "auto",
        rtol: float | None = None,
        maxiter: int | None = None,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        device: str = "auto",
    ) -> None:
        began = time.perf_counter()
        self._takes_arrays = not isinstance(A, Matrix | LinearOperator)
        if self._takes_arrays:
            A = adopted_matrix(A, preconditioner, device)
            preconditioner = adopted_preconditioner(preconditioner, A)
        with A.ctx.comm.agreement():
            self.A = adopted_matrix(A, None, device)
            if arrays.is_scipys_or_cupys(preconditioner):
                preconditioner = adopted_preconditioner(preconditioner, A)
            if isinstance(A, Matrix):
                A.blocks.require_square("a solve")
            method, M = checked_method(method), checked_preconditioner(preconditioner)
            self._limits = Limits(rtol, maxiter, atol, criterion).checked()
            _require_fit(A, M)
        is_own = not isinstance(M, Preconditioner | Auto)
        kind = "a function" if callable(M) else repr(type(M)) if is_own else M
        A.ctx.comm.same((method, kind, self._limits), "the solver's options")
        if is_own and not isinstance(M, Inverse):
            M = Inverse.given(LinearOperator(A.row_desc, M, A.dtype) if callable(M) else M)
        # A preconditioner's precision has no say, but a complex one makes the system complex.
        self._dtype = np.promote_types(A.dtype, np.complex64) if is_own and M.dtype.kind == "c" else A.dtype
        self._climber = Climber(A, Ladder(A, method, M), self._dtype)
        self.setup_seconds = time.perf_counter() - began

    @overload
    def solve(self, b: Vector, *arguments: Any, **options: Any) -> Result: ...
    @overload
    def solve(self, b: Several, *arguments: Any, **options: Any) -> list[Result]: ...
    @overload
    def solve(self, b: Any, *arguments: Any, **options: Any) -> Any: ...
    def solve(
        self,
        b: Vector | Several | Any,
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Vector | Several | Any = None,
        check: bool = True,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        callback: Callback | None = None,
    ) -> Result | list[Result]:
        """Solve for one right-hand side or several, as `psbd.solve` does. Collective."""
        limits, observer = Limits(rtol, maxiter, atol, criterion), Observer(callback)
        if self._takes_arrays:
            results = self._run_on_arrays(b, x0, limits, observer)
            is_one = len(results) == 1
        else:
            results, is_one = self.run(b, x0, limits, observer, check=check), isinstance(b, Vector)
        for number, result in enumerate(results):
            if check and not result.converged and result.reason is not Reason.STOPPED:
                which = "" if is_one else f"right-hand side {number}, counting from 0: "
                raise ConvergenceError(which + result.message, result, results)
        return results[0] if is_one else results

    def run(
        self, b: Any, x0: Any, limits: Limits, observer: Observer, is_single: bool = False, check: bool = False
    ) -> list[Result]:
        """Do the work of `solve`, on vectors. With `is_single`, x has single precision whatever A has. Collective.

        It raises no `ConvergenceError`, but makes sure that the ranks agree on `check`.
        """
        A, comm = self.A, self.A.ctx.comm
        with comm.agreement():
            limits = limits.checked().over(self._limits)
            if not (observer.estimate is None or callable(observer.estimate)):
                raise InputError(f"callback must be a function, not {type(observer.estimate).__name__}")
            if limits.criterion == "backward" and not isinstance(A, Matrix):
                raise InputError("criterion 'backward' needs the norm of a matrix, which an operator does not give")
            systems = self._systems(b, x0, is_single)
        settings = limits, bool(check), [part is None for part in observer], [x.dtype.name for _, x in systems]
        comm.same(settings, "the tolerances, maxiter, check, having a callback, and the dtype of each b")
        return [self._solve_one(rhs, x, limits, observer) for rhs, x in systems]

    def _run_on_arrays(self, b: Any, x0: Any, limits: Limits, observer: Observer) -> list[Result]:
        """Solve for each column of an array, and return each x as the same kind of array."""
        desc = self.A.row_desc
        if isinstance(_listed(b)[0], Vector):
            raise InputError("b is a psbd.Vector, but A is no psbd.Matrix: make one with psbd.Matrix.from_global")
        sides = whole_array(b, desc, "b")
        guesses = [None] if x0 is None else as_vectors(whole_array(x0, desc, "x0"), desc)
        x0 = guesses[0] if len(guesses) == 1 else guesses
        results = self.run(as_vectors(sides, desc), x0, limits, observer, arrays.lacks_double(b))
        shape = sides.shape if len(results) == 1 else desc.size
        return [replace(result, x=arrays.like(b, as_array(result.x).reshape(shape))) for result in results]

    def _systems(self, b: Any, x0: Any, is_single: bool) -> list[tuple[Array, Array]]:
        """Return each right-hand side with a new array that holds its first guess, both in the type of its solve."""
        A, sides = self.A, _listed(b)
        guesses = _listed(x0) if isinstance(x0, MultiVector | list | tuple) else [x0] * len(sides)
        if len(guesses) != len(sides):
            raise InputError(f"there are {len(sides)} right-hand sides, but x0 holds {len(guesses)} vectors")
        systems = []
        for side, guess in zip(sides, guesses, strict=True):
            A.row_desc.require_equal(checks.instance(side, Vector, "b").desc, "b", "the matrix's rows")
            dtype = np.promote_types(self._dtype, side.dtype)
            if is_single:
                dtype = np.dtype("complex64" if dtype.kind == "c" else "float32")
            if guess is None:
                x = Vector.zeros(A.col_desc, dtype).local
            else:
                A.col_desc.require_equal(checks.instance(guess, Vector, "x0").desc, "x0", "the matrix's columns")
                x = checks.converted(guess.local, dtype, "the entries of x0")
            systems.append((side.local.astype(dtype, copy=False), x))
        return systems

    def _solve_one(self, b: Array, x: Array, limits: Limits, observer: Observer) -> Result:
        A, ctx, began, spent = self.A, self.A.ctx, time.perf_counter(), self._climber.setup_seconds
        limits = limits.over(Limits(1e-5 if x.dtype.char in "fF" else 1e-8, DEFAULT_MAXITER, 0.0, "rhs"))
        norm = A.norm(math.inf) if limits.criterion == "backward" and isinstance(A, Matrix) else 0.0
        if norm == math.inf:
            raise InputError("the matrix's norm overflows double precision: scale the system down")
        rule = Rule(ctx, limits.criterion, limits.rtol, limits.atol, norm)
        progress = Progress(ctx.comm, b, x, rule, limits.maxiter, observer)
        try:
            with ctx.backend.annotation("solve"):
                attempts = self._climber.solve(progress)
        except NoFiniteStartError:
            with ctx.comm.agreement():
                _require_finite(b, A, "b")
                _require_finite(x, A, "x0")
            cause = "overflows double precision: scale the system down"
            if not isinstance(A, Matrix):
                cause = f"is not finite, since the operator gave NaN or infinity or since it {cause}"
            raise InputError(f"the norm of b, or of b - A x0, {cause}") from None
        ctx.backend.synchronize()
        last = next(attempt for attempt in reversed(attempts) if attempt.reason is not Reason.NOT_SET_UP)
        setting_up = self._climber.setup_seconds - spent
        self.setup_seconds += setting_up
        return Result(
            x=Vector(x, A.col_desc),
            converged=last.reason is Reason.CONVERGED,
            reason=Reason.STAGNATED if last.reason is Reason.TOO_SLOW else last.reason,
            iterations=progress.iterations,
            relative_residual=progress.history[-1],
            history=np.array(progress.history),
            criterion=limits.criterion,
            error=progress.standing.error,
            rtol=limits.rtol,
            atol=limits.atol,
            method=last.method,
            preconditioner=last.preconditioner,
            attempts=tuple(attempts),
            hierarchy=self._climber.hierarchy,
            setup_seconds=self.setup_seconds,
            solve_seconds=time.perf_counter() - began - setting_up,
        )


@overload
def solve(A: Linear, b: Vector, *arguments: Any, **options: Any) -> Result: ...
@overload
def solve(A: Linear, b: Several, *arguments: Any, **options: Any) -> list[Result]: ...
@overload
def solve(A: Any, b: Any, *arguments: Any, **options: Any) -> Any: ...
def solve(
    A: Linear | Any,
    b: Vector | Several | Any,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike | Any = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Vector | Several | Any = None,
    check: bool = True,
    *,
    atol: float | None = None,
    criterion: str | None = None,
    callback: Callback | None = None,
    device: str = "auto",
) -> Result | list[Result]:
    """Solve A x = b until |b - A x| <= max(rtol |b|, atol) in the 2-norm, for the residual recomputed from x.

    `rtol` defaults to 1e-8 in double precision and 1e-5 in single, `maxiter` to 10,000, and `atol` and `x0` to zero.
    `criterion` may be `initial` or `backward` in place of `rhs`. `callback(iteration, relative_residual)` is called
    after each iteration, and stops the solve if it returns True. Several right-hand sides give a list of results.
    A solve that fails raises `ConvergenceError`, or with `check=False` returns its result. Collective.

    With a matrix or an operator of SciPy or CuPy, b is an array and `result.x` is one of the same kind. The calling
    process then solves alone, on `device`.
    """
    device = device_for(A, b, device)
    solver = Solver(A, method, preconditioner, rtol, maxiter, atol=atol, criterion=criterion, device=device)
    return solver.solve(b, x0=x0, check=check, callback=callback)


def _listed(vectors: Any) -> list[Any]:
    is_list = isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], Vector)
    return list(vectors) if is_list or isinstance(vectors, MultiVector) else [vectors]


def _require_fit(A: Linear, M: Any) -> None:
    if isinstance(M, Matrix):
        M.blocks.require_square("a preconditioner")
    if isinstance(M, Inverse | Matrix | LinearOperator):
        desc = M.desc if isinstance(M, Inverse) else M.row_desc
        A.row_desc.require_equal(desc, "a column of the preconditioner", "the matrix's rows")
    elif isinstance(M, Preconditioner) and not isinstance(M, Identity) and not isinstance(A, Matrix):
        raise InputError(
            f"preconditioner '{M.name}' needs entries, which an operator does not give: set it up on a matrix B that "
            f"is close to the operator, as in psbd.{type(M).__name__}().set_up(B)"
        )


def _require_finite(local: Array, A: Linear, name: str) -> None:
    if (position := checks.first_non_finite(local)) is not None:
        raise InputError(
            f"entry {A.row_desc.owned[position]} of {name}, counting from 0, is {local[position].item()}: "
            "NaN and infinity are not allowed"
        )

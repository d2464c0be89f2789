"""Solves A x = b."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias, overload

import numpy as np

from psbd.backend import Array, Phase
from psbd.krylov import Callback, Method, NoFiniteStartError, Progress, Reason, StoppingCriterion, System
from psbd.krylov.progress import Observer
from psbd.matrices.analysis import Analysis
from psbd.matrices.matrix import Matrix
from psbd.matrices.matvec import as_array, as_vectors, whole_array
from psbd.matrices.operators import Function, Linear, LinearOperator
from psbd.precond import Identity, Inverse, Preconditioner
from psbd.solvers.attempts import FallbackRunner
from psbd.solvers.auto import Auto, FallbackPlan
from psbd.solvers.foreign import adopted_matrix, adopted_preconditioner, device_for
from psbd.solvers.options import DEFAULT_MAXITER, Limits, checked_method, checked_preconditioner
from psbd.solvers.preparation import Variant
from psbd.solvers.result import Result
from psbd.utils import arrays, checks
from psbd.utils.copying import Distributed
from psbd.utils.dtypes import single_type
from psbd.utils.errors import ConvergenceError, InputError
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector

MethodLike: TypeAlias = str | Method | Auto
PreconditionerLike: TypeAlias = str | Preconditioner | Auto | Inverse | Linear | Function | None
Several: TypeAlias = MultiVector | Sequence[Vector]


class Solver(Distributed):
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
        with A.ctx.comm.collective_errors():
            self.A = adopted_matrix(A, None, device)
            if arrays.is_scipys_or_cupys(preconditioner):
                preconditioner = adopted_preconditioner(preconditioner, A)
            if isinstance(A, Matrix):
                A.blocks.require_square("a solve")
            method, M = checked_method(method), checked_preconditioner(preconditioner)
            self._limits = Limits(rtol, maxiter, atol, criterion).checked()
            _require_fit(A, M)
            _require_entries_for(self._limits.criterion, A)
        is_own = not isinstance(M, Preconditioner | Auto)
        kind = "a function" if callable(M) else repr(type(M)) if is_own else M
        A.ctx.comm.same((method, kind, self._limits), "the solver's options")
        if is_own and not isinstance(M, Inverse):
            M = Inverse.given(LinearOperator(A.row_desc, M, A.dtype) if callable(M) else M)
        # A preconditioner's precision has no say, but a complex one makes the system complex.
        self._dtype = np.promote_types(A.dtype, np.complex64) if is_own and M.dtype.kind == "c" else A.dtype
        self._autos = [choice if isinstance(choice, Auto) else Auto() for choice in (method, M)]
        self._computes_left_nullspace = True
        with A.ctx.backend.phase(Phase.SET_UP):
            is_scaled = self._criterion(self._limits.criterion, Analysis.of(A, self._dtype)) == "scaled"
        self._runner = FallbackRunner(A, FallbackPlan(A, method, M), Variant(self._dtype, is_scaled))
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
        is_array = self.A.ctx.size == 1 and not isinstance(_listed(b)[0], Vector)
        if self._takes_arrays or is_array:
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
        self,
        b: Any,
        x0: Any,
        limits: Limits,
        observer: Observer,
        is_single: bool = False,
        check: bool = False,
        needs_plain: bool = False,
    ) -> list[Result]:
        """Do the work of `solve`, on vectors. With `is_single`, x has single precision whatever A has. Collective.

        It raises no `ConvergenceError`, but makes sure that the ranks agree on `check`. With `needs_plain`, the
        criterion `scaled` does not excuse a plain residual at its rounding floor.
        """
        A, comm = self.A, self.A.ctx.comm
        with comm.collective_errors():
            limits = limits.checked().over(self._limits)
            if not (observer.estimate is None or callable(observer.estimate)):
                raise InputError(f"callback must be a function, not {type(observer.estimate).__name__}")
            _require_entries_for(limits.criterion, A)
            systems = self._systems(b, x0, is_single)
        settings = (
            limits,
            bool(check),
            [part is None for part in observer],
            [(rhs.dtype.name, x is None) for rhs, x in systems],
        )
        comm.same(settings, "the tolerances, maxiter, check, having a callback or x0, and the dtype of each b")
        return [self._solve_one(rhs, x, limits, observer, needs_plain) for rhs, x in systems]

    def _run_on_arrays(self, b: Any, x0: Any, limits: Limits, observer: Observer) -> list[Result]:
        """Solve for each column of an array, and return each x as the same kind of array."""
        desc = self.A.row_desc
        if isinstance(_listed(b)[0], Vector):
            raise InputError("b is a psbd.Vector, but A is no psbd.Matrix: make one with psbd.Matrix.from_global")
        sides = whole_array(b, desc, "b")
        if x0 is not None and not isinstance(_listed(x0)[0], Vector):
            guesses = as_vectors(whole_array(x0, desc, "x0"), desc)
            x0 = guesses[0] if len(guesses) == 1 else guesses
        results = self.run(as_vectors(sides, desc), x0, limits, observer, arrays.lacks_double(b))
        shape = sides.shape if len(results) == 1 else desc.size
        return [replace(result, x=arrays.like(b, as_array(result.x).reshape(shape))) for result in results]

    def _systems(self, b: Any, x0: Any, is_single: bool) -> list[tuple[Array, Array]]:
        """Return each right-hand side with a copy of its first guess or None, both in the type of its solve."""
        A, sides = self.A, _listed(b)
        guesses = _listed(x0) if isinstance(x0, MultiVector | list | tuple) else [x0] * len(sides)
        if len(guesses) != len(sides):
            raise InputError(f"there are {len(sides)} right-hand sides, but x0 holds {len(guesses)} vectors")
        systems = []
        for side, guess in zip(sides, guesses, strict=True):
            A.row_desc.require_equal(checks.instance(side, Vector, "b").desc, "b", "the matrix's rows")
            dtype = np.promote_types(self._dtype, side.dtype)
            if is_single:
                dtype = single_type(dtype)
            if guess is not None:
                A.col_desc.require_equal(checks.instance(guess, Vector, "x0").desc, "x0", "the matrix's columns")
                guess = checks.converted(guess.local, dtype, "the entries of x0")
            systems.append((side.local.astype(dtype, copy=False), guess))
        return systems

    def _criterion(self, name: str | None, analysis: Analysis) -> str:
        """Return what `auto` stands for."""
        if name in (None, "auto"):
            return "rhs" if analysis.is_well_scaled else "scaled"
        return str(name)

    def _solve_singular(self, adjoint: Matrix, b: Vector, atol: float) -> Vector:
        """Solve with the adjoint, for a left null vector. That solve does not ask for one in turn."""
        solver = Solver(adjoint, self._autos[0], self._autos[1], rtol=0, atol=atol, criterion="rhs")
        solver._computes_left_nullspace = False
        return solver.solve(b, check=False).x

    def _solve_one(self, b: Array, x0: Array, limits: Limits, observer: Observer, needs_plain: bool) -> Result:
        A, ctx, began, spent = self.A, self.A.ctx, time.perf_counter(), self._runner.setup_seconds
        limits = limits.over(Limits(1e-5 if b.dtype.char in "fF" else 1e-8, DEFAULT_MAXITER, 0.0))
        analysis = Analysis.of(A, b.dtype)
        name = self._criterion(limits.criterion, analysis)
        solve_singular = self._solve_singular if self._computes_left_nullspace else None
        system = System(A, b, x0, analysis, name == "scaled", solve_singular)
        criterion = StoppingCriterion(system, name, limits.rtol, limits.atol, needs_plain)
        progress = Progress(system, criterion, limits.maxiter, observer)
        try:
            with ctx.backend.annotation("solve"):
                attempts = self._runner.solve(progress)
        except NoFiniteStartError:
            _refuse_start(A, b, x0)
        progress.end_no_worse()
        ctx.backend.synchronize()
        with ctx.comm.collective_errors():
            if progress.watchers_error:
                raise progress.watchers_error
        setting_up = self._runner.setup_seconds - spent
        self.setup_seconds += setting_up
        seconds = self.setup_seconds, time.perf_counter() - began - setting_up
        return Result.of(progress, attempts, self._runner.hierarchy, *seconds)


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

    If the rows of A differ much in size, the same must hold with each row divided by its size, and one of the two may
    instead lie at its rounding floor. That is the `criterion` `scaled`. `rhs` is the first test alone, and there are
    `initial` and `backward` too. A constant null space is detected: see also `Matrix.set_nullspace`.

    `rtol` defaults to 1e-8 in double precision and 1e-5 in single, `maxiter` to 10,000, and `atol` and `x0` to zero.
    `callback(iteration, relative_residual)` is called after each iteration, and stops the solve if it returns True.
    Several right-hand sides give a list of results. A solve that fails raises `ConvergenceError`, or with `check=False`
    returns its result, whose x is no worse than x0. Collective. On one rank, b may be an array, and then so is x.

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


def _require_entries_for(criterion: str | None, A: Linear) -> None:
    needs = {"backward": "the norm of a matrix", "scaled": "the sizes of a matrix's rows"}
    if criterion in needs and not isinstance(A, Matrix):
        raise InputError(f"criterion '{criterion}' needs {needs[criterion]}, which an operator does not give")


def _refuse_start(A: Linear, b: Array, x0: Array) -> NoReturn:
    """Say why the first residual is not finite. Collective."""
    with A.ctx.comm.collective_errors():
        _require_finite(b, A, "b")
        if x0 is not None:
            _require_finite(x0, A, "x0")
    cause = "overflows double precision: scale the system down"
    if not isinstance(A, Matrix):
        cause = f"is not finite, since the operator gave NaN or infinity or since it {cause}"
    raise InputError(f"the norm of b, or of b - A x0, {cause}") from None


def _require_finite(local: Array, A: Linear, name: str) -> None:
    if (position := checks.first_non_finite(local)) is not None:
        raise InputError(
            f"entry {A.row_desc.owned[position]} of {name}, counting from 0, is {local[position].item()}: "
            "NaN and infinity are not allowed"
        )

"""A method and a preconditioner that are set up for one operator."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, overload

import numpy as np

from psbd.backend import Array, Phase
from psbd.formats.elementwise import cast
from psbd.fusion import Buffer, Subprogram, Value, axpy, subprogram
from psbd.fusion.values import TYPE_NAMES
from psbd.krylov import Callback, Method, Reason, nested
from psbd.krylov.progress import Observer
from psbd.matrices.linear_operator import Function, LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator, ProductOperator
from psbd.precond import Preconditioner
from psbd.solvers.analyses import Analyses, criterion_for
from psbd.solvers.attempts import FallbackRunner
from psbd.solvers.auto import Auto, FallbackPlan
from psbd.solvers.foreign import adopted_matrix, adopted_preconditioner
from psbd.solvers.options import Limits, checked_method, checked_preconditioner, require_entries_for, require_fit
from psbd.solvers.preparation import Variant
from psbd.solvers.result import Result
from psbd.solvers.sides import alike, are_vectors, checked_sides
from psbd.solvers.solves import Solves
from psbd.solvers.transposes import TRANSPOSES, Transposes
from psbd.utils import arrays, checks, log
from psbd.utils.dtypes import DType
from psbd.utils.errors import ConvergenceError, InputError
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector
from psbd.vectors.whole_arrays import as_array, as_vectors, whole_array

MethodLike: TypeAlias = str | Method | Auto
PreconditionerLike: TypeAlias = str | Preconditioner | Auto | Operator | Function | None
Several: TypeAlias = MultiVector | Sequence[Vector]


class Solver(ProductOperator):
    """Sets a method and a preconditioner up once, to solve with many right-hand sides. Collective.

    If the matrix gets new values, the next solve refreshes the set-up.

    It is also an `Operator`: `solver @ b` is the solution, so a solver can precondition another, or stand in a Schur
    complement. Given `maxiter`, it then returns what it has reached; without, a failure raises `ConvergenceError`. With
    a named method and preconditioner and a `maxiter` of at most 32, it runs inside the outer solver's graph.

    Parameters
    ----------
    A, method, preconditioner, device
        As for `psbd.solve`.
    rtol, maxiter, atol, criterion, time_limit
        The defaults of this solver's solves. See `psbd.solve`.
    verbose : bool, default False
        Whether its set-up and all its solves tell what they do. See `psbd.solve`.
    remember : int, default 0
        How many of its latest solutions it keeps, at most 32. A solve then starts from x0 plus the combination of them
        that leaves the least residual. About 8 suit a time loop. Each takes the memory of two vectors.

    Attributes
    ----------
    A : Operator
    setup_seconds : float
        All that it has spent on set-ups so far.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:10", psbd.Context())
    >>> solver = psbd.Solver(A, "cg", "amg")
    >>> [solver.solve(k * b).converged for k in (1, 2)]
    [True, True]
    >>> psbd.solve(A, b, preconditioner=psbd.Solver(A, "cg", "amg", maxiter=2)).method
    'fcg'
    """

    name = "solver"

    def __init__(
        self,
        A: Operator | Any,
        method: MethodLike = "auto",
        preconditioner: PreconditionerLike | Any = "auto",
        rtol: float | None = None,
        maxiter: int | None = None,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        device: str = "auto",
        time_limit: float | None = None,
        verbose: bool = False,
        remember: int = 0,
    ) -> None:
        began = time.perf_counter()
        self._takes_arrays = not isinstance(A, Operator)
        if self._takes_arrays:
            A = adopted_matrix(A, preconditioner, device)
            preconditioner = adopted_preconditioner(preconditioner, A)
        with A.ctx.comm.collective_errors():
            self.A = adopted_matrix(A, None, device)
            if arrays.is_scipys_or_cupys(preconditioner):
                preconditioner = adopted_preconditioner(preconditioner, A)
            A.require_square("a solve")
            method, M = checked_method(method), checked_preconditioner(preconditioner)
            self._limits = Limits(rtol, maxiter, atol, criterion, time_limit).checked()
            remember = checks.whole_number(remember, "remember", most=32)
            require_fit(A, M)
            require_entries_for(self._limits.criterion, A)
        is_options = isinstance(M, Preconditioner | Auto)
        kind = repr(M) if is_options else type(M).__name__ if isinstance(M, Operator) else "a function"
        A.ctx.comm.same((repr(method), kind, self._limits, remember), "the solver's options")
        if not (is_options or isinstance(M, Operator)):
            M = LinearOperator(A.row_desc, M, A.dtype)
        # A preconditioner's precision has no say, but a complex one makes the system complex.
        is_complex = isinstance(M, Operator) and M.dtype.kind == "c"
        super().__init__(A.col_desc, A.row_desc, np.promote_types(A.dtype, np.complex64) if is_complex else A.dtype)

        autos = [choice if isinstance(choice, Auto) else Auto() for choice in (method, M)]
        self._transposes, self._analyses = Transposes(A), Analyses(A, partial(_solve_singular, autos), remember)
        self._is_verbose, plan = bool(verbose), FallbackPlan(A, method, M)
        with log.telling(self._is_verbose and A.ctx.rank == 0):
            log.tell(f"{A.shape[0]:,} rows of {self.dtype}, on {A.ctx.size} rank(s) with {A.ctx.device_name}")
            with A.ctx.backend.phase(Phase.SET_UP):
                A.ctx.backend.expect("solver", self.dtype)
                A.refresh()
                is_scaled = criterion_for(self._limits.criterion, self._analyses.of(A, self.dtype)) == "scaled"
            self._runner = FallbackRunner(A, plan, Variant(self.dtype, is_scaled))
        fits_in_graph = nested.fits_in_graph(self._runner.first.method, self._limits.maxiter)
        self._is_inlined = plan.is_fixed and fits_in_graph and self._limits.time_limit is None
        self._inlined: tuple[object, int] | None = None  # the preparation that was last recorded, and its version
        self._recording_version = 0
        self._runner.setup_seconds = time.perf_counter() - began

    @property
    def setup_seconds(self) -> float:
        """All that it has spent on set-ups so far."""
        return self._runner.setup_seconds

    @overload
    def solve(
        self,
        b: Several,
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Vector | Several | None = None,
        check: bool = True,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        callback: Callback | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        transpose: str = "N",
    ) -> list[Result]: ...
    @overload
    def solve(
        self,
        b: Vector | Array,
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Vector | Array | None = None,
        check: bool = True,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        callback: Callback | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        transpose: str = "N",
    ) -> Result: ...
    def solve(
        self,
        b: Vector | Several | Array,
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Vector | Several | Array | None = None,
        check: bool = True,
        *,
        atol: float | None = None,
        criterion: str | None = None,
        callback: Callback | None = None,
        time_limit: float | None = None,
        verbose: bool = False,
        transpose: str = "N",
    ) -> Result | list[Result]:
        """Solve for one right-hand side or several. Collective.

        The parameters, the results and the errors are those of `psbd.solve`. Limits that are not given are the
        solver's. With `transpose` "T" it solves Aᵀ x = b, and with "C" Aᴴ x = b, on the same set-up.
        """
        limits, observer = Limits(rtol, maxiter, atol, criterion, time_limit), Observer(callback)
        is_array = self.ctx.size == 1 and not are_vectors(b)
        with log.telling(bool(verbose) and self.ctx.rank == 0):
            if self._takes_arrays or is_array:
                results = self._run_on_arrays(b, x0, limits, observer, transpose)
                is_one = len(results) == 1
            else:
                results = self.run(b, x0, limits, observer, check=check, transpose=transpose)
                is_one = isinstance(b, Vector)
        for number, result in enumerate(results):
            if check and not result.converged and result.reason is not Reason.STOPPED:
                which = "" if is_one else f"right-hand side {number}, counting from 0: "
                raise ConvergenceError(which + result.message, result, results)
        return results[0] if is_one else results

    # As an operator

    @property
    def version(self) -> int:
        return self.A.version

    @property
    def recording_version(self) -> int:
        return self._recording_version

    @property
    def is_definite(self) -> bool:
        return self._runner.first.method.needs_definite and self.A.traits.may_be_definite

    @property
    def is_variable(self) -> bool:
        return True

    def refresh(self) -> None:
        if not self._is_inlined:
            return  # each solve refreshes itself
        preparation = self._runner.preparation()
        if self._inlined != (preparation, preparation.recording_version):
            self._inlined = preparation, preparation.recording_version
            self._recording_version += 1

    def adjoint(self) -> Operator:
        forward, backward = self._multiply, partial(self._multiply, transpose="C")
        return LinearOperator(self.row_desc, backward, self.dtype, forward, definite=self.is_definite)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        if not self._is_inlined:
            function = partial(self._solution_for, out.dtype)
            out[:] = axpy(alpha, x.program.call_on_host(function, x, self.result_size, out.dtype), plus)
            return
        dtype = np.promote_types(self.dtype, x.dtype)
        solution = subprogram.call(x, id(self), lambda: self._subprogram(dtype, x.program.columns))
        out[:] = axpy(alpha, solution, plus)

    def _subprogram(self, dtype: DType, columns: int) -> Subprogram:
        preparation, limits = self._runner.held, self._limits.with_defaults(dtype)
        method, M = preparation.method, preparation.M
        return nested.nested_solve(self.A, method, M, dtype, limits.maxiter, limits.rtol, limits.atol, columns)

    def _multiply(self, x: Vector, transpose: str = "N") -> Vector:
        (result,) = self.run(x, None, Limits(), Observer(), transpose=transpose)
        if not result.converged and self._limits.maxiter is None:
            raise ConvergenceError(f"a solver that serves as an operator has {result.message}", result, [result])
        return result.x

    def _solution_for(self, dtype: DType, local: Array) -> Array:
        """An outer method that has diverged gets its NaN back, and reports that itself."""
        b = Vector(local, self.col_desc)
        return cast(self._multiply(b).local if math.isfinite(b.norm()) else local, dtype)

    # The work of a solve

    def run(
        self,
        b: Any,
        x0: Any,
        limits: Limits,
        observer: Observer,
        is_single: bool = False,
        check: bool = False,
        needs_plain: bool = False,
        transpose: str = "N",
    ) -> list[Result]:
        """Do the work of `solve`, on vectors. With `is_single`, x has single precision whatever A has. Collective.

        It raises no `ConvergenceError`, but makes sure that the ranks agree on `check`. With `needs_plain`, the
        criterion `scaled` does not excuse a plain residual at its rounding floor.
        """
        A, comm, began = self.A, self.A.ctx.comm, time.perf_counter()
        with comm.collective_errors():
            limits = limits.checked().over(self._limits)
            if not (observer.estimate is None or callable(observer.estimate)):
                raise InputError(f"callback must be a function, not {type(observer.estimate).__name__}")
            require_entries_for(limits.criterion, A)
            checks.known_name(transpose, TRANSPOSES, "transpose")
            sides = checked_sides(b, x0, A.row_desc, self.dtype, is_single)
        if comm.size > 1:
            given = [part is None for part in observer], [(TYPE_NAMES[side.b.dtype], side.x0 is None) for side in sides]
            what = "the tolerances, the limits, check, transpose, having a callback or x0, and each b's dtype"
            comm.same((limits, bool(check), transpose, *given), what)
        deadline = math.inf if limits.time_limit is None else began + limits.time_limit
        with log.telling(self._is_verbose and comm.rank == 0):
            A.refresh()
            route, analyses = self._transposes.route(transpose), self._analyses
            stack = b.local.T if isinstance(b, MultiVector) and b.local.flags.f_contiguous else None
            results: list[Result] = []
            while (done := len(results)) < len(sides):
                began, dtype = time.perf_counter(), sides[done].b.dtype
                route.operator.refresh()
                analysis = analyses.of(route.operator, dtype)
                own = limits.with_defaults(dtype)._replace(criterion=criterion_for(limits.criterion, analysis))
                solves = Solves(
                    self._runner, route, analysis, analyses.solve_singular, own, observer, needs_plain, began, deadline
                )
                group = [] if analyses.remember else alike(sides, done)
                solved = solves.together(group, None if stack is None else stack[done:]) if len(group) > 1 else []
                results += solved or [solves.alone(sides[done], analyses.guesses(route.operator, dtype, analysis))]
            return results

    def _run_on_arrays(self, b: Any, x0: Any, limits: Limits, observer: Observer, transpose: str) -> list[Result]:
        """Solve for each column of an array, and return each x as the same kind of array."""
        desc = self.A.row_desc
        if are_vectors(b):
            raise InputError("b is a psbd.Vector, but A is no psbd.Matrix: make one with psbd.Matrix.from_global")
        sides = whole_array(b, desc, "b")
        if x0 is not None and not are_vectors(x0):
            guesses = as_vectors(whole_array(x0, desc, "x0"), desc)
            x0 = guesses[0] if len(guesses) == 1 else guesses
        is_by_rows = sides.size > len(sides) and not sides.flags.f_contiguous
        vectors = MultiVector.from_global(sides, desc) if is_by_rows else as_vectors(sides, desc)
        results = self.run(vectors, x0, limits, observer, arrays.lacks_double(b), transpose=transpose)
        shape = sides.shape if len(results) == 1 else desc.size
        return [replace(result, x=arrays.like(b, as_array(result.x).reshape(shape))) for result in results]


def _solve_singular(autos: Sequence[Auto], adjoint: Matrix, b: Vector, atol: float) -> Vector:
    """Solve with the adjoint, for a left null vector. That solve does not ask for one in turn."""
    solver = Solver(adjoint, autos[0], autos[1], rtol=0, atol=atol, criterion="rhs")
    solver._analyses.solve_singular = None
    return solver.solve(b, check=False).x

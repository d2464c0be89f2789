"""A method and a preconditioner that are set up for one operator."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias, overload

import numpy as np

from psbd.backend import Array, Phase
from psbd.formats.elementwise import cast
from psbd.fusion import Buffer, Subprogram, Value, axpy, subprogram
from psbd.fusion.values import TYPE_NAMES
from psbd.krylov import (
    Callback,
    Method,
    Reason,
    nested,
)
from psbd.krylov.progress import Observer
from psbd.matrices.analysis import Analysis
from psbd.matrices.linear_operator import Function, LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator, ProductOperator
from psbd.precond import Preconditioner
from psbd.solvers.attempts import FallbackRunner
from psbd.solvers.auto import Auto, FallbackPlan
from psbd.solvers.foreign import adopted_matrix, adopted_preconditioner
from psbd.solvers.guesses import Guesses
from psbd.solvers.options import Limits, checked_method, checked_preconditioner, require_entries_for, require_fit
from psbd.solvers.preparation import MOST_COLUMNS, Variant
from psbd.solvers.result import Result
from psbd.solvers.solves import Solves
from psbd.solvers.transposes import TRANSPOSES, Swapped, Transposes
from psbd.utils import arrays, checks, log
from psbd.utils.dtypes import DType, single_type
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
            self._remember = checks.whole_number(remember, "remember", most=32)
            require_fit(A, M)
            require_entries_for(self._limits.criterion, A)
        is_options = isinstance(M, Preconditioner | Auto)
        kind = repr(M) if is_options else type(M).__name__ if isinstance(M, Operator) else "a function"
        A.ctx.comm.same((repr(method), kind, self._limits, self._remember), "the solver's options")
        if not (is_options or isinstance(M, Operator)):
            M = LinearOperator(A.row_desc, M, A.dtype)
        # A preconditioner's precision has no say, but a complex one makes the system complex.
        is_complex = isinstance(M, Operator) and M.dtype.kind == "c"
        super().__init__(A.col_desc, A.row_desc, np.promote_types(A.dtype, np.complex64) if is_complex else A.dtype)

        self._autos = [choice if isinstance(choice, Auto) else Auto() for choice in (method, M)]
        self._transposes = Transposes(A)
        self._analyses: dict[tuple[DType, bool], tuple[Operator, Analysis]] = {}  # by type, and whether A is meant
        self._guesses: dict[tuple[DType, bool], Guesses] = {}  # likewise
        self._computes_left_nullspace = True
        self._is_verbose, plan = bool(verbose), FallbackPlan(A, method, M)
        with log.telling(self._is_verbose and A.ctx.rank == 0):
            log.tell(f"{A.shape[0]:,} rows of {self.dtype}, on {A.ctx.size} rank(s) with {A.ctx.device_name}")
            with A.ctx.backend.phase(Phase.SET_UP):
                A.ctx.backend.expect("solver", self.dtype)
                A.refresh()
                is_scaled = self._criterion(self._limits.criterion, self._analysis(A, self.dtype)) == "scaled"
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
        is_array = self.ctx.size == 1 and not _are_vectors(b)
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
            systems = self._systems(b, x0, is_single)
        settings = (
            limits,
            bool(check),
            transpose,
            [part is None for part in observer],
            [(TYPE_NAMES[rhs.dtype], x is None) for rhs, x in systems],
        )
        comm.same(settings, "the tolerances, the limits, check, transpose, having a callback or x0, and each b's dtype")
        deadline = math.inf if limits.time_limit is None else began + limits.time_limit
        with log.telling(self._is_verbose and comm.rank == 0):
            A.refresh()
            route, singular = (
                self._transposes.route(transpose),
                self._solve_singular if self._computes_left_nullspace else None,
            )
            stack = b.local.T if isinstance(b, MultiVector) and b.local.flags.f_contiguous else None
            results: list[Result] = []
            while (done := len(results)) < len(systems):
                began, (rhs, start) = time.perf_counter(), systems[done]
                route.operator.refresh()
                analysis = self._analysis(route.operator, rhs.dtype)
                own = limits.with_defaults(rhs.dtype)._replace(criterion=self._criterion(limits.criterion, analysis))
                solves = Solves(self._runner, route, analysis, singular, own, observer, needs_plain, began, deadline)
                alike = [] if self._remember else _alike(systems, done)
                group = solves.together(alike, None if stack is None else stack[done:]) if len(alike) > 1 else []
                results += group or [solves.alone(rhs, start, self._guesses_for(route.operator, rhs.dtype, analysis))]
            return results

    def _run_on_arrays(self, b: Any, x0: Any, limits: Limits, observer: Observer, transpose: str) -> list[Result]:
        """Solve for each column of an array, and return each x as the same kind of array."""
        desc = self.A.row_desc
        if _are_vectors(b):
            raise InputError("b is a psbd.Vector, but A is no psbd.Matrix: make one with psbd.Matrix.from_global")
        sides = whole_array(b, desc, "b")
        if x0 is not None and not _are_vectors(x0):
            guesses = as_vectors(whole_array(x0, desc, "x0"), desc)
            x0 = guesses[0] if len(guesses) == 1 else guesses
        is_by_rows = sides.size > len(sides) and not sides.flags.f_contiguous
        vectors = MultiVector.from_global(sides, desc) if is_by_rows else as_vectors(sides, desc)
        results = self.run(vectors, x0, limits, observer, arrays.lacks_double(b), transpose=transpose)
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
            dtype = np.promote_types(self.dtype, side.dtype)
            if is_single:
                dtype = single_type(dtype)
            if guess is not None:
                A.col_desc.require_equal(checks.instance(guess, Vector, "x0").desc, "x0", "the matrix's columns")
                guess = checks.converted(guess.local, dtype, "the entries of x0")
            systems.append((side.local.astype(dtype, copy=False), guess))
        return systems

    def _analysis(self, A: Operator, dtype: DType) -> Analysis:
        """Return that of the solver's operator, or of its adjoint."""
        key = dtype, A is self.A
        if A is not self.A:
            self._declare_nullspace_for(A, dtype)
        analysed, analysis = self._analyses.pop(key, (None, None))
        if analysis is None or analysed is not A or not analysis.is_current:
            analysed = analysis = None
            analysis = Analysis(A, dtype)
            if not analysis.is_well_scaled:
                log.tell("the rows differ much in size")
            if analysis.nullspace.right:
                log.tell("the matrix is singular, and its null space is known")
        self._analyses[key] = A, analysis
        return analysis

    def _declare_nullspace_for(self, adjoint: Operator, dtype: DType) -> None:
        if not (isinstance(self.A, Matrix) and isinstance(adjoint, Matrix)):
            return
        declared, passed_on = self.A.declared_nullspace, adjoint.declared_nullspace
        if declared is None:
            adjoint.declared_nullspace = None
        elif not (isinstance(passed_on, Swapped) and passed_on.original is declared):
            analysis = self._analysis(self.A, dtype)
            analysis.find_left_nullspace(self._solve_singular)
            adjoint.declared_nullspace = Swapped(declared, analysis.nullspace)

    def _guesses_for(self, A: Operator, dtype: DType, analysis: Analysis) -> Guesses | None:
        if not self._remember:
            return None
        if (key := (dtype, A is self.A)) not in self._guesses:
            self._guesses[key] = Guesses(A, dtype, self._remember)
        self._guesses[key].follow(A, analysis)
        return self._guesses[key]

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


def _alike(systems: list[tuple[Array, Array]], first: int) -> list[tuple[Array, Array]]:
    """Return the systems from `first` on that have its type, up to as many as a group can take."""
    dtype = systems[first][0].dtype
    return list(takewhile(lambda system: system[0].dtype == dtype, systems[first : first + MOST_COLUMNS]))


def _are_vectors(given: Any) -> bool:
    return isinstance(given, MultiVector) or isinstance(_listed(given)[0], Vector)


def _listed(vectors: Any) -> list[Any]:
    is_list = isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], Vector)
    return list(vectors) if is_list or isinstance(vectors, MultiVector) else [vectors]

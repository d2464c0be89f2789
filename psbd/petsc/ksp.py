"""psbd's whole solve as a PETSc KSP."""

import math
from contextlib import nullcontext
from typing import Any

from petsc4py import PETSc

from psbd.krylov import Method, Reason
from psbd.petsc.declarations import sets_of_fieldsplit
from psbd.petsc.ksp_setup import KspSetup
from psbd.petsc.mirror import NotFiniteError
from psbd.petsc.python_context import PythonContext
from psbd.petsc.settings import PETSCS_OWN, Settings
from psbd.petsc.vectors import borrowed, destroyed_after, store
from psbd.precond import Preconditioner
from psbd.solvers.auto import Auto
from psbd.solvers.result import Result
from psbd.solvers.solver import Solver

_PETSCS = PETSc.KSP.ConvergedReason
_FAILURES = {
    Reason.ITERATION_LIMIT: _PETSCS.DIVERGED_MAX_IT,
    Reason.TIME_LIMIT: _PETSCS.DIVERGED_MAX_IT,
    Reason.STAGNATED: _PETSCS.DIVERGED_BREAKDOWN,
    Reason.BREAKDOWN: _PETSCS.DIVERGED_BREAKDOWN,
    Reason.INDEFINITE: _PETSCS.DIVERGED_INDEFINITE_MAT,
    Reason.DIVERGED: _PETSCS.DIVERGED_DTOL,
    Reason.INCONSISTENT: _PETSCS.DIVERGED_NULL,
}


class KSP(PythonContext):
    """psbd's solver as a PETSc `KSP`: `-ksp_type python -ksp_python_type psbd.petsc.KSP`. Collective.

    The whole iteration runs on psbd's device, so only b and x travel. It takes the KSP's operators, tolerances and
    initial guess, and gives back its reason, iterations and residuals. The KSP's own PC is switched off, unless the
    preconditioner is `"petsc"`. Options such as `-psbd_method` go before the arguments.

    Parameters
    ----------
    method : str, Method or Auto, default "auto"
        An object, or a name with options as in `"gmres:restart=50"`.
    preconditioner : str, Preconditioner or Auto, default "auto"
        Likewise. It is made from the KSP's second operator. `"petsc"` applies the KSP's own PC.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    solver : Solver or None
        Once it is set up.
    result : Result or None
        Of the latest solve.

    Examples
    --------
    >>> import psbd.petsc
    >>> from petsc4py import PETSc
    >>> A = PETSc.Mat().createConstantDiagonal((9, 9), 2.0)
    >>> ksp = PETSc.KSP().createPython(psbd.petsc.KSP())
    >>> ksp.setOperators(A)
    >>> x, b = A.createVecs()
    >>> b.set(1)
    >>> ksp.solve(b, x)
    >>> ksp.getPythonContext().result.method, round(abs(x.sum()), 4)
    ('cg', 4.5)
    """

    def __init__(
        self,
        method: str | Method | Auto = "auto",
        preconditioner: str | Preconditioner | Auto | None = "auto",
        device: str = "auto",
    ) -> None:
        super().__init__(Settings.of(method, preconditioner, device))
        self._sets: list[Any] = []  # of the fields, from a PC of type fieldsplit

    def _release(self) -> None:
        super()._release()
        self._setup: KspSetup | None = None
        self.result: Result | None = None

    @property
    def solver(self) -> Solver | None:
        return self._setup.solver if self._setup else None

    def create(self, ksp: Any) -> None:
        """Name the norm that it judges. Inside PETSc's multigrid a KSP has none, which a Python one may not."""
        ksp.setNormType(ksp.NormType.UNPRECONDITIONED)

    def reset(self, owner: Any) -> None:
        """Also let go of the fields' index sets, as PETSc's fieldsplit does."""
        super().reset(owner)
        self._keep_sets([])

    def setUp(self, ksp: Any) -> None:
        """Set the solver up for the present operators."""
        self._present_solver(ksp)

    def solve(self, ksp: Any, b: Any, x: Any) -> None:
        """Solve, after a refresh if the operators have changed."""
        self._solve(ksp, b, x, "N")

    def solveTranspose(self, ksp: Any, b: Any, x: Any) -> None:
        """The same with the transpose, on the same set-up."""
        self._solve(ksp, b, x, "T")

    def _present_solver(self, ksp: Any) -> Solver | None:
        """Return None if a matrix is not finite. PETSc does not tell a KSP of new values, so each solve asks."""
        ctx, pc = self._context(ksp), ksp.getPC()
        if self._settings.preconditioner != PETSCS_OWN and pc.getType() != "none":
            self._keep_sets(sets_of_fieldsplit(pc) if pc.getType() == "fieldsplit" else [])
            pc.setType("none")  # or PETSc would set it up in vain, and might fail to
        self._setup = self._setup or KspSetup(ctx, self._settings)
        try:
            with self._telling(ctx):
                return self._setup.follow(ksp, self._sets)
        except NotFiniteError:
            return None

    def _keep_sets(self, sets: list[Any]) -> None:
        with destroyed_after(*self._sets):
            self._sets = sets

    def _solve(self, ksp: Any, b: Any, x: Any, transpose: str) -> None:
        solver, norm, has_guess = self._present_solver(ksp), b.norm(), ksp.getInitialGuessNonzero()
        self.result = None
        if solver is None or not math.isfinite(norm) or (has_guess and not math.isfinite(x.norm())):
            ksp.setResidualNorm(math.inf)
            ksp.setConvergedReason(_PETSCS.DIVERGED_NANORINF)
            return
        rtol, atol, _, maxiter = ksp.getTolerances()
        test = _ProgramsTest(ksp, norm) if ksp.getConvergenceTest() else None
        if test:
            rtol = atol = 0.0
            if test.stops(0, _residual_norm(ksp, b, x, transpose) if has_guess else norm):
                return

        with borrowed(b, solver.row_desc) as rhs, borrowed(x, solver.row_desc) if has_guess else nullcontext() as x0:
            self.result = solver.solve(
                rhs,
                rtol,
                maxiter,
                x0,
                check=False,
                atol=atol,
                callback=test,
                time_limit=self._settings.time_limit,
                transpose=transpose,
            )
        store(self.result.x, x)
        mat = ksp.getOperators()[0]
        nullspace = mat.getNullSpace() if transpose == "N" else mat.getTransposeNullSpace()
        if nullspace and (nullspace.getFunction() or not self.result.is_projected):
            nullspace.remove(x)
        _report(ksp, self.result, norm)

    def _description(self) -> list[str]:
        settings, result = self._settings, self.result
        lines = [f"method: {settings.method}, preconditioner: {settings.preconditioner}"]
        if self._setup:
            lines += self._setup.source.description()
        if result:
            lines += [f"criterion: {result.criterion}", *map(str, result.attempts), result.message]
            lines.append(str(result.hierarchy or ""))
        return lines


class _ProgramsTest:
    """A convergence test that the program has given the KSP, as a solve's callback."""

    def __init__(self, ksp: Any, norm_of_b: float) -> None:
        self._ksp, self._norm_of_b = ksp, norm_of_b

    def __call__(self, iteration: int, relative_residual: float) -> bool:
        return self.stops(iteration, relative_residual * self._norm_of_b)

    def stops(self, iteration: int, residual: float) -> bool:
        ksp = self._ksp
        ksp.setIterationNumber(iteration)
        ksp.setResidualNorm(residual)
        ksp.setConvergedReason(ksp.callConvergenceTest(iteration, residual))
        return bool(ksp.getConvergedReason() != _PETSCS.ITERATING)


def _residual_norm(ksp: Any, b: Any, x: Any, transpose: str) -> float:
    mat = ksp.getOperators()[0]
    with destroyed_after(b.duplicate()) as (residual,):
        (mat.mult if transpose == "N" else mat.multTranspose)(x, residual)
        residual.axpy(-1, b)
        return residual.norm()


def _report(ksp: Any, result: Result, norm: float) -> None:
    """Give PETSc the outcome. Monitors get the residuals only now, so that a GPU need not wait for them."""
    if result.is_projected and result.inconsistency:
        norm *= math.sqrt(max(0.0, 1 - result.inconsistency**2))
    for iteration, relative_residual in enumerate(result.history.tolist()):
        residual = norm * relative_residual if math.isfinite(relative_residual) else math.inf
        ksp.setIterationNumber(iteration)
        ksp.setResidualNorm(residual)
        ksp.logConvergenceHistory(residual)
        ksp.monitor(iteration, residual)
    if ksp.getConvergedReason() != _PETSCS.ITERATING:  # the program's own test has given it
        return
    if not result.converged:
        ksp.setConvergedReason(_FAILURES[result.reason])
    elif norm * result.relative_residual <= result.atol:
        ksp.setConvergedReason(_PETSCS.CONVERGED_ATOL)
    else:
        ksp.setConvergedReason(_PETSCS.CONVERGED_RTOL)

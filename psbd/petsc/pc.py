"""psbd's preconditioners under PETSc's Krylov methods."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from petsc4py import PETSc

from psbd.matrices.operators import Operator
from psbd.petsc.mirror import NotFiniteError
from psbd.petsc.pmat import Pmat
from psbd.petsc.python_context import PythonContext
from psbd.petsc.settings import PETSCS_OWN, Settings
from psbd.petsc.vectors import borrowed, store, with_gpu_of
from psbd.precond import Inverse, Preconditioner
from psbd.precond.fieldsplit.block_solver import energy
from psbd.solvers.auto import Auto
from psbd.utils.errors import InputError

# What PETSc's methods ask of a preconditioner.
_NEED_POSITIVE = {"minres", "symmlq"}
_NEED_DEFINITE = {"cg", "cr", "groppcg", "pipecg", "pipecr", *_NEED_POSITIVE}
_BEAR_ROUNDING = {"cg", "fcg", "fgmres", "gcr", "richardson"}  # it need be linear only to single precision


class PC(PythonContext):
    """One of psbd's preconditioners as a PETSc `PC`: `-pc_type python -pc_python_type psbd.petsc.PC`. Collective.

    It is made from the preconditioning matrix, with its block size, near null space and fields, and is refreshed
    whenever PETSc would set its own up again. Options such as `-psbd_preconditioner` go before the arguments.

    Parameters
    ----------
    preconditioner : str or Preconditioner, default "auto"
        An object, or a name with options as in `"amg:degree=1"`. `auto` is `fieldsplit` for a nest or a saddle point,
        `amg` for other matrices without zeros on the diagonal, and else `ilut`.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    inverse : Inverse or None
        The preconditioner, once it is set up.

    Examples
    --------
    >>> import psbd.petsc
    >>> from petsc4py import PETSc
    >>> A = PETSc.Mat().createConstantDiagonal((9, 9), 2.0)
    >>> ksp = PETSc.KSP().create()
    >>> ksp.setOperators(A)
    >>> ksp.getPC().setType("python")
    >>> ksp.getPC().setPythonContext(psbd.petsc.PC("jacobi"))
    >>> x, b = A.createVecs()
    >>> b.set(1)
    >>> ksp.solve(b, x)
    >>> ksp.getIterationNumber(), round(abs(x.sum()), 4)
    (1, 4.5)
    """

    def __init__(self, preconditioner: str | Preconditioner | Auto = "auto", device: str = "auto") -> None:
        super().__init__(Settings.of("auto", preconditioner, device))
        self._outer: str | None = None  # the type of the KSP that applies it

    def _release(self) -> None:
        super()._release()
        self.inverse: Inverse | None = None
        self._pmat: Pmat | None = None
        self._built: Hashable = None
        self._has_failed = self._is_linear = self._is_turned = False

    def setFromOptions(self, owner: Any) -> None:
        super().setFromOptions(owner)
        self._outer = PETSc.Options(owner.getOptionsPrefix()).getString("ksp_type", "") or self._outer

    def setUp(self, pc: Any) -> None:
        """Set the preconditioner up for the present matrix, or refresh it."""
        ctx = self._context(pc)
        if self._settings.preconditioner == PETSCS_OWN:
            raise InputError(f"the preconditioner '{PETSCS_OWN}' is for psbd.petsc.KSP, not for psbd.petsc.PC")
        self._pmat = self._pmat or Pmat(ctx, self._settings)
        try:
            self._pmat.follow(pc.getOperators()[1], pc)
        except NotFiniteError:
            self._has_failed = True
            return
        self._has_failed = False
        self._build(self._pmat)

    def preSolve(self, pc: Any, ksp: Any, b: Any, x: Any) -> None:
        """Learn which method applies it. Only here does PETSc tell."""
        if ksp.getType() != self._outer:
            self._outer = ksp.getType()
            if self._pmat and self.inverse and not self._has_failed:
                self._build(self._pmat)

    def apply(self, pc: Any, x: Any, y: Any) -> None:
        """Put the preconditioner's product with x into y."""
        self._apply(pc, x, y, is_adjoint=False)

    def applyTranspose(self, pc: Any, x: Any, y: Any) -> None:
        """The same with its transpose."""
        x.copy(y)
        y.conjugate()
        self._apply(pc, y, y, is_adjoint=True)
        y.conjugate()

    def _apply(self, pc: Any, x: Any, y: Any, is_adjoint: bool) -> None:
        """For a matrix that is not finite y is infinite too, which PETSc's methods report as a reason."""
        if self.inverse is None and not self._has_failed:  # new options have come since PETSc's set-up
            self.setUp(pc)
        if self._has_failed:
            with y.getBuffer() as array:
                array[:] = np.inf
            return
        assert self.inverse
        with borrowed(x, self.inverse.col_desc) as operand:
            product = (self.inverse.H if is_adjoint else self.inverse) @ operand
        store(product, y)
        if self._is_turned:
            y.scale(-1)

    def _build(self, pmat: Pmat) -> None:
        """A set-up that is linear also serves the methods that do not ask for that."""
        P, choice, must_be_linear = pmat.matrix, pmat.choice(), self._outer not in _BEAR_ROUNDING
        definite = choice.can_be_definite and (self._outer in _NEED_DEFINITE or P.is_definite)
        wanted = pmat.generation, choice, definite
        with self._telling(P.ctx):
            if self.inverse and self._built == wanted and (self._is_linear or not must_be_linear):
                self.inverse.refresh()
            else:
                self.inverse = None
                self.inverse = pmat.completed(choice, must_be_linear).set_up(P, definite)
                self._built, self._is_linear = wanted, must_be_linear

        # Our definite forms may have either sign for a negative matrix, such as a Schur complement. PETSc counts on the
        # matrix's own sign, but its MINRES on a positive one.
        self._is_turned = False
        if P.is_definite and _is_negative(P):
            self._is_turned = _is_negative(self.inverse) == (self._outer in _NEED_POSITIVE)

    def _description(self) -> list[str]:
        if not (self.inverse and self._pmat):
            return [f"preconditioner: {self._settings.preconditioner}"]
        M = self.inverse
        return [f"preconditioner: {M.options}", *self._pmat.description(), str(M.hierarchy or "")]


def _is_negative(A: Operator) -> bool:
    """For a definite operator. Collective."""
    return with_gpu_of(A.ctx, lambda: energy(A) < 0)

"""The `Solver` for a KSP's two operators."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from petsc4py import PETSc

from psbd.context import Context
from psbd.krylov import Method
from psbd.matrices.linear_operator import LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.petsc.declarations import declare_nullspace, identity_of
from psbd.petsc.mirror import Mirror, has_entries, require_square
from psbd.petsc.pmat import Pmat
from psbd.petsc.settings import PETSCS_OWN, Settings
from psbd.petsc.vectors import on_vectors
from psbd.precond import Identity, Preconditioner
from psbd.solvers.auto import Auto
from psbd.solvers.solver import PreconditionerLike, Solver
from psbd.vectors.descriptor import Descriptor

Product = Callable[[Any, Any], object]  # puts the product with one Vec into another


class KspSetup:
    """Keeps a solver for as long as it can follow the operators' values. Methods are collective."""

    def __init__(self, ctx: Context, settings: Settings) -> None:
        self._ctx, self._settings = ctx, settings
        self.source = Pmat(ctx, settings)
        self.solver: Solver | None = None
        self._mirror = Mirror(ctx, settings.format, settings.reuse_analysis)  # of the first operator, if it differs
        self._shell: tuple[int, Operator] | None = None  # in its place, with the id of a Mat that has no entries
        self._nullspaces: Hashable = None
        self._built: Hashable = None

    def follow(self, ksp: Any, sets: Sequence[Any]) -> Solver:
        """Return the solver for the present operators. `sets` are index sets for the fields."""
        (amat, pmat), pc, source = ksp.getOperators(), ksp.getPC(), self.source
        method, choice = self._settings.method, self._settings.preconditioner
        is_auto = isinstance(choice, Auto)
        needs_pmat = has_entries(pmat) if is_auto else choice not in (PETSCS_OWN, Identity())
        if needs_pmat:
            source.follow(pmat, pc, sets)
        is_one_matrix = needs_pmat and amat == pmat
        A = source.matrix if is_one_matrix else self._operator(amat)
        self._follow_nullspaces(amat, A)

        # The solver's own `auto` can try one choice after another, but knows of no fields and no second matrix.
        if needs_pmat and not (is_one_matrix and source.fields is None):
            choice = source.choice()
        if self.solver and self._built == (A, source.generation, choice):
            return self.solver
        self.solver = None
        M: PreconditionerLike = choice
        if choice == PETSCS_OWN:
            M = _wrapped(A.row_desc, amat, pc.apply, pc.applyTranspose)
        elif needs_pmat and isinstance(choice, Preconditioner):
            M = source.completed(choice)
            if not is_one_matrix:
                M = M.set_up(source.matrix, method.needs_definite if isinstance(method, Method) else None)
        self.solver = Solver(A, method, M, criterion=self._settings.criterion, verbose=self._settings.verbose)
        self._built = A, source.generation, choice
        return self.solver

    def _operator(self, mat: Any) -> Operator:
        """Return a copy of the first operator. If it has no entries, PETSc does its products."""
        require_square(mat, self._ctx)
        if has_entries(mat):
            self._mirror.follow(mat)
            return self._mirror.matrix
        if self._shell is None or self._shell[0] != mat.id:
            desc = Descriptor.from_counts(mat.getLocalSize()[0], self._ctx)
            self._shell = mat.id, _wrapped(desc, mat, mat.mult, mat.multTranspose)
        return self._shell[1]

    def _follow_nullspaces(self, mat: Any, A: Operator) -> None:
        nullspaces = A, identity_of(mat.getNullSpace(), mat.getTransposeNullSpace())
        if isinstance(A, Matrix) and nullspaces != self._nullspaces:
            declare_nullspace(mat, A)
            self._nullspaces = nullspaces


def _wrapped(desc: Descriptor, mat: Any, multiply: Product, multiply_transposed: Product) -> LinearOperator:
    """Return PETSc's products as an operator, on vectors like those of `mat`."""

    def multiply_adjoint(x: Any, y: Any) -> None:
        x.conjugate()
        multiply_transposed(x, y)
        y.conjugate()

    return LinearOperator(desc, on_vectors(multiply, mat), PETSc.ScalarType, on_vectors(multiply_adjoint, mat))

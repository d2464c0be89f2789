"""How a solve with a transpose is led back to a solver's set-up. All is collective."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Phase
from psbd.formats.elementwise import conjugated, copied
from psbd.fusion import Buffer, Value, Variable, select
from psbd.matrices.algebra.adjoints import KeptAdjoints
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.algebra.nullspace import NullSpace
from psbd.matrices.blocks import Blocks
from psbd.matrices.declarations import Declaration
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random

TRANSPOSES = ("N", "T", "C")
_ROUNDING = 2  # epsilons of a row's size, as in the rounding floor of a residual


class Route(NamedTuple):
    """The operator to solve with, A or its adjoint, and whether b and x are conjugated for that."""

    operator: Operator
    conjugates: bool = False

    def turned(self, vector: Array) -> Array:
        """Take a vector to the system that is solved, or back. It may be None. Not collective."""
        return conjugated(copied(vector)) if self.conjugates and vector is not None else vector


class Transposes:
    """Finds the routes for an operator's present values.

    A matrix that is Hermitian or symmetric within its rounding stands for its own adjoint. The adjoint of any other is
    kept, and takes the new values in place. So is that of a matrix which has to be compared again and again.
    """

    def __init__(self, A: Operator) -> None:
        self._A, self._route = A, Route(A)  # the latter of the conjugate transpose
        self._version: int | None = None  # of the values that the route is for
        self._kept: tuple[Matrix, KeptAdjoints] | None = None

    def route(self, transpose: str) -> Route:
        A = self._A
        if transpose == "N":
            return Route(A)
        if self._version != A.version:
            with A.ctx.backend.phase(Phase.SET_UP):
                self._route = self._of_matrix(A) if isinstance(A, Matrix) else _of_operator(A)
            self._version = A.version
        operator, conjugates = self._route
        return Route(operator, conjugates != (transpose == "T" and A.dtype.kind == "c"))

    def _of_matrix(self, A: Matrix) -> Route:
        if self._kept is None:
            kept = KeptAdjoints()
            adjoint = Matrix(kept.of_matrix(A.blocks))
            route = _compared(A, adjoint)
            if route.operator is adjoint or self._version is not None:
                self._kept = adjoint, kept
            return route
        adjoint, kept = self._kept
        kept.refresh()
        adjoint.declared_nullspace = None  # the left one may have changed, so the solver declares them anew
        return self._route if self._route.operator is adjoint else _compared(A, adjoint)


class Swapped(Declaration):
    """Declares for the adjoint of a matrix the null spaces of that matrix, which change sides."""

    def __init__(self, original: Declaration, nullspace: NullSpace) -> None:
        super().__init__(original.left, original.right)
        self.original, self._nullspace = original, NullSpace(nullspace.left, nullspace.right)

    def checked(self, A: Blocks) -> NullSpace:
        return self._nullspace


def _of_operator(A: Operator) -> Route:
    try:
        return Route(A.H)
    except InputError:
        if A.is_hermitian:
            return Route(A)
        raise


def _compared(A: Matrix, adjoint: Matrix) -> Route:
    """Compare products with a real random vector row by row, which shows an asymmetry in a single entry."""
    z = hashed_random(A.row_desc, 7)
    with A.ctx.comm.guard(), np.errstate(all="ignore"):
        products, tolerance = (A.blocks.apply(z), adjoint.blocks.apply(z)), _ROUNDING * np.finfo(A.dtype).eps
        arguments = *products, row_totals(A.blocks), np.float64(tolerance)
        not_hermitian, not_symmetric = reductions.summed(A.ctx, _record_differences, *arguments)
    if not_hermitian and not_symmetric:
        return Route(adjoint)
    return Route(A, conjugates=bool(not_hermitian))


def _record_differences(product: Buffer, of_adjoint: Buffer, totals: Buffer, tolerance: Value) -> list[Variable]:
    differences = product - of_adjoint, product - of_adjoint.conj()
    return [totals.program.sum(select(abs(each) <= tolerance * totals.imag, 0.0, 1.0)) for each in differences]

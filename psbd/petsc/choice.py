"""Completes the choice of a preconditioner with what the PETSc program has declared."""

from dataclasses import dataclass, field, replace

from psbd.matrices.matrix import Matrix
from psbd.petsc.declarations import Fields, Nodes
from psbd.precond import AMG, ILUT, FieldSplit, Jacobi, Preconditioner, Schwarz
from psbd.precond.base import Refresh
from psbd.precond.fieldsplit.schur import is_diagonal


@dataclass(frozen=True, eq=False)
class ForField(Preconditioner):
    """The default solver of a field split's block, told of that field's nodes."""

    name = "amg"
    is_optimal = True

    precision: str
    nodes: Nodes = field(default=Nodes(), repr=False)

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        if is_diagonal(A):
            return Jacobi().analyse(A, definite)
        if _is_saddle(A):
            return FieldSplit(solvers=AMG(precision=self.precision), schur="diagonal").analyse(A, definite)
        self.nodes.declare(A)
        return AMG(precision=self.precision).analyse(A, definite)


def single_choice(P: Matrix, has_fields: bool) -> Preconditioner:
    """Return what `auto` means where nothing else can be tried after a failure. Collective."""
    if has_fields or _is_saddle(P):
        return FieldSplit()
    if P.traits.has_full_diagonal:
        return AMG()
    return ILUT() if P.ctx.size == 1 else Schwarz(1, ILUT())


def completed(choice: Preconditioner, fields: Fields | None, must_be_linear: bool) -> Preconditioner:
    """Fill in the fields. With `must_be_linear`, multigrid does not round its vectors to single precision."""
    precision = "double" if must_be_linear else "auto"
    if isinstance(choice, AMG) and must_be_linear:
        return replace(choice, precision=precision)
    if not isinstance(choice, FieldSplit):
        return choice
    if choice.fields is None and fields:
        solvers = choice.solvers or [ForField(precision, nodes) for nodes in fields.nodes]
        return replace(choice, fields=fields.numbers, solvers=solvers)
    if must_be_linear and not choice.solvers:
        return replace(choice, solvers=ForField(precision))
    return choice


def _is_saddle(A: Matrix) -> bool:
    return 0 < A.constraints.size < A.shape[0]

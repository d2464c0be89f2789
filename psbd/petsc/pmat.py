"""The matrix that a preconditioner is made from, with all that PETSc knows of it."""

from collections.abc import Hashable, Sequence
from typing import Any

from psbd.context import Context
from psbd.matrices.matrix import Matrix
from psbd.petsc.choice import completed, single_choice
from psbd.petsc.declarations import Fields, Nodes, identity_of
from psbd.petsc.mirror import Change, Mirror, has_entries, require_square
from psbd.petsc.settings import Settings
from psbd.precond import FieldSplit, Preconditioner
from psbd.solvers.auto import Auto
from psbd.utils.errors import InputError


class Pmat:
    """Follows PETSc's preconditioning matrix. Methods are collective.

    Attributes
    ----------
    generation : int
        Grows when a set-up must begin anew. Otherwise it follows the values by itself.
    """

    def __init__(self, ctx: Context, settings: Settings) -> None:
        self._ctx, self._mirror = ctx, Mirror(ctx, settings.format, settings.reuse_analysis)
        self._wanted = settings.preconditioner
        self._nodes = Nodes()
        self._declared: Hashable = None
        self.fields: Fields | None = None
        self.generation = 0

    @property
    def matrix(self) -> Matrix:
        return self._mirror.matrix

    def follow(self, mat: Any, pc: Any, sets: Sequence[Any] = ()) -> None:
        """Take the present state of `mat`. The PC may have a DM, and `sets` are index sets for the fields."""
        if not has_entries(mat):
            raise InputError(
                f"psbd's preconditioners need entries, which a Mat of type '{mat.getType()}' does not give: pass an "
                "assembled matrix that is close to it as the second operator"
            )
        require_square(mat, self._ctx)
        if self._mirror.follow(mat) is Change.PATTERN:
            self._declared = None
        declared = mat.getBlockSize(), identity_of(mat.getNearNullSpace())
        if declared == self._declared:
            return
        dm = pc.getDM() or mat.getDM()
        self._nodes = Nodes.of(mat, dm)
        self._nodes.declare(self.matrix)
        self.fields = Fields.of_sets(mat, list(sets)) if sets else Fields.of_nest(mat)
        if self.fields is None and isinstance(self._wanted, FieldSplit) and self._wanted.fields is None:
            self.fields = Fields.of_dm(mat, dm) or (None if self.matrix.constraints.size else Fields.of_components(mat))
        self._declared = declared
        self.generation += 1

    def choice(self) -> Preconditioner:
        """Return the user's preconditioner, or the one that `auto` means for the present values."""
        if isinstance(self._wanted, Auto):
            return single_choice(self.matrix, self.fields is not None)
        assert isinstance(self._wanted, Preconditioner)
        return self._wanted

    def completed(self, choice: Preconditioner, must_be_linear: bool = False) -> Preconditioner:
        return completed(choice, self.fields, must_be_linear)

    def description(self) -> list[str]:
        """Return the lines for a viewer. Not collective."""
        if not self.generation:
            return []
        P = self.matrix
        lines = [f"preconditioning matrix: {P.shape[0]} rows, {P.nnz} entries, {self._nodes}"]
        return lines + [f"field {k}: {nodes}" for k, nodes in enumerate(self.fields.nodes if self.fields else ())]

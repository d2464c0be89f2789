"""Takes a matrix's blocks and sets their solvers up, and does so again in the same arrays for new values."""

from collections.abc import Callable, Hashable
from itertools import product
from typing import TypeAlias

import numpy as np

from psbd.fusion import LinearMap
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.submatrices import ColumnChoice, Extraction
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond.amg.preconditioner import AMG
from psbd.precond.base import Inverse, Preconditioner
from psbd.precond.fieldsplit.block_solver import BlockSolver, checked_operator, stored
from psbd.precond.fieldsplit.fields import SCHUR_FORMS, Division
from psbd.precond.fieldsplit.saddle import Saddle
from psbd.precond.fieldsplit.schur import Approximation, Automatic, Commutator, FromDiagonal, Given, is_diagonal
from psbd.precond.fieldsplit.sweeps import BlockSweeps
from psbd.precond.jacobi import Jacobi
from psbd.utils import log

SchurSolver: TypeAlias = Callable[[Operator, Operator], Operator]

APPROXIMATIONS: dict[str, type[Automatic | FromDiagonal | Commutator]] = {
    "auto": Automatic,
    "diagonal": FromDiagonal,
    "lsc": Commutator,
}


class SplitBuilder:
    """Calling it returns the preconditioner for the matrix's present values. Collective.

    That is the same object again, unless a block's solver needs a new recording. `nested` is the default solver of a
    Schur complement that is a saddle point in turn.
    """

    def __init__(
        self,
        A: Matrix,
        division: Division,
        schur: str | Matrix,
        schur_solver: SchurSolver | None,
        nested: Preconditioner,
        definite: bool,
    ) -> None:
        self._A, self._definite, self._schur_solver, self._nested = A, definite, schur_solver, nested
        form, self._fields, choices, names = division
        self._solvers = [BlockSolver(choice, name, definite) for choice, name in zip(choices, names, strict=True)]
        is_triangle = form in ("gauss-seidel", "lower", "upper")
        is_both = form == "full" or (definite and is_triangle)  # a definite form is Hermitian
        self._lower, self._upper = is_both or (is_triangle and form != "upper"), is_both or form == "upper"
        self._turns_last = form == "diagonal" and not definite
        self._schur: Approximation | None = None
        if form in SCHUR_FORMS and isinstance(schur, Matrix):
            self._schur = Given(self._fields, self._solvers[1], nested, schur)
        elif form in SCHUR_FORMS:
            kind = FromDiagonal if isinstance(choices[1], Operator) else APPROXIMATIONS[str(schur)]
            self._schur = kind(self._fields, self._solvers[1], nested)

        pairs = product(range(len(self._fields)), repeat=2)
        self._choices = [ColumnChoice(A.blocks.columns, field) for field in self._fields]
        self._extractions = {
            (i, j): Extraction(self._fields[i], self._choices[j])
            for i, j in pairs
            if self._schur or i == j or self._couples(i, j)
        }
        self._blocks: dict[tuple[int, int], Matrix] = {}
        self._built: tuple[Hashable, LinearMap] | None = None  # with the state of its parts
        self._iteration: tuple[Hashable, Operator] | None = None  # on the Schur complement, likewise
        sizes = " and ".join(f"{field.desc.size:,}" for field in self._fields)
        log.tell(f"fieldsplit: form {form}, on fields of {sizes} rows" if sizes else "fieldsplit: there is one field")

    def __call__(self) -> LinearMap:
        if not self._fields:
            return self._solvers[0](self._A, _default_solver)
        with np.errstate(all="ignore"):
            whole = DistributedCSR.of(self._A.blocks)
            rows, blocks = self._take_blocks(whole), self._blocks
            if self._schur:
                first = self._solvers[0](blocks[0, 0], _default_solver)
                saddle = Saddle(blocks[0, 0], blocks[0, 1], blocks[1, 0], blocks[1, 1], whole, rows)
                inverses = [first, self._schur(saddle, self._solvers[0].operator)]
            else:
                del whole, rows
                inverses = [solver(blocks[i, i], _default_solver) for i, solver in enumerate(self._solvers)]
        state: Hashable = tuple(solver.state for solver in self._solvers), self._schur and self._schur.terms
        if self._schur_solver:
            inverses[1] = iteration = self._iterated(inverses[1], state)
            state = state, iteration.recording_version
        if self._built is None or self._built[0] != state:
            couplings = {pair: block for pair, block in blocks.items() if block.nnz and self._couples(*pair)}
            signs = [1, -1] if self._turns_last else [solver.sign for solver in self._solvers]
            positions = [field.positions for field in self._fields]
            sweeps = BlockSweeps(positions, inverses, couplings, self._lower, self._upper, signs, self._A.dtype)
            self._built = state, sweeps
        self._built[1].is_singular = self._solvers[-1].operator.is_singular
        return self._built[1]

    def _couples(self, i: int, j: int) -> bool:
        """Whether the sweeps use this block."""
        return self._lower if i > j else self._upper and i < j

    def _take_blocks(self, whole: DistributedCSR) -> dict[tuple[int, int], DistributedCSR]:
        rows = {}
        for j, choice in enumerate(self._choices):
            before = choice.entries_before(whole.csr)
            for pair, extraction in self._extractions.items():
                if pair[1] == j:
                    rows[pair] = extraction(whole.csr, before)
                    self._blocks[pair] = stored(rows[pair], self._blocks.get(pair), is_often_used=pair[0] == j)
        return rows

    def _iterated(self, approximation: LinearMap, state: Hashable) -> Operator:
        """Return the user's solver of the Schur complement, with the first block's solver for K⁻¹."""
        assert self._schur
        assert self._schur_solver
        if self._iteration is None or self._iteration[0] != state:
            (_, G), (D, C) = ([self._blocks[i, j] for j in range(2)] for i in range(2))
            S = C - D @ (self._solvers[0].operator @ G)
            M = Inverse(self._nested, C, lambda: approximation, self._definite or self._A.is_hermitian)
            self._iteration = state, checked_operator(self._schur_solver(S, M), C, "the result of schur_solver")
        self._iteration[1].refresh()
        return self._iteration[1]


def _default_solver(block: Matrix) -> Preconditioner:
    return Jacobi() if is_diagonal(block) else AMG()

"""The matrix of a block, and its approximate inverse. Both follow new values. All is collective."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

from psbd.fusion import Chain, LinearMap, Value
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond.amg.storage import to_storage
from psbd.precond.base import Inverse, Preconditioner
from psbd.utils import log
from psbd.utils.errors import InputError
from psbd.vectors.random import hashed_random
from psbd.vectors.vector import Vector

Choice: TypeAlias = Preconditioner | Operator | Callable[[Matrix], Operator] | None


def stored(rows: DistributedCSR, earlier: Matrix | None, is_often_used: bool = False) -> Matrix:
    """Return rows as a matrix: in `earlier`, which has their pattern, or in a new one that may share their arrays."""
    blocks = to_storage(rows, rows.csr.dtype, earlier.blocks if earlier else None, is_often_used)
    return earlier or Matrix(blocks)


def energy(A: Operator) -> float:
    """Return the real part of z* A z, for a random z."""
    z = Vector(hashed_random(A.col_desc, 6), A.col_desc)
    return float(z.dot(A @ z).real)


class Negation(LinearMap):
    def applied_to(self, x: Value) -> Value:
        return -x

    def adjoint(self) -> LinearMap:
        return self


class BlockSolver:
    """Sets up what the user chose for a block, which `what` names in messages.

    Attributes
    ----------
    operator : Operator
    sign : int
        Of the block, if the result must be `definite`, and else 1.
    """

    def __init__(self, choice: Choice, what: str, definite: bool) -> None:
        self.choice, self._what, self.is_definite = choice, what, definite
        self._operator: Operator | None = None
        self._matrix: Matrix | None = None
        self._is_turned, self.sign = False, 1

    @property
    def operator(self) -> Operator:
        assert self._operator
        return self._operator

    @property
    def state(self) -> Hashable:
        """Changes when recordings become stale."""
        return self.operator, self.operator.recording_version, self._is_turned, self.sign

    def __call__(self, block: Matrix, default: Callable[[Matrix], Preconditioner]) -> LinearMap:
        """Return the approximate inverse for the block's present values. It has the block's sign."""
        try:
            self._operator, self._matrix = self._brought_up_to_date(block, self.choice or default(block)), block
        except InputError as error:
            error.args = (f"fieldsplit, on {self._what}, whose rows are numbered anew: {error}",)
            raise
        if self.is_definite or isinstance(self.choice, Operator):  # which may be positive whatever the block is
            is_negative = energy(block) < 0
            self._is_turned = is_negative != (energy(self.operator) < 0)
            self.sign = -1 if is_negative and self.is_definite else 1
        if not self._is_turned:
            return self.operator
        return Chain(self.operator, Negation())

    def _brought_up_to_date(self, block: Matrix, choice: Choice) -> Operator:
        kept = self._operator if block is self._matrix else None
        if isinstance(choice, Preconditioner):
            definite = self.is_definite or block.is_definite
            if not (isinstance(kept, Inverse) and kept.options == choice and kept.is_definite == definite):
                self._operator = kept = None
                log.tell(f"fieldsplit: setting up {choice.name} on {self._what}, of {block.shape[0]:,} rows")
                return choice.set_up(block, definite)
        elif kept is None:
            assert choice is not None
            kept = checked_operator(choice if isinstance(choice, Operator) else choice(block), block, "its solver")
        kept.refresh()
        return kept


def checked_operator(given: object, block: Operator, what: str) -> Operator:
    """Return what a user has given or made for a block, if it has the block's rows on each rank."""
    if not isinstance(given, Operator):
        raise InputError(f"{what} must be a psbd.Operator, such as a Solver, not {type(given).__name__}")
    block.row_desc.require_same_ranks(given.row_desc, what)
    given.require_square(what)
    if given.row_desc.counts != block.row_desc.counts:
        counts = list(given.row_desc.counts), list(block.row_desc.counts)
        raise InputError(f"{what} has {counts[0]} rows on the ranks, but the field has {counts[1]}")
    if given.dtype.kind == "c" and block.dtype.kind != "c":
        raise InputError(f"{what} is complex, but the matrix is real")
    return given

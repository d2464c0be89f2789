"""What `auto` means for the method and the preconditioner."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from psbd.krylov import FGMRES, GMRES, MINRES, Method
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.matrices.separators import estimated_separator
from psbd.precond import ILUT, LU, Identity, Jacobi, L1Jacobi, Preconditioner, Schwarz
from psbd.solvers.candidates import STRONG_ILUT, Candidate, methods_for, steps_for
from psbd.solvers.costs import EXACT, Cost, cost_of
from psbd.solvers.structure import Structure
from psbd.utils import checks, log
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError

_AROUND_FACTORS = 2.5  # the memory of lu over that of its factors
_SHORTEST_RESTART = 10  # to which that of FGMRES is cut, to fit the memory


@dataclass(frozen=True)
class Auto:
    """`auto` with limits. It can stand for the method, the preconditioner or both.

    Parameters
    ----------
    lu : bool, default True
        Whether it may factorise exactly.
    memory : float, optional
        Bounds the bytes that a rank's solver may take. By default the bound is half of what is free, and holds for all
        but the lightest choices.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, psbd.Auto(lu=False, memory=2e9)).method
    'cg'
    """

    lu: bool = True
    memory: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.lu, bool):
            raise InputError(f"lu must be True or False, not {self.lu!r}")
        if self.memory is not None:
            checks.magnitude(self.memory, "memory")


class Obstacle(NamedTuple):
    """Why a candidate cannot be set up, and the kind of error that this is if no other can."""

    cause: str
    kind: type[Exception] = InputError

    def error(self) -> Exception:
        return self.kind(self.cause)


class FallbackPlan:
    """The choices to try in turn, from cheap to strong. What the user chose stands in all. Methods are collective."""

    def __init__(self, A: Operator, method: Method | Auto, preconditioner: Preconditioner | Operator | Auto) -> None:
        limits = [choice for choice in (method, preconditioner) if isinstance(choice, Auto)]
        self._A = A
        self._memory = min((limit.memory for limit in limits if limit.memory is not None), default=None)
        self._may_use_lu = all(limit.lu for limit in limits) and not isinstance(method, MINRES)  # LU is not definite
        self._method = None if isinstance(method, Auto) else method
        self._M = None if isinstance(preconditioner, Auto) else preconditioner
        if self._M is None and not isinstance(A, Matrix):
            self._M = Identity()
        self._version = -1
        self._separator: float | None = None
        self.structure: Structure | None = None  # once it has had to choose a preconditioner
        self._candidates: dict[Candidate, Cost] = {}

    @property
    def is_fixed(self) -> bool:
        """Whether nothing is left to choose."""
        return self._method is not None and self._M is not None

    def current(self) -> dict[Candidate, Cost]:
        """Return the candidates for the present values in their order, with what they are expected to cost."""
        A, M = self._A, self._M
        version = A.version + (M.version if isinstance(M, Operator) else 0)
        if version == self._version:
            return self._candidates
        if M is not None:
            candidates = [Candidate(method, M) for method in ([self._method] if self._method else methods_for(A, M))]
            self._candidates = {candidate: cost_of(candidate, A) for candidate in candidates}
        else:
            assert isinstance(A, Matrix)
            if (structure := Structure.of(A, self.structure)) != self.structure:
                self.structure, self._candidates = structure, self._from_table(structure)
                A.ctx.backend.expect(structure.kind.name.lower(), A.dtype, is_kind=True)
                if log.is_heard():
                    log.tell(str(structure))
                    log.tell("so it tries in turn: " + "; ".join(map(str, self._candidates)))
        self._version = version
        return self._candidates

    def sharpen(self) -> None:
        """Put a closer estimate of `lu` into the present candidates. It takes some products, so it waits for a need."""
        A, exact = self._A, [candidate for candidate, cost in self._candidates.items() if cost.strength == EXACT]
        if exact and self._separator is None and self._M is None and isinstance(A, Matrix):
            self._separator = estimated_separator(A.blocks)
            self._candidates |= {candidate: cost_of(candidate, A, separator=self._separator) for candidate in exact}
            log.tell(f"lu is expected to take {self._candidates[exact[0]].set_up:.2g} s")

    def _from_table(self, structure: Structure) -> dict[Candidate, Cost]:
        """A candidate that comes twice is tried once."""
        costs: dict[Candidate, Cost] = {}
        for step in steps_for(structure, self._may_use_lu):
            of_step = [
                (each, cost_of(each, self._A, structure.kind, self._separator)) for each in map(self._adapted, step)
            ]
            costs.update(sorted(of_step, key=lambda item: item[1].total))
        return costs

    def _adapted(self, candidate: Candidate) -> Candidate:
        """Put the user's method in. On several ranks, ILUT serves overlapping subdomains."""
        method, M = candidate
        if self._A.ctx.size > 1 and isinstance(M, ILUT):
            M = Schwarz(3 if M == STRONG_ILUT else 1, M)
        return Candidate(self._method or method, M)

    def fitted(self, candidate: Candidate) -> Candidate | Obstacle:
        """Return a candidate within the bound on memory, if there is one. The user's own choices are not counted."""
        A, (method, M) = self._A, candidate
        counts_method, counts_preconditioner = self._method is None, self._M is None
        has_long_basis = counts_method and method.vectors > GMRES().vectors
        has_entries = counts_preconditioner and not isinstance(M, Identity | Jacobi | L1Jacobi)
        if self._memory is None and not (has_long_basis or has_entries):
            return candidate

        itemsize = widened(A.dtype).itemsize
        entry = 48 + 5 * itemsize  # of the factors, with their copies during the set-up
        needed: float = method.vectors * A.row_desc.local_size * itemsize if counts_method else 0
        if has_entries and isinstance(A, Matrix) and isinstance(M, Preconditioner):
            needed += M.entries(A.blocks.diag.nnz) * entry
        spare = -A.ctx.comm.max(needed - self._memory_bound())
        if spare < 0 and counts_method and isinstance(method, FGMRES) and method.restart >= 2 * _SHORTEST_RESTART:
            return self.fitted(Candidate(replace(method, restart=method.restart // 2), M))
        if spare < 0:
            return Obstacle(f"the solver would pass the bound on a rank's memory by {math.ceil(-spare):,} bytes")
        if counts_preconditioner and isinstance(M, LU):
            return Candidate(method, LU(max(1, math.floor(spare / (_AROUND_FACTORS * itemsize)))))
        return candidate

    def _memory_bound(self) -> float:
        """By default, the ranks on one device share half of its free memory."""
        if self._memory is not None:
            return self._memory
        return self._A.ctx.backend.memory_share() / 2

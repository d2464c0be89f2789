"""What `auto` means for the method and the preconditioner."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from psbd.krylov import CG, FGMRES, GMRES, MINRES, BiCGSTAB, BiCGSTABL, Method
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Linear
from psbd.matrices.traits import Traits, is_elliptic
from psbd.precond import AMG, IC, ILU, ILUT, LU, Identity, Inverse, Jacobi, L1Jacobi, Preconditioner, Schwarz
from psbd.utils import checks
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError

_SMALL = 20_000  # rows, up to which an exact factorisation is sooner done than multigrid or a second hard iteration
_FIRM, _STRONG = ILUT(), ILUT(drop=1e-6, fill=20)


@dataclass(frozen=True)
class Auto:
    """`auto` with limits. It can stand for the method, the preconditioner or both.

    With `lu=False` it never factorises exactly. `memory` bounds the bytes that a rank's solver may take. By default
    the bound is half of what is free, and holds for all but the lightest choices.
    """

    lu: bool = True
    memory: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.lu, bool):
            raise InputError(f"lu must be True or False, not {self.lu!r}")
        if self.memory is not None:
            checks.magnitude(self.memory, "memory")


class Candidate(NamedTuple):
    method: Method
    preconditioner: Preconditioner | Inverse


class FallbackPlan:
    """The choices to try in turn, from cheap to strong. What the user chose stands in all. Methods are collective."""

    def __init__(self, A: Linear, method: Method | Auto, preconditioner: Preconditioner | Inverse | Auto) -> None:
        limits = [item for item in (method, preconditioner) if isinstance(item, Auto)]
        self._memory = min((limit.memory for limit in limits if limit.memory is not None), default=None)
        self._may_use_lu = all(limit.lu for limit in limits) and not isinstance(method, MINRES)  # LU is not definite
        self._method = None if isinstance(method, Auto) else method
        self._M = None if isinstance(preconditioner, Auto) else preconditioner
        if self._M is None and not isinstance(A, Matrix):
            self._M = Identity()
        self._version = -1
        self._traits: Traits | None = None
        self._candidates: list[Candidate] = []

    def current(self, A: Linear) -> list[Candidate]:
        """Return the candidates for the matrix's present values.

        New values of the same traits keep their order. A solve goes on from the candidate that last converged, so one
        that moved in front of that would be tried last.
        """
        if self._version != A.version:
            candidates = self._candidates
            if self._M is not None:
                candidates = [
                    Candidate(method, self._M) for method in ([self._method] if self._method else _methods(A, self._M))
                ]
            elif (traits := Traits.of(A)) != self._traits:
                candidates, self._traits = _candidates(A, traits, self._may_use_lu), traits
            self._candidates = list(dict.fromkeys(Candidate(self._method or method, M) for method, M in candidates))
            self._version = A.version
        return self._candidates

    def fitted(self, A: Linear, candidate: Candidate) -> Candidate:
        """Return a candidate within the bound on memory, or raise. The user's own choices are not counted."""
        ctx, (method, M), itemsize = A.ctx, candidate, widened(A.dtype).itemsize
        is_light = self._M is not None or (isinstance(M, Preconditioner) and M.is_light)
        if self._memory is None and is_light and (self._method or method.vectors <= GMRES().vectors):
            return candidate
        entry = 48 + 5 * itemsize  # of the factors, with their copies during the set-up
        needed = 0.0 if self._method else method.vectors * A.row_desc.local_size * itemsize
        if self._M is None and isinstance(A, Matrix) and isinstance(M, Preconditioner):
            needed += M.entries(A.blocks.diag.nnz) * entry
        devices = ctx.comm.allgather((ctx.comm.node, ctx.backend.card))
        share = ctx.backend.free_memory() / 2 / devices.count(devices[ctx.rank])
        spare = -ctx.comm.max(needed - (share if self._memory is None else self._memory))
        if spare < 0:
            raise InputError(f"the solver would pass the bound on a rank's memory by {math.ceil(-spare):,} bytes")
        if self._M is None and isinstance(M, LU):
            return Candidate(method, LU(max(1, min(M.max_entries, math.floor(spare / entry)))))
        return candidate


def _candidates(A: Linear, traits: Traits, may_use_lu: bool) -> list[Candidate]:
    exact = [LU()] * may_use_lu
    early = exact * (A.shape[0] <= _SMALL)
    firm, strong = (Schwarz(*pair) if A.ctx.size > 1 else pair[1] for pair in ((1, _FIRM), (3, _STRONG)))
    # Multigrid comes first where it is sure to fit, and else after the lightest choice.
    multigrid = [AMG()] * (A.shape[0] > _SMALL and traits.has_one_sign)
    order = -1 if multigrid and isinstance(A, Matrix) and is_elliptic(A) else 1
    candidates = []
    if traits.may_be_definite:
        candidates += [
            Candidate(CG(), M) for M in (*[Jacobi(), *multigrid][::order], IC(), *early, firm, *exact, strong)
        ]
    if traits.is_hermitian and traits.has_full_diagonal:
        candidates += [Candidate(MINRES(), Jacobi())]
    candidates += [Candidate(BiCGSTAB(), M) for M in [ILU(), *multigrid * (not traits.is_hermitian)][::order]]
    candidates += [*(Candidate(GMRES(50), M) for M in (*early, firm, *exact)), Candidate(GMRES(150), strong)]
    light = [Candidate(MINRES(), L1Jacobi())] * traits.is_hermitian
    return [*candidates, *light, Candidate(BiCGSTABL(4), Jacobi() if traits.has_full_diagonal else Identity())]


def _methods(A: Linear, M: Preconditioner | Inverse) -> list[Method]:
    if isinstance(M, Inverse) and M.name == "function":
        return [FGMRES(), FGMRES(150)]
    traits = Traits.of(A)
    methods: list[Method] = []
    if traits.is_hermitian and (M.is_definite if isinstance(M, Inverse) else not isinstance(M, LU)):
        methods = [CG(), MINRES()] if traits.has_one_sign else [MINRES()]
    return [*methods, GMRES(), BiCGSTAB(), BiCGSTABL(4), GMRES(150)]

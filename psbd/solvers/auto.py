"""What `auto` means for the method and the preconditioner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from psbd.krylov import CG, FCG, FGMRES, GMRES, MINRES, BiCGSTAB, BiCGSTABL, Method
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.matrices.traits import Traits, has_one_sign_where_coupled, is_elliptic
from psbd.precond import AMG, IC, ILU, ILUT, LU, Identity, Jacobi, L1Jacobi, Preconditioner, Schwarz
from psbd.utils import checks, log
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError

_SMALL = 20_000  # rows, up to which an exact factorisation is sooner done than multigrid or a second hard iteration
_FIRM, _STRONG = ILUT(), ILUT(drop=1e-6, fill=20)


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


class Candidate(NamedTuple):
    method: Method
    preconditioner: Preconditioner | Operator

    def __str__(self) -> str:
        M = self.preconditioner
        return f"{self.method} with {M.name if isinstance(M, Operator) else M}"


class _Structure(NamedTuple):
    """What the order of the candidates follows from."""

    traits: Traits
    suits_multigrid: bool  # it is large, and the diagonal of its coupled rows has one sign
    is_elliptic: bool

    @classmethod
    def of(cls, A: Matrix, earlier: "_Structure | None") -> "_Structure":
        """Multigrid still suits a matrix that has ceased to be elliptic, so that is not probed again. Collective."""
        traits = A.traits
        if earlier and earlier.traits == traits and earlier.is_elliptic:
            return earlier
        suits = A.shape[0] > _SMALL and (traits.has_one_sign or has_one_sign_where_coupled(A.blocks))
        return cls(traits, suits, suits and is_elliptic(A.blocks, traits))

    def __str__(self) -> str:
        is_hermitian, has_full_diagonal, has_one_sign = self.traits
        signs = "one sign" if has_one_sign else "both signs" if has_full_diagonal else "zeros"
        found = f"the matrix is {'' if is_hermitian else 'not '}Hermitian, and its diagonal has {signs}"
        if self.suits_multigrid and not has_one_sign:
            found += ", but one sign where rows are coupled"
        if self.suits_multigrid:
            found += ". It looks like diffusion" if self.is_elliptic else ". It does not look like diffusion"
        return found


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
        self._structure: _Structure | None = None
        self._candidates: list[Candidate] = []

    @property
    def is_fixed(self) -> bool:
        """Whether nothing is left to choose."""
        return self._method is not None and self._M is not None

    def current(self) -> list[Candidate]:
        """Return the candidates for the present values."""
        A, M = self._A, self._M
        version = A.version + (M.version if isinstance(M, Operator) else 0)
        if version == self._version:
            return self._candidates
        if M is not None:
            methods = [self._method] if self._method else _methods_for(A, M)
            self._candidates = [Candidate(method, M) for method in methods]
        else:
            assert isinstance(A, Matrix)
            self._follow(A, _Structure.of(A, self._structure))
        self._version = version
        return self._candidates

    def _follow(self, A: Matrix, structure: _Structure) -> None:
        if structure != self._structure:
            pairs = _pairs_for(A, structure, self._may_use_lu)
            self._candidates = list(dict.fromkeys(Candidate(self._method or method, M) for method, M in pairs))
            self._structure = structure
            log.tell(str(structure))
            log.tell("so it tries in turn: " + ", ".join(f"{c.method.name} + {c[1].name}" for c in self._candidates))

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
        if spare < 0:
            return Obstacle(f"the solver would pass the bound on a rank's memory by {math.ceil(-spare):,} bytes")
        if counts_preconditioner and isinstance(M, LU):
            return Candidate(method, LU(max(1, min(M.max_entries, math.floor(spare / entry)))))
        return candidate

    def _memory_bound(self) -> float:
        """By default, the ranks on one device share half of its free memory."""
        if self._memory is not None:
            return self._memory
        return self._A.ctx.backend.memory_share() / 2


def _pairs_for(A: Matrix, structure: _Structure, may_use_lu: bool) -> Iterator[tuple[Method, Preconditioner]]:
    """Yield the methods and preconditioners for a matrix, in their order. A pair that comes twice is tried once."""
    (traits, may_use_multigrid, multigrid_is_first), is_small = structure, A.shape[0] <= _SMALL
    firm: Preconditioner = Schwarz(1, _FIRM) if A.ctx.size > 1 else _FIRM
    strong: Preconditioner = Schwarz(3, _STRONG) if A.ctx.size > 1 else _STRONG
    factorisations = [firm]
    if may_use_lu:
        factorisations.insert(0 if is_small else 1, LU())

    def with_multigrid(light: Preconditioner) -> list[Preconditioner]:
        if not may_use_multigrid:
            return [light]
        return [AMG(), light] if multigrid_is_first else [light, AMG()]

    if traits.may_be_definite:
        for M in (*with_multigrid(Jacobi()), IC(), *factorisations, strong):
            yield CG(), M
    elif multigrid_is_first:
        yield BiCGSTAB(), AMG()
    if traits.is_hermitian and traits.has_full_diagonal:
        yield MINRES(), Jacobi()
    for M in [ILU()] if traits.is_hermitian else with_multigrid(ILU()):
        yield BiCGSTAB(), M
    for M in factorisations:
        yield GMRES(50), M
    yield GMRES(150), strong
    if traits.is_hermitian:
        yield MINRES(), L1Jacobi()
    yield BiCGSTABL(4), Jacobi() if traits.has_full_diagonal else Identity()


def _methods_for(A: Operator, M: Preconditioner | Operator) -> list[Method]:
    """Return the methods for a preconditioner that the user chose, in their order."""
    is_definite = M.is_definite if isinstance(M, Operator) else M.can_be_definite
    traits = A.traits if is_definite else Traits(is_hermitian=False, has_full_diagonal=False, has_one_sign=False)
    if M.is_variable:
        flexible: list[Method] = [FGMRES(), FGMRES(150)]
        return [FCG(), *flexible] if traits.may_be_definite else flexible
    general = [GMRES(), BiCGSTAB(), BiCGSTABL(4), GMRES(150)]
    if traits.may_be_definite:
        return [CG(), MINRES(), *general]
    return [MINRES(), *general] if traits.is_hermitian else general

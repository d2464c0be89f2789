"""The table from a kind of problem to the methods and preconditioners that `auto` tries on it."""

import dataclasses
from functools import lru_cache
from typing import Any, NamedTuple

from psbd.krylov import CG, FCG, FGMRES, GCR, GMRES, MINRES, BiCGSTAB, BiCGSTABL, Method
from psbd.matrices.operators import Operator
from psbd.matrices.traits import Traits
from psbd.precond import AMG, IC, ILU, ILUT, LU, FieldSplit, Identity, Inverse, Jacobi, L1Jacobi, Preconditioner
from psbd.solvers.structure import Kind, Structure

STRONG_ILUT = ILUT(drop=1e-6, fill=20)
_REFINEMENT = GCR()  # its one iteration takes one solve with exact factors, and that of GMRES three
_LSC, _AIR = FieldSplit(schur="lsc"), AMG(coarsening="air")


class Candidate(NamedTuple):
    method: Method
    preconditioner: Preconditioner | Operator

    def __str__(self) -> str:
        """The two as a program would make them, without the options that have their defaults."""
        M = self.preconditioner
        return f"{_as_call(self.method)} with {M.name if isinstance(M, Operator) else _as_call(M)}"

    @property
    def label(self) -> str:
        """The same as the command line would name them."""
        return " + ".join(map(_label, self))


def _changed(choice: Any) -> list[tuple[str, Any]]:
    """Return the options that are not at their defaults. They are compared as text, since one may be an array."""
    given = [(field, getattr(choice, field.name)) for field in dataclasses.fields(choice) if field.repr]
    return [(field.name, x) for field, x in given if x is not field.default and repr(x) != repr(field.default)]


def _as_call(choice: Any) -> str:
    """A field split has such a text of its own, without what only one rank holds."""
    if isinstance(choice, FieldSplit) or not isinstance(choice, Method | Preconditioner):
        return repr(choice)
    return f"{type(choice).__name__}({', '.join(f'{name}={_as_call(value)}' for name, value in _changed(choice))})"


def _label(choice: Any) -> str:
    if not isinstance(choice, Method | Preconditioner):
        return str(getattr(choice, "name", choice))
    changed = ", ".join(f"{name}={_label(value)}" for name, value in _changed(choice))
    return f"{choice.name}({changed})" if changed else choice.name


def _each(method: Method, *preconditioners: Preconditioner) -> list[Candidate]:
    return [Candidate(method, M) for M in preconditioners]


_FOR_ANY = [
    _each(MINRES(), Jacobi()),
    _each(BiCGSTAB(), ILU()),
    _each(BiCGSTAB(), AMG()),
    _each(FGMRES(50), FieldSplit()),
    [Candidate(GMRES(50), ILUT()), Candidate(_REFINEMENT, LU())],
    _each(GMRES(150), STRONG_ILUT),
    _each(MINRES(), L1Jacobi()),
    _each(BiCGSTABL(4), Jacobi(), Identity()),
]

# A kind's steps are taken in turn, and the candidates of one step in the order of their expected times.
TABLE: dict[Kind, list[list[Candidate]]] = {
    Kind.ELLIPTIC: [
        _each(CG(), AMG()),
        _each(CG(), Jacobi()),
        _each(CG(), IC(), ILUT(), LU()),
        _each(CG(), STRONG_ILUT),
        *_FOR_ANY,
    ],
    Kind.GRAPH: [
        _each(CG(), Jacobi()),
        _each(BiCGSTAB(), Jacobi()),
        _each(CG(), AMG()),
        _each(BiCGSTAB(), AMG()),
        _each(CG(), IC(), ILUT(), LU()),
        *_FOR_ANY,
    ],
    Kind.DEFINITE: [
        _each(CG(), Jacobi()),
        _each(CG(), AMG(), IC(), ILUT(), LU()),
        _each(CG(), STRONG_ILUT),
        *_FOR_ANY,
    ],
    Kind.TRANSPORT: [
        _each(BiCGSTAB(), AMG()),
        _each(GMRES(50), _AIR),
        *_FOR_ANY,
    ],
    Kind.WAVES: [
        _each(BiCGSTAB(), AMG()),
        *_FOR_ANY,
    ],
    Kind.SADDLE: [
        _each(FGMRES(50), FieldSplit()),
        _each(FGMRES(150), FieldSplit()),
        _each(FGMRES(150), _LSC),
        *_FOR_ANY,
    ],
    Kind.GENERAL: _FOR_ANY,
}


@lru_cache(32)
def steps_for(structure: Structure, may_use_lu: bool) -> list[list[Candidate]]:
    """Return the table's steps for a matrix, with only the candidates that can work on it."""
    return [
        [each for each in step if _applies(each, structure) and (may_use_lu or not isinstance(each.preconditioner, LU))]
        for step in TABLE[structure.kind]
    ]


def _applies(candidate: Candidate, structure: Structure) -> bool:
    (method, M), traits = candidate, structure.traits
    if not (traits.may_be_definite if isinstance(method, CG) else traits.is_hermitian or not method.needs_definite):
        return False
    if isinstance(method, BiCGSTAB) and isinstance(M, Jacobi | AMG) and traits.may_be_definite:
        return structure.kind is Kind.WAVES and isinstance(M, AMG)  # CG has had the others
    if isinstance(M, Jacobi | Identity):
        return traits.has_full_diagonal == isinstance(M, Jacobi)
    if isinstance(M, AMG):
        return structure.suits_multigrid and not (M == _AIR and traits.is_hermitian)
    if isinstance(M, FieldSplit):
        return structure.constraints > 0 and not (M == _LSC and traits.is_hermitian)
    return True


def options_of(M: Preconditioner | Operator) -> Preconditioner | Operator:
    """Return the options of a preconditioner that is already set up, and anything else as it is."""
    return M.options if isinstance(M, Inverse) else M


def methods_for(A: Operator, M: Preconditioner | Operator) -> list[Method]:
    """Return the methods for a preconditioner that the user chose, in their order. Collective."""
    if isinstance(options_of(M), LU):
        return [_REFINEMENT, GMRES(150)]
    is_definite = M.is_definite if isinstance(M, Operator) else M.can_be_definite
    traits = A.traits if is_definite else Traits(is_hermitian=False, has_full_diagonal=False, has_one_sign=False)
    if isinstance(M, FieldSplit) and not traits.may_be_definite:
        return [FGMRES(50), FGMRES(150)]  # its triangular form takes half of MINRES's iterations
    if M.is_variable:
        flexible: list[Method] = [FGMRES(), FGMRES(150)]
        return [FCG(), *flexible] if traits.may_be_definite else flexible
    general = [GMRES(), BiCGSTAB(), BiCGSTABL(4), GMRES(150)]
    if traits.may_be_definite:
        return [CG(), MINRES(), *general]
    return [MINRES(), *general] if traits.is_hermitian else general

"""The incomplete factorisations: ILU, IC, ILUT and the sparse approximate inverse AINV."""

from dataclasses import dataclass

from psbd.factorization import patterns, threshold
from psbd.factorization.incomplete import IncompleteFactoriser, Recipe
from psbd.factorization.pieces import Factoriser
from psbd.formats import CSR
from psbd.precond.block_jacobi import Factorisation, Numbers
from psbd.utils import checks

_MOST_LEVELS, _MOST_SWEEPS = 16, 100


@dataclass(frozen=True)
class ILU(Factorisation):
    """Incomplete LU by levels of fill, of each rank's own block. For CG and MINRES it is `IC`.

    Parameters
    ----------
    fill : int, default 0
        The levels of fill, up to 16. With 0 the factors have the matrix's pattern.
    sweeps : int, optional
        So many products take the place of each triangular solve, and 0 means exact solves. By default a GPU takes
        sweeps if a few are provably enough, and the CPU solves exactly.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "gmres", psbd.ILU(fill=1)).converged
    True
    """

    name = "ilu"
    fill: int = 0
    sweeps: int | None = None

    def __post_init__(self) -> None:
        checks.whole_number(self.fill, "fill", most=_MOST_LEVELS)
        _check_sweeps(self.sweeps)

    def entries(self, nonzeros: int) -> float:
        return nonzeros * (1 + self.fill) ** 2

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return IncompleteFactoriser(_by_levels(self.fill)._replace(sweeps=self.sweeps), definite, numbers)


@dataclass(frozen=True)
class IC(ILU):
    """Incomplete Cholesky, for Hermitian matrices. It is definite, if need be by a shift (Manteuffel, 1980).

    The parameters are those of `ILU`.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "cg", psbd.IC()).converged
    True
    """

    name = "ic"

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return super().factoriser(True, numbers)


@dataclass(frozen=True)
class ILUT(Factorisation):
    """Incomplete LU by threshold, after an MC64 matching, a scaling and a banded reordering. It suits hard matrices.

    Parameters
    ----------
    drop : float, default 1e-3
        Entries of the scaled factors below this are dropped.
    fill : float, default 5
        The factors have at most about this many times the matrix's entries.
    sweeps : int, optional
        As for `ILU`.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "gmres", psbd.ILUT(drop=1e-4, fill=10)).converged
    True
    """

    name = "ilut"
    drop: float = 1e-3
    fill: float = 5
    sweeps: int | None = None

    def __post_init__(self) -> None:
        checks.magnitude(self.drop, "drop")
        checks.magnitude(self.fill, "fill", may_be_zero=False)
        _check_sweeps(self.sweeps)

    def entries(self, nonzeros: int) -> float:
        return nonzeros * (1 + self.fill)

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        def pattern(A: CSR, symmetric: bool) -> CSR:
            return threshold.by_threshold(A, self.drop, self.fill, symmetric)

        return IncompleteFactoriser(Recipe(pattern, is_arranged=True, sweeps=self.sweeps), definite, numbers)


@dataclass(frozen=True)
class AINV(Factorisation):
    """Sparse approximate inverses of the factors of `ILU`, applied as two products (van Duin, 1999).

    Parameters
    ----------
    fill : int, default 0
        As for `ILU`.
    power : int, default 2
        Each inverse has the pattern of its factor to this power, up to 16.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "cg", psbd.AINV(power=1)).converged
    True
    """

    name = "ainv"
    fill: int = 0
    power: int = 2

    def __post_init__(self) -> None:
        checks.whole_number(self.fill, "fill", most=_MOST_LEVELS)
        checks.whole_number(self.power, "power", least=1, most=_MOST_LEVELS)

    def entries(self, nonzeros: int) -> float:
        return nonzeros * ((1 + self.fill) * self.power) ** 2

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return IncompleteFactoriser(_by_levels(self.fill)._replace(power=self.power), definite, numbers)


def _by_levels(levels: int) -> Recipe:
    return Recipe(lambda A, symmetric: patterns.with_levels_of_fill(A, levels), is_arranged=False)


def _check_sweeps(sweeps: int | None) -> None:
    if sweeps is not None:
        checks.whole_number(sweeps, "sweeps", most=_MOST_SWEEPS)

"""Block Jacobi: each rank factorises the entries whose row and column it owns."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from psbd.backend import Array
from psbd.factorization import patterns
from psbd.factorization.incomplete import IncompleteFactoriser, Recipe
from psbd.factorization.pieces import Factoriser, PieceFactoriser
from psbd.formats import CSR
from psbd.formats.runs import narrowed
from psbd.fusion import LinearMap
from psbd.matrices.algebra.norms import row_sums
from psbd.matrices.blocks import Blocks
from psbd.precond.base import Preconditioner, Refresh
from psbd.utils import checks

Numbers: TypeAlias = Callable[[Array], Array]  # from a factoriser's rows to global ones

_MOST_LEVELS, _MOST_SWEEPS = 16, 100


@dataclass(frozen=True)
class Factorisation(Preconditioner):
    """A preconditioner that inverts a matrix on one device, and so can also serve the subdomains of `Schwarz`."""

    @abstractmethod
    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser: ...

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        factorise = PieceFactoriser(self.factoriser(definite, A.row_desc.map.to_global))
        with A.ctx.comm.collective_errors():
            sorting, places = A.diag.sorted_layout()
            pattern = sorting.of_sorted(narrowed(places, A.diag.values.size))

        def refresh() -> LinearMap:
            is_safe = definite or A.ctx.size == 1  # every piece of a definite matrix is definite
            whole_rows = None if is_safe else row_sums(A, absolute=True).local
            with A.ctx.comm.collective_errors():
                return factorise(pattern.with_values(A.diag.values[pattern.values]), whole_rows)

        return refresh


@dataclass(frozen=True)
class ILU(Factorisation):
    """Incomplete LU with `fill` levels of fill. For a method that needs a definite preconditioner it is `IC`.

    `sweeps` products take the place of each triangular solve. 0 means exact solves. By default a GPU takes sweeps if
    a few are provably enough, and the CPU solves exactly.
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
    """Incomplete Cholesky, for Hermitian matrices. It is definite, if need be by a shift (Manteuffel, 1980)."""

    name = "ic"

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return super().factoriser(True, numbers)


@dataclass(frozen=True)
class ILUT(Factorisation):
    """Incomplete LU by threshold, after a matching, a scaling and a banded reordering.

    It drops entries below `drop`, and keeps about `fill` times as many as the matrix has. `sweeps` is as for `ILU`.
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
            return patterns.by_threshold(A, self.drop, self.fill, symmetric)

        return IncompleteFactoriser(Recipe(pattern, is_arranged=True, sweeps=self.sweeps), definite, numbers)


@dataclass(frozen=True)
class AINV(Factorisation):
    """Sparse approximate inverses of the factors of `ILU(fill)`, applied as two products (van Duin, 1999).

    Each has the pattern of its factor to the `power`.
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

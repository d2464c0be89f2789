"""The options of multigrid."""

from dataclasses import dataclass, field
from typing import Any

from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.matrix import Matrix
from psbd.precond.amg.aggregation import PetrovGalerkin, SmoothedAggregation
from psbd.precond.amg.building import HierarchyBuilder, Settings
from psbd.precond.amg.choice import AutoCoarsening
from psbd.precond.amg.classical import AIR, Classical
from psbd.precond.amg.coarsening import Coarsening
from psbd.precond.amg.smoothers import ChebyshevSmoother, L1JacobiSmoother, PreconditionerSmoother, Smoother
from psbd.precond.amg.systems.coordinates import Coordinates
from psbd.precond.amg.systems.system import System
from psbd.precond.base import NOT_TEXT, Inverse, Preconditioner, Refresh, named
from psbd.utils import checks
from psbd.utils.errors import InputError

_FUSED_SMOOTHERS = {"auto": ChebyshevSmoother, "chebyshev": ChebyshevSmoother, "l1-jacobi": L1JacobiSmoother}
_MOST_DENSE_ROWS = 4000
_COARSEST, _COARSEST_ON_GPU = 150, 1200  # rows, up to which an inverse is sooner made than further levels


@dataclass(frozen=True)
class AMG(Preconditioner):
    """One cycle of multigrid, by default with smoothed aggregation (Vaněk, Mandel and Brezina, 1996).

    It suits diffusion and elasticity, where its iterations hardly grow with the mesh. It finds the unknowns of a
    node by itself, and the rotations of a slender body. Elasticity takes the fewest iterations with `coordinates`.

    Parameters
    ----------
    smoother : str or Preconditioner, default "auto"
        `chebyshev` and `l1-jacobi` take one kernel a step. Any other preconditioner is set up on each level, and damped
        as far as its eigenvalues call for. `auto` is `chebyshev`, or damped Jacobi with the coarsenings for convection.
    degree : int, default 2
        Smoothing steps before and after each correction, up to 8.
    cycle : {"V", "W"}
    strength : float, default 0.3
        A connection is strong from this share of the largest in its row.
    precision : {"auto", "double"}
        With `auto` the hierarchy is held in single precision where that is safe.
    coarsest : int, optional
        A level of at most this many rows is the last. The `direct` solver takes up to 4,000. By default it is 150, but
        aggregation on a GPU ends at 1,200 rows already if that level is far from singular.
    rows_per_rank : int, optional
        Coarse levels are gathered onto fewer ranks, to keep this many rows on each. By default that is 2,000 on
        the CPU, and on a GPU 100,000 over the number of near-null vectors.
    coarsening : {"auto", "aggregation", "classical", "petrov-galerkin", "air"} or Prolongators
        What gives the prolongator P and the restriction R of each level. The next level's matrix is R A P.
        `auto` takes aggregation for diffusion, and one of the last two for convection.
    coarse_solver : str or Preconditioner, default "direct"
        For the last level. `direct` multiplies by its dense inverse.
    block_size : int, optional
        The unknowns at each node, up to 32. By default the matrix tells, and 1 treats it as scalar. Unless the matrix
        shows another numbering, node k has the unknowns from `block_size * k` on.
    coordinates : array_like, optional
        A point for each of this rank's unknowns, or for each of its nodes if it owns whole ones. They are copied, and
        give the rigid-body modes. A scalar problem has no use for them.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:10", psbd.Context())
    >>> result = psbd.solve(A, b, "cg", psbd.AMG(degree=1))
    >>> result.hierarchy.levels[0].rows, result.iterations < 20
    (1000, True)
    """

    name = "amg"
    is_optimal = True

    smoother: str | Preconditioner = "auto"
    degree: int = 2
    cycle: str = "V"
    strength: float = 0.3
    precision: str = "auto"
    coarsest: int | None = None
    rows_per_rank: int | None = None
    coarsening: str | Coarsening = "auto"
    coarse_solver: str | Preconditioner = "direct"
    block_size: int | None = None
    coordinates: Any = field(default=None, metadata=NOT_TEXT)

    def __post_init__(self) -> None:
        checks.whole_number(self.degree, "degree", least=1, most=8)
        checks.known_name(self.cycle, ("V", "W"), "cycle")
        if checks.magnitude(self.strength, "strength") > 1:
            raise InputError(f"strength must be at most 1, not {self.strength}")
        checks.known_name(self.precision, ("auto", "double"), "precision")
        if self.block_size is not None:
            object.__setattr__(self, "block_size", checks.whole_number(self.block_size, "block_size", least=1, most=32))
        if self.coordinates is not None and not isinstance(self.coordinates, Coordinates):
            object.__setattr__(self, "coordinates", Coordinates(self.coordinates))
        self._smoother()
        self._coarsening(definite=False)
        most = _MOST_DENSE_ROWS if self._coarse_solver() is None else checks.LOCAL_LIMIT
        checks.whole_number(self._coarsest(), "coarsest", least=1, most=most)

    @property
    def is_variable(self) -> bool:
        parts = self.smoother, self.coarse_solver
        return any(isinstance(part, Preconditioner) and part.is_variable for part in parts)

    @property
    def can_be_definite(self) -> bool:  # type: ignore[override]
        return self.coarsening not in (PetrovGalerkin.name, AIR.name)

    def entries(self, nonzeros: int) -> float:
        return 0.55 * nonzeros

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        is_free = self.coarsest is None and not isinstance(self.coarsening, Coarsening)
        coarsening = self._coarsening(definite)

        def find_system(rows: DistributedCSR) -> System:
            if coarsening.takes_several_modes:
                return System.of(A.blocks, self.block_size, self.coordinates, self._scalar_multigrid, rows)
            return System.of(A.blocks, self.block_size, self.coordinates, None, rows).with_one_mode()

        settings = Settings(
            coarsening=coarsening,
            fallback=SmoothedAggregation(*self._algebraic(), is_smoothed=False),
            smoother=self._smoother(),
            may_change_smoother=self.smoother == "auto" and not definite,
            coarse_solver=self._coarse_solver(),
            cycle=self.cycle,
            coarsest=int(self._coarsest()),
            most_inverted=_COARSEST_ON_GPU if is_free else int(self._coarsest()),
            may_be_single=self.precision == "auto",
            definite=definite,
            find_system=find_system,
        )
        return HierarchyBuilder(A.blocks, settings)

    def _scalar_multigrid(self, A: Matrix) -> Inverse:
        return AMG(block_size=1, rows_per_rank=self.rows_per_rank).set_up(A, definite=True)

    def _coarsest(self) -> int:
        return _COARSEST if self.coarsest is None else self.coarsest

    def _smoother(self) -> Smoother:
        if isinstance(self.smoother, str) and self.smoother in _FUSED_SMOOTHERS:
            return _FUSED_SMOOTHERS[self.smoother](int(self.degree))
        options = named(self.smoother, "smoother", others=tuple(_FUSED_SMOOTHERS))
        return PreconditionerSmoother(int(self.degree), options)

    def _coarsening(self, definite: bool) -> Coarsening:
        if isinstance(self.coarsening, Coarsening):
            return self.coarsening
        options = self._algebraic()
        aggregation, petrov_galerkin, air = SmoothedAggregation(*options), PetrovGalerkin(*options), AIR(*options)
        coarsenings = {
            "auto": aggregation if definite else AutoCoarsening(aggregation, petrov_galerkin, air),
            **{each.name: each for each in (aggregation, Classical(*options, definite), petrov_galerkin, air)},
        }
        chosen = coarsenings[checks.known_name(self.coarsening, tuple(coarsenings), "coarsening")]
        if definite and not self.can_be_definite:
            raise InputError(
                f"coarsening '{chosen.name}' does not give the Hermitian cycle that cg and minres need: take "
                "'aggregation' or 'classical', another method, or set_up(A, definite=False)"
            )
        return chosen

    def _algebraic(self) -> tuple[float, int | None, int]:
        """Return the options of an `AlgebraicCoarsening`."""
        rows = self.rows_per_rank
        rows = None if rows is None else checks.whole_number(rows, "rows_per_rank", least=1)
        return self.strength, rows, self._coarsest()

    def _coarse_solver(self) -> Preconditioner | None:
        if self.coarse_solver == "direct":
            return None
        return named(self.coarse_solver, "coarse solver", others=("direct",))

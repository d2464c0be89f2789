"""Smoothed aggregation (Vaněk, Mandel and Brezina, 1996). All is collective."""

from dataclasses import dataclass

from psbd.backend import Array
from psbd.formats.elementwise import ones
from psbd.precond.amg import fill
from psbd.precond.amg.aggregation.aggregates import Aggregates, aggregate
from psbd.precond.amg.aggregation.one_mode import OneModeProlongator
from psbd.precond.amg.aggregation.several_modes import SeveralModesProlongator
from psbd.precond.amg.coarsening import AlgebraicCoarsening, Coarsener
from psbd.precond.amg.galerkin import GalerkinProduct, Transfers, run_width
from psbd.precond.amg.hubs import hub_length, without_hubs
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.strength import strengths
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor

_LONG_ROW = 30  # entries
_DAMPING = 1.5  # over the largest eigenvalue
_COMPONENT_DAMPING = 1.9  # the same, of which a single component's is about four fifths
# A V cycle's corrections fall short, since the coarse levels are solved inexactly. The product of the factors
# bounds the eigenvalues of M A, and stays below 2 so that the cycle also converges on its own.
_OVERCORRECTION, _OVERCORRECTED = 1.15, 3  # the factor, and the levels that take it


@dataclass(frozen=True)
class SmoothedAggregation(AlgebraicCoarsening):
    """Groups strongly connected rows, and interpolates the near null space on each group. The options are `AMG`'s.

    Unless it `is_smoothed` it is plain aggregation, whose next level has at most one block for each of this one's.
    """

    name = "aggregation"

    is_smoothed: bool = True

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        (labels, counts), strong = self._aggregate(problem)
        desc = self.coarse_descriptor(problem, counts, modes=problem.near_nullspace.shape[1])
        return None if desc is None else _Aggregation(problem, labels, desc, strong, self.is_smoothed)

    def _aggregate(self, problem: LevelProblem) -> tuple[Aggregates, Array]:
        """Return the aggregates and, for one mode without nodes, the entries' strengths."""
        A, modes, xp = problem.A, problem.near_nullspace, problem.A.ctx.backend.xp
        if problem.nodes:
            graph = problem.nodes.graph(A)
            threshold = self._threshold(A.ctx.comm.sum(graph.csr.nnz) / graph.row_desc.size if problem.depth else 0)
            between = strengths(graph, ones(A.ctx.backend, graph.columns.size), threshold, is_signed=False)
            of_nodes, counts = aggregate(graph, between)
            return Aggregates(problem.nodes.spread(of_nodes), counts), None
        is_one = modes.shape[1] == 1
        weights = modes[:, 0] if is_one else xp.linalg.norm(modes, axis=1).astype(modes.dtype)
        is_signed = is_one and modes.dtype.kind != "c"
        number = problem.components.number if problem.components else 1
        threshold = self._threshold(problem.entries() / (number * A.row_desc.size) if problem.depth else 0)
        strength = strengths(problem.within_components(), A.columns.extended(weights), threshold, is_signed)
        return aggregate(A, strength), strength.of_entries if is_one else None

    def _threshold(self, length: float) -> float:
        """Smoothing gives coarse levels long rows of small entries, on which coarsening would stall."""
        return self.strength * (_LONG_ROW / max(length, _LONG_ROW)) ** 2


class _Aggregation(Coarsener):
    """The aggregates of a level, which `desc` divides among the ranks, and the patterns that follow from them."""

    def __init__(
        self, problem: LevelProblem, labels: Array, desc: Descriptor, strong: Array, is_smoothed: bool
    ) -> None:
        A, modes = problem.A, problem.near_nullspace.shape[1]
        self._is_smoothed, self.fill_bound = is_smoothed, fill.OF_AGGREGATION if is_smoothed else None
        self.overcorrection = _OVERCORRECTION if problem.depth < _OVERCORRECTED else 1.0
        has_blocks = problem.nodes and problem.nodes.are_dense and not A.csr.is_uneven  # smoothing skips a hub's
        depth = run_width(problem.block_size) if has_blocks and A.ctx.backend.asynchronous else 1
        self.galerkin_product = GalerkinProduct(run_width(modes), depth=depth)
        self._hub_length = hub_length(problem.entries(), A.row_desc.size) if is_smoothed else 0
        self._prolongator: OneModeProlongator | SeveralModesProlongator
        if strong is None:
            self._prolongator = SeveralModesProlongator(A.row_desc, labels, desc, modes, is_smoothed, depth)
        else:
            self._prolongator = OneModeProlongator(A, labels, desc, strong, self._hub_length)

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        factor = _COMPONENT_DAMPING if problem.components else _DAMPING
        A, damping = problem.A, factor / problem.radius if self._is_smoothed else 0.0
        if self._is_smoothed and not isinstance(self._prolongator, OneModeProlongator):
            A = without_hubs(A, self._hub_length)
        P, coarse_modes = self._prolongator(A, problem.near_nullspace, damping, dtype)
        return Transfers(P, None, coarse_modes)

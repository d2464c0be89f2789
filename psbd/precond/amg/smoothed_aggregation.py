"""Smoothed aggregation (Vaněk, Mandel and Brezina, 1996). All is collective."""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.formats import CSR
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import Transposition
from psbd.precond.amg.aggregation import aggregate, strengths
from psbd.precond.amg.coarsening import Coarsener, Coarsening, GalerkinProduct, LevelProblem, Transfers
from psbd.precond.amg.tentative import Tentative, incidence
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor

_MOST_KEPT = 0.75  # of the rows, by a level that is worth having
_LONG_ROW = 30  # entries
_WIDEST_RUN = 8  # columns that a product takes together, which a GPU thread holds in registers
_MOST_GROWTH = 5  # of A P over A, for as many modes as a node has unknowns


@dataclass(frozen=True)
class SmoothedAggregation(Coarsening):
    """Groups strongly connected rows, and interpolates the near null space on each group. The options are `AMG`'s."""

    strength: float
    rows_per_rank: int
    coarsest: int

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        A, modes = problem.A, problem.near_nullspace.shape[1]
        labels, counts, strong = self._aggregate(problem, least_share=-(-self.rows_per_rank // modes))
        coarse_rows = modes * sum(counts)
        if not 0 < coarse_rows <= _MOST_KEPT * A.row_desc.size:
            return None
        if coarse_rows <= self.coarsest:
            counts = [sum(counts), *[0] * (A.ctx.size - 1)]
        tentative = Tentative(labels, A.row_desc, counts, modes)
        return _Aggregates(A.ctx.backend, tentative, strong if modes == 1 else None, modes)

    def _aggregate(self, problem: LevelProblem, least_share: int) -> tuple[Array, list[int], Array]:
        """Return each row's aggregate, each rank's number of them and, without nodes, which entries are strong."""
        A, modes, xp = problem.A, problem.near_nullspace, problem.A.ctx.backend.xp
        if problem.block_size > 1:
            nodes, graph = _node_graph(A, problem.block_size)
            threshold = self._threshold(graph, problem.depth)
            between = strengths(graph, xp.ones(graph.columns.size), threshold, is_signed=False)
            of_nodes, counts = aggregate(graph, between, least_share)
            return nodes.columns.extended(of_nodes)[nodes.csr.columns], counts, None
        is_one = modes.shape[1] == 1
        weights = modes[:, 0] if is_one else xp.linalg.norm(modes, axis=1).astype(modes.dtype)
        is_signed = is_one and modes.dtype.kind != "c"
        strong = strengths(A, A.columns.extended(weights), self._threshold(A, problem.depth), is_signed)
        labels, counts = aggregate(A, strong, least_share)
        return labels, counts, strong

    def _threshold(self, graph: DistributedCSR, depth: int) -> float:
        """Smoothing gives coarse levels long rows of small entries, on which coarsening would stall."""
        length = graph.ctx.comm.sum(graph.csr.nnz) / graph.row_desc.size if depth else 0
        return self.strength * (_LONG_ROW / max(length, _LONG_ROW)) ** 2


class _Aggregates(Coarsener):
    """The aggregates of a level, and the patterns that follow from them. `strong` marks the entries to smooth with."""

    def __init__(self, backend: Backend, tentative: Tentative, strong: Array, modes: int) -> None:
        self._tentative, self._strong, self.covered = tentative, strong, tentative.covered
        # A row of any right factor has the columns of all of an aggregate's modes, or of none.
        self._width = max(width for width in range(1, _WIDEST_RUN + 1) if modes % width == 0)
        self._smoothing: SpGEMM | None = SpGEMM(backend.asynchronous, self._width)
        self._is_settled = False  # whether it is known that smoothing pays
        self.galerkin_product = GalerkinProduct(backend, self._width)

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        T, coarse_modes = self._tentative(problem.near_nullspace)
        if self._smoothing:
            P = self._smoothing(self._jacobi_step(problem), T)
            P = P.with_values(P.csr.values.astype(dtype, copy=False))
            if self._is_settled or self._stays_sparse(problem, P):
                self._is_settled = True
                return Transfers(P, None, coarse_modes)
            self._smoothing, self.galerkin_product = None, GalerkinProduct(problem.A.ctx.backend, self._width)
        return Transfers(T.with_values(T.csr.values.astype(dtype)), None, coarse_modes)

    def _jacobi_step(self, problem: LevelProblem) -> DistributedCSR:
        """Return the matrix of the damped Jacobi step that smooths the tentative prolongator."""
        A, xp = problem.A, problem.A.ctx.backend.xp
        columns, values = xp.empty_like(A.csr.columns), xp.empty_like(A.csr.values)
        is_filtered = self._strong is not None
        strong = self._strong if is_filtered else xp.empty(0, np.uint8)
        mode, damping = A.columns.extended(problem.near_nullspace[:, 0]), 4 / 3 / problem.radius
        A.csr.each_row(_smoother, A.csr.values, int(is_filtered), strong, mode, damping, columns, values)
        return A._replace(csr=CSR(A.csr.backend, A.csr.shape, A.csr.row_offsets, columns, values))

    def _stays_sparse(self, problem: LevelProblem, P: DistributedCSR) -> bool:
        """In a graph without locality, smoothing would make the next level all but dense."""
        A, comm = problem.A, problem.A.ctx.comm
        limit = _MOST_GROWTH * max(1, problem.near_nullspace.shape[1] / problem.block_size)
        entries, rows = comm.sum(A.csr.nnz), A.row_desc.size
        if comm.sum(P.csr.nnz) <= limit * rows or rows * P.columns.desc.size <= 1e6:
            return True
        return self.galerkin_product.AP.estimate(A, P) <= limit * entries


def _node_graph(A: DistributedCSR, block_size: int) -> tuple[DistributedCSR, DistributedCSR]:
    """Return which node each unknown is of, and the Frobenius norms of the blocks. A node may lie on several ranks."""
    ctx, owned = A.ctx, A.row_desc.map.owned_on_device()
    desc = Descriptor.from_owned(owned[owned % block_size == 0] // block_size, ctx)
    nodes = incidence(owned // block_size, A.row_desc, desc)
    squares = SpGEMM()(A.with_values(abs(A.csr.values) ** 2), nodes)
    graph = SpGEMM()(Transposition(nodes)(nodes.csr.values), squares)
    return nodes, graph.with_values(np.sqrt(graph.csr.values))


@RowKernel
def _smoother(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    is_filtered: int,
    strong: Array,
    mode: Array,
    damping: float,
    out_columns: Array,
    out_values: Array,
) -> None:
    """I - damping A, with each weak entry moved to the diagonal so that the product with the mode stays the same."""
    size = abs(mode[i])
    inverse = mode[i].conjugate() * (1.0 / size) * (1.0 / size) if size > 1e-150 else zero(mode)
    for k in share(offsets[i], offsets[i + 1]):
        column, value = columns[k], -damping * values[k]
        if column == i:
            value = value + 1.0
        elif is_filtered and not strong[k]:
            value = value * mode[column] * inverse
            column = i
        out_columns[k], out_values[k] = column, value

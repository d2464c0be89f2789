"""From one level's matrix to the next. All is collective."""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.formats import CSR
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.products import SpGEMM, Transposition
from psbd.precond.amg.aggregation import aggregate, strengths
from psbd.precond.amg.settings import Settings
from psbd.precond.amg.tentative import Tentative, incidence
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor

_MOST_KEPT = 0.75  # of the rows, by a level that is worth having
_LONG_ROW = 30  # entries
_WIDEST_RUN = 8  # columns that a product takes together, which a GPU thread holds in registers
_MOST_GROWTH = 5  # of A P over A, for as many modes as a node has unknowns


@dataclass
class LevelProblem:
    """A level's matrix, and what its coarsening must know of it."""

    A: DistributedCSR
    modes: Array  # the near null space, with a column for each vector; None until the finest level is scaled
    block_size: int
    mass: Array  # the squared norm that each unknown's basis function has on the finest level


class Coarsening:
    """The aggregates of a level, and the patterns that follow from them. New values reuse all of that."""

    def __init__(self, tentative: Tentative, strong: Array, sort: bool, modes: int) -> None:
        self._tentative, self._strong = tentative, strong
        # A row of any right factor has the columns of all of an aggregate's modes, or of none.
        self._width = max(width for width in range(1, _WIDEST_RUN + 1) if modes % width == 0)
        self.covered = tentative.covered
        self._smoothing: SpGEMM | None = SpGEMM(sort, self._width)
        self._transposition: Transposition | None = None
        self._right, self._left = SpGEMM(False, self._width), SpGEMM(sort, self._width)

    @classmethod
    def of(cls, problem: LevelProblem, settings: Settings, depth: int) -> "Coarsening | None":
        """Aggregate a matrix with a unit diagonal. Return None if it will not coarsen."""
        A, modes, block_size = problem.A, problem.modes, problem.block_size
        ctx, count, strong = A.ctx, modes.shape[1], None
        least_share = -(-int(settings.rows_per_rank) // count)

        def threshold(graph: DistributedCSR) -> float:
            """Smoothing gives coarse levels long rows of small entries, on which coarsening would stall."""
            length = ctx.comm.sum(graph.csr.nnz) / graph.row_desc.size if depth else 0
            return settings.strength * (_LONG_ROW / max(length, _LONG_ROW)) ** 2

        if block_size == 1:
            weights = modes[:, 0] if count == 1 else ctx.backend.xp.linalg.norm(modes, axis=1).astype(modes.dtype)
            is_signed = count == 1 and modes.dtype.kind != "c"
            strong = strengths(A, A.columns.extended(weights), threshold(A), is_signed)
            labels, counts = aggregate(A, strong, least_share)
        else:
            nodes, graph = _node_graph(A, block_size)
            between = strengths(graph, ctx.backend.xp.ones(graph.columns.size), threshold(graph), is_signed=False)
            of_nodes, counts = aggregate(graph, between, least_share)
            labels = nodes.columns.extended(of_nodes)[nodes.csr.columns]
        if not 0 < count * sum(counts) <= _MOST_KEPT * A.row_desc.size:
            return None
        if count * sum(counts) <= settings.coarsest:
            counts = [sum(counts), *[0] * (ctx.size - 1)]
        # Unsorted rows would come in an order that varies on a GPU, and so would the cycle's rounding.
        sort = ctx.backend.asynchronous
        return cls(Tentative(labels, A.row_desc, counts, count), strong if count == 1 else None, sort, count)

    def galerkin_product(
        self, problem: LevelProblem, radius: float, dtype: DType
    ) -> tuple[DistributedCSR, DistributedCSR]:
        """Build the smoothed prolongator P, and replace the level's matrix by the Galerkin product P* A P.

        Return P and R = P*, in `dtype`.
        """
        P, problem.modes = self._prolongator(problem, radius, dtype)
        self._transposition = self._transposition or Transposition(P)
        problem.A = self._right(problem.A, P)  # frees A, before the memory peaks
        R = self._transposition(P.csr.values)
        finer, problem.mass = R.columns.extended(problem.mass), R.ctx.backend.xp.empty(R.csr.shape[0])
        R.csr.each_row(_masses, R.csr.values, finer, problem.mass)
        del finer
        problem.A, problem.block_size = self._left(R, problem.A), problem.modes.shape[1]
        return P, R

    def _prolongator(self, problem: LevelProblem, radius: float, dtype: DType) -> tuple[DistributedCSR, Array]:
        """Return P, rounded to `dtype`, and the next level's modes. `radius` bounds the matrix's eigenvalues."""
        A, (T, modes), xp = problem.A, self._tentative(problem.modes), problem.A.ctx.backend.xp
        if self._smoothing:
            columns, values = xp.empty_like(A.csr.columns), xp.empty_like(A.csr.values)
            filtered = self._strong is not None
            strong = self._strong if filtered else xp.empty(0, np.uint8)
            mode = A.columns.extended(problem.modes[:, 0])
            A.csr.each_row(_smoother, A.csr.values, int(filtered), strong, mode, 4 / 3 / radius, columns, values)
            P = self._smoothing(A._replace(csr=CSR(A.csr.backend, A.csr.shape, A.csr.row_offsets, columns, values)), T)
            del columns, values
            P = P.with_values(P.csr.values.astype(dtype, copy=False))
            # In a graph without locality, smoothing would make the next level all but dense.
            limit = _MOST_GROWTH * max(1, modes.shape[1] / problem.block_size)
            entries, rows = A.ctx.comm.sum(A.csr.nnz), A.row_desc.size
            is_short = A.ctx.comm.sum(P.csr.nnz) <= limit * rows or rows * P.columns.desc.size <= 1e6
            if self._transposition or is_short or self._right.estimate(A, P) <= limit * entries:
                return P, modes
            self._smoothing, self._right = None, SpGEMM(False, self._width)
        return T.with_values(T.csr.values.astype(dtype)), modes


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


@RowKernel
def _masses(i: int, offsets: Array, columns: Array, values: Array, mass: Array, out: Array) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += (values[k] * values[k].conjugate()).real * mass[columns[k]]
    out[i] = team_sum(total)

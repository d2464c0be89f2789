"""Smoothed aggregation for convection (Sala and Tuminaro, 2008). All is collective.

P is smoothed with A, so it reaches downwind. R is the adjoint of a prolongator Q that is smoothed with Aᴴ, so it
reaches upwind. That keeps the coarse levels upwinded, where R = Pᴴ would give them central differences.
"""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.formats import CSR
from psbd.formats.elementwise import ones
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import Adjoint
from psbd.matrices.columns import Columns
from psbd.precond.amg import fill
from psbd.precond.amg.aggregation.aggregates import aggregate
from psbd.precond.amg.aggregation.one_mode import OneModeProlongator
from psbd.precond.amg.aggregation.several_modes import SeveralModesProlongator
from psbd.precond.amg.coarsening import AlgebraicCoarsening, Coarsener
from psbd.precond.amg.damped_jacobi import JacobiSmoother
from psbd.precond.amg.galerkin import GalerkinProduct, Transfers, run_width
from psbd.precond.amg.hubs import hub_length
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.smoothers import Smoother
from psbd.precond.amg.strength import Strength, strengths
from psbd.utils.dtypes import DType

_DAMPING = 0.8
# Errors that are constant along closed streamlines need more of the coarse levels with each further one. So the second
# level corrects twice if the third has so many nodes.
_DEEP = 10_000
_LARGEST_ROW = 2.2  # the sum of its magnitudes, which is up to 2 in an M-matrix

_Prolongator = OneModeProlongator | SeveralModesProlongator


@dataclass(frozen=True)
class PetrovGalerkin(AlgebraicCoarsening):
    """Aggregates follow the strong entries of both the rows and the columns."""

    name = "petrov-galerkin"
    is_convective = True

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        A, modes, adjoint_of = problem.within_components(), problem.near_nullspace.shape[1], Adjoint()
        adjoint = adjoint_of(A)
        if problem.nodes:
            graph = problem.nodes.graph(A)
            matrices, weights = (graph, Adjoint()(graph)), ones(A.ctx.backend, graph.csr.shape[0])
        else:
            matrices, weights = (A, adjoint), _weights(problem)
        is_signed = _has_one_mode(problem) and weights.dtype.kind != "c"
        sides = [(M, strengths(M, M.columns.extended(weights), self.strength, is_signed)) for M in matrices]
        labels, counts = aggregate(*_joined(*sides[0], *sides[1]))
        if (desc := self.coarse_descriptor(problem, counts, modes)) is None:
            return None
        longest = hub_length(problem.entries(), A.row_desc.size)
        pair: list[_Prolongator]
        if _has_one_mode(problem):
            pair = [OneModeProlongator(M, labels, desc, strength.of_entries, longest) for M, strength in sides]
        else:
            labels = problem.nodes.spread(labels) if problem.nodes else labels
            pair = [SeveralModesProlongator(A.row_desc, labels, desc, modes, is_smoothed=True) for _ in sides]
        coarsener = _TwoProlongators(pair, run_width(modes), adjoint_of, adjoint)
        coarsener.corrections = 2 if problem.depth == 1 and desc.size >= _DEEP else 1
        return coarsener

    def smoother(self, problem: LevelProblem, coarsener: Coarsener | None, degree: int) -> Smoother:
        return JacobiSmoother.of(problem.A, _weights(problem), degree)


class _TwoProlongators(Coarsener):
    """The `pair` gives P and Q."""

    has_two_prolongators = True
    fill_bound = fill.OF_AGGREGATION

    def __init__(self, pair: list[_Prolongator], width: int, adjoint_of: Adjoint, adjoint: DistributedCSR) -> None:
        self._P, self._Q = pair
        self._adjoint_of, self.galerkin_product = adjoint_of, GalerkinProduct(width)
        self._adjoint: DistributedCSR | None = adjoint  # for the first values

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        A, modes = problem.within_components(), problem.near_nullspace
        adjoint, self._adjoint = self._adjoint or self._adjoint_of(A), None
        if isinstance(self._P, SeveralModesProlongator):
            A, adjoint = _bounded(A), _bounded(adjoint)
        Q, _ = self._Q(adjoint, modes, _DAMPING, dtype)
        del adjoint
        P, coarse_modes = self._P(A, modes, _DAMPING, dtype)
        return Transfers(P, None, coarse_modes, Q)


def _has_one_mode(problem: LevelProblem) -> bool:
    return problem.nodes is None and problem.near_nullspace.shape[1] == 1


def _weights(problem: LevelProblem) -> Array:
    """Return the size of each unknown, against which the entries count."""
    modes = problem.near_nullspace
    return modes[:, 0] if _has_one_mode(problem) else ones(problem.A.ctx.backend, modes.shape[0])


def _bounded(A: DistributedCSR) -> DistributedCSR:
    """Scale large rows down. The coupling within nodes may raise the eigenvalues beyond what the damping allows."""
    result = A.with_values(A.ctx.backend.xp.empty(A.csr.nnz, A.csr.dtype))
    A.csr.each_row(_bound, A.csr.values, result.csr.values)
    return result


def _joined(
    A: DistributedCSR, of_rows: Strength, adjoint: DistributedCSR, of_columns: Strength
) -> tuple[DistributedCSR, Strength]:
    """Return the graph of both matrices' strong entries. A row of A that has none stays without."""
    backend, xp, size = A.ctx.backend, A.ctx.backend.xp, A.csr.shape[0]
    columns, of_adjoint = Columns.holding(A.row_desc, adjoint.columns.ghosts, A.columns.ghosts)
    counts = xp.empty(size, np.int32)
    _count(backend, size, 1, of_rows.counts, of_columns.counts, counts)
    offsets = offsets_of(backend, counts)
    entries = int(offsets[-1])
    graph = CSR(backend, (size, columns.size), offsets, xp.empty(entries, np.int32), xp.empty(0))
    graph.longest_row = A.csr.longest_row + adjoint.csr.longest_row  # at most
    strong = xp.empty(entries, np.uint8)
    of_matrix = columns.to_local(A.columns.ghosts) if A.columns.ghosts.size else xp.empty(0, np.int32)
    rows = A.csr.row_offsets, A.csr.columns, of_rows.of_entries, of_matrix
    rows_of_adjoint = adjoint.csr.row_offsets, adjoint.csr.columns, of_columns.of_entries, of_adjoint
    _join(backend, size, 1, size, *rows, *rows_of_adjoint, graph.row_offsets, graph.columns, strong)
    return DistributedCSR(graph, A.row_desc, columns), Strength(strong, counts)


@RowKernel
def _bound(i: int, offsets: Array, columns: Array, values: Array, out: Array) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += abs(values[k])
    total = team_sum(total)
    for k in share(offsets[i], offsets[i + 1]):
        out[k] = values[k] * (_LARGEST_ROW / max(total, _LARGEST_ROW))


@RowKernel
def _count(i: int, in_row: Array, in_column: Array, counts: Array) -> None:
    counts[i] = in_row[i] + in_column[i] if in_row[i] else 0


def _append(
    i: int, width: int, offsets: Array, columns: Array, strong: Array, ghosts: Array, end: int, to: Array, out: Array
) -> int:
    for k in range(offsets[i], offsets[i + 1]):
        if strong[k]:
            to[end], out[end] = columns[k] if columns[k] < width else ghosts[columns[k] - width], strong[k]
            end += 1
    return end


@RowKernel
def _join(
    i: int,
    width: int,
    offsets: Array,
    columns: Array,
    strong: Array,
    ghosts: Array,
    adjoint_offsets: Array,
    adjoint_columns: Array,
    adjoint_strong: Array,
    adjoint_ghosts: Array,
    starts: Array,
    to: Array,
    out: Array,
) -> None:
    """The count of a long row is too large, so the row itself takes the places that are left."""
    if starts[i] == starts[i + 1]:
        return
    end = _append(i, width, offsets, columns, strong, ghosts, starts[i], to, out)
    end = _append(i, width, adjoint_offsets, adjoint_columns, adjoint_strong, adjoint_ghosts, end, to, out)
    for place in range(end, starts[i + 1]):
        to[place], out[place] = i, 1

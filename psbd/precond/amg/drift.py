"""Samples of a level's rows, which tell when new values no longer suit its coarsener. All is collective."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, zero
from psbd.formats.elementwise import read
from psbd.precond.amg.convection import LONGEST, SAMPLE, sampled_row
from psbd.precond.amg.level_problem import LevelProblem

_LEAST_FALL, _LEFT, _MANY_FALLEN = 0.08, 1 / 3, 0.05  # of a dominance, the share of it that is left, and of the rows
_DOMINANT = 0.4  # from which a row needs only the smoother
_WEAKENED, _MANY_TURNED = 0.3, 0.1  # of the most negative entry, and of the rows


class Dominance:
    """Remembers how little each row cancels on the first mode v: |Σ a_ij v_j| over Σ |a_ij v_j|.

    That is 0 for diffusion and elasticity, and 1 for a mass matrix or a fixed value. Such a row is left to the
    smoother, or is aggregated by entries that mean nothing once a longer time step has taken the mass away.
    """

    def __init__(self, problem: LevelProblem) -> None:
        xp = problem.A.ctx.backend.xp
        self._first = xp.empty(min(problem.A.csr.shape[0], SAMPLE))
        self._compare(problem, xp.empty(0, np.int64))
        self.is_high = False  # in nearly all rows, as of the latest `has_drifted`

    def has_drifted(self, problem: LevelProblem) -> bool:
        """Whether it has fallen far in many rows. A rise does no harm."""
        A, counts = problem.A, problem.A.ctx.backend.xp.zeros(2, np.int64)
        self._compare(problem, counts)
        fallen, low = A.ctx.comm.totals(np.array(read(counts), np.int64) * A.csr.shape[0] // max(1, self._first.size))
        self.is_high = bool(low <= _MANY_FALLEN * A.row_desc.size)
        return bool(fallen > _MANY_FALLEN * A.row_desc.size)

    def _compare(self, problem: LevelProblem, counts: Array) -> None:
        """Count the rows in which it has fallen, and those in which it is low. Without `counts`, note its values."""
        csr, count = problem.A.csr, self._first.size
        matrix = csr.shape[0], csr.row_offsets, csr.columns, csr.values
        mode = problem.A.columns.extended(problem.near_nullspace[:, 0])
        _cancel(csr.backend, count, 1, count, *matrix, mode, int(not counts.size), self._first, counts)


class Wind:
    """Remembers the upwind entry of each row, which is its most negative one."""

    def __init__(self, problem: LevelProblem) -> None:
        self._places = problem.A.ctx.backend.xp.empty(min(problem.A.csr.shape[0], SAMPLE), np.int64)
        self._compare(problem, is_first=True)

    def has_drifted(self, problem: LevelProblem) -> bool:
        """Whether many of those entries have become weak."""
        turned, rows = problem.A.ctx.comm.totals(np.array(read(self._compare(problem, is_first=False)), np.int64))
        return bool(turned > _MANY_TURNED * rows)

    def _compare(self, problem: LevelProblem, is_first: bool) -> Array:
        csr, count = problem.A.csr, self._places.size
        counts, matrix = csr.backend.xp.zeros(2, np.int64), (csr.shape[0], csr.row_offsets, csr.columns, csr.values)
        _follow(csr.backend, count, 1, count, *matrix, int(is_first), self._places, counts)
        return counts


@RowKernel
def _cancel(
    t: int,
    count: int,
    height: int,
    offsets: Array,
    columns: Array,
    values: Array,
    mode: Array,
    is_first: int,
    first: Array,
    counts: Array,
) -> None:
    i, total, size = sampled_row(t, count, height), zero(values), 0.0
    for k in range(offsets[i], offsets[i + 1] if offsets[i + 1] - offsets[i] <= LONGEST else 0):
        term = values[k] * mode[columns[k]]
        total += term
        size += abs(term)
    dominance = abs(total) / size if size > 0.0 else 0.0
    if is_first:
        first[t] = dominance
    elif dominance < _DOMINANT:
        atomic_add(counts, 0, int(dominance < min(_LEFT * first[t], first[t] - _LEAST_FALL)))
        atomic_add(counts, 1, 1)


@RowKernel
def _follow(
    t: int,
    count: int,
    height: int,
    offsets: Array,
    columns: Array,
    values: Array,
    is_first: int,
    places: Array,
    counts: Array,
) -> None:
    i, place, least = sampled_row(t, count, height), -1, 0.0
    for k in range(offsets[i], min(offsets[i + 1], offsets[i] + LONGEST)):
        if columns[k] != i and values[k].real < least:
            place, least = k, values[k].real
    if is_first:
        places[t] = place
    elif places[t] >= 0:
        atomic_add(counts, 0, int(values[places[t]].real > _WEAKENED * least))
        atomic_add(counts, 1, 1)

"""Finds the constraints of a saddle point: the rows of pressures and Lagrange multipliers. All is collective."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.formats.runs import lower_bound
from psbd.fusion import Buffer, Value, Variable, select
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.algebra.products import transposed
from psbd.matrices.blocks import Blocks
from psbd.matrices.traits import where_coupled
from psbd.vectors import reductions

_NOISE = 1e-14  # of a row's size. A smaller diagonal entry is what rounding has left of a zero
# Of a row's size over its diagonal entry. Upwinding stays below the first, and most definite matrices below the second.
_WEAK, _VERY_WEAK = 2.5, 1e3
_VOTES = 3  # rounds
_LEAST_WEAK_ROWS = 0.05  # of the coupled ones, for the couplings to be worth a look

# What a division by the couplings must show. The first is of the linked rows, and the others are of the constraints.
_MOST_CONSTRAINTS, _MOST_DISSENT, _MOST_UNCANCELLED = 0.43, 0.1, 0.6


class Constraints(NamedTuple):
    """`flags` has 1 for each of this rank's rows that is a constraint, and 0 for the others. It is None without any."""

    flags: Array = None
    size: int = 0
    zeros: int = 0  # on the diagonal, among them

    @classmethod
    def of(cls, A: Blocks, is_hermitian: bool) -> "Constraints":
        """A constraint has a zero on the diagonal, or the sign that the fewer rows have.

        Where the diagonal has one sign, it is told by its couplings. A row that is empty or only fixes its unknown is
        no constraint.
        """
        ctx = A.ctx
        A.require_square("a search for constraints")
        with ctx.comm.guard(), np.errstate(all="ignore"):
            diagonal, totals = A.diag.diagonal(), row_totals(A)
            weakness = np.float64(_VERY_WEAK if is_hermitian else _WEAK)
            counts = reductions.summed(ctx, _record_counts, diagonal, totals, weakness)
            zeros, positive, negative, weak = map(int, counts)
            if zeros or (positive and negative):
                flags = A.backend.xp.empty(diagonal.size, np.int32)
                ctx.routines.run(_record_flags, flags, diagonal, totals, np.float64(-1 if negative > positive else 1))
                return cls(flags, zeros + min(positive, negative), zeros)
            if weak > _LEAST_WEAK_ROWS * (positive + negative):
                return cls._by_couplings(A, diagonal, is_hermitian)
            return cls()

    @classmethod
    def _by_couplings(cls, A: Blocks, diagonal: Array, is_hermitian: bool) -> "Constraints":
        """Find the stabilised pressures of [[K, G], [-Gᵀ, C]], or those whose diagonal is a slight penalty.

        Scaled to a unit diagonal, the couplings between the fields have a_ij a_ji below 0 or above 1, as no definite
        matrix has. They form a bipartite graph, in which the constraints are the fewer rows, and so have more of them.
        Discontinuous elements for transport have such a graph too, but their couplings do not cancel in a row.
        """
        ctx, xp, size = A.ctx, A.backend.xp, A.shape[0]
        whole, T = DistributedCSR.of(A), DistributedCSR.of(transposed(A, conjugate=False, format="csr"))
        is_link, links, net = xp.empty(whole.csr.nnz, np.uint8), xp.empty(size), xp.empty(size)
        mirror = size, T.columns.to_local(whole.columns.ghosts), T.csr.row_offsets, T.csr.columns, T.csr.values
        whole.csr.each_row(_mark_links, whole.csr.values, A.columns.extended(diagonal), *mirror, is_link, links, net)
        del T, mirror

        def neighbours_mean(numbers: Array) -> Array:
            means = xp.empty(size)
            whole.csr.each_row(_mean_over_links, is_link, links, A.columns.extended(numbers), means)
            return means

        sides, flags = xp.empty(size), xp.empty(size, np.int32)
        ctx.routines.run(_record_first_sides, sides, links, neighbours_mean(links))
        for _ in range(_VOTES):
            ctx.routines.run(_record_vote, sides, neighbours_mean(sides))
        outcome = reductions.summed(ctx, _record_outcome, flags, sides, links, neighbours_mean(sides), net)
        count, linked, dissent, uncancelled = outcome
        is_minority = 0 < count < _MOST_CONSTRAINTS * linked and 2 * linked > A.row_desc.size
        is_bipartite = dissent < _MOST_DISSENT * count
        is_transport = not is_hermitian and uncancelled >= _MOST_UNCANCELLED * count
        return cls(flags, int(count)) if is_minority and is_bipartite and not is_transport else cls()


def _is_zero(diagonal: Buffer, totals: Buffer) -> Value:
    return abs(diagonal.wide()) <= _NOISE * totals.imag


def _record_counts(diagonal: Buffer, totals: Buffer, weakness: Value) -> list[Variable]:
    wide, coupled, is_zero = diagonal.wide(), where_coupled(diagonal, totals), _is_zero(diagonal, totals)
    kinds = is_zero, ~is_zero & (wide.real > 0.0), ~is_zero & (wide.real < 0.0), totals.imag > weakness * abs(wide)
    return [diagonal.program.sum(select(holds, coupled, 0.0)) for holds in kinds]


def _record_flags(flags: Buffer, diagonal: Buffer, totals: Buffer, sign: Value) -> None:
    is_constraint = _is_zero(diagonal, totals) | (sign * diagonal.wide().real < 0.0)
    flags[:] = select(is_constraint, where_coupled(diagonal, totals), 0.0)


def _record_first_sides(sides: Buffer, links: Buffer, of_neighbours: Buffer) -> None:
    sides[:] = select(links > of_neighbours, 1.0, -1.0)


def _record_vote(sides: Buffer, of_neighbours: Buffer) -> None:
    sides[:] = select(0.1 * sides > of_neighbours, 1.0, -1.0)


def _record_outcome(flags: Buffer, sides: Buffer, links: Buffer, of_neighbours: Buffer, net: Buffer) -> list[Variable]:
    """Count the constraints and the linked rows. Add the share of a constraint's links to others, and its `net`."""
    is_constraint, total = select(sides > 0.0, 1.0, 0.0), flags.program.sum
    flags[:] = is_constraint
    return [
        total(is_constraint),
        total(select(links > 0.0, 1.0, 0.0)),
        total(is_constraint * (of_neighbours + 1.0) / 2),
        total(is_constraint * net),
    ]


@RowKernel
def _mark_links(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    diagonal: Array,
    width: int,
    mirror_ghosts: Array,
    mirror_offsets: Array,
    mirror_columns: Array,
    mirror_values: Array,
    is_link: Array,
    links: Array,
    net: Array,
) -> None:
    """`mirror` is the transpose, and `mirror_ghosts` has its column for each of this matrix's ghosts.

    `net` gets the sum of a row's links over the sum of their magnitudes.
    """
    count, total, size, end = 0, zero(values), 0.0, mirror_offsets[i + 1]
    for k in share(offsets[i], offsets[i + 1]):
        j, product = columns[k], 0.0
        wanted = j if j < width else mirror_ghosts[j - width]
        place = lower_bound(mirror_columns, mirror_offsets[i], end, wanted)
        if place < end and mirror_columns[place] == wanted:
            product = ((values[k] / diagonal[i]) * (mirror_values[place] / diagonal[j])).real
        is_link[k] = int(product < -1e-8 or product > 1.5)
        if is_link[k]:
            count, total, size = count + 1, total + values[k], size + abs(values[k])
    links[i] = team_sum(count)
    net[i] = abs(team_sum(total)) / max(1e-300, team_sum(size))


@RowKernel
def _mean_over_links(
    i: int, offsets: Array, columns: Array, is_link: Array, links: Array, numbers: Array, means: Array
) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += numbers[columns[k]] if is_link[k] else 0.0
    means[i] = team_sum(total) / max(1.0, links[i])

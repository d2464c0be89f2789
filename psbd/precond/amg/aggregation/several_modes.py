"""The smoothed prolongator for several near-null vectors, or for nodes of several unknowns. All is collective."""

from math import sqrt

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.formats import CSR
from psbd.formats.elementwise import cast
from psbd.formats.lanes import lanes_for
from psbd.formats.runs import index_type
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.gram_schmidt import DEPENDENT
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import PartialSums
from psbd.matrices.columns import Columns
from psbd.precond.amg.galerkin import run_width
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges


class SeveralModesProlongator:
    """P = (I - damping A) T, in which T has a column for each mode on each aggregate.

    `labels` are the rows' aggregates, which `desc` divides among the ranks. Without `is_smoothed`, P is T.
    A consists of dense blocks of `depth` rows and columns.
    """

    def __init__(
        self, row_desc: Descriptor, labels: Array, desc: Descriptor, modes: int, is_smoothed: bool, depth: int = 1
    ) -> None:
        ctx, backend, xp, height = row_desc.ctx, row_desc.ctx.backend, row_desc.ctx.backend.xp, row_desc.local_size
        aggregates, labels = Columns.holding(desc, labels)
        is_member = xp.empty(height, np.int32)
        _mark_member(backend, height, 1, labels, is_member)
        before = offsets_of(backend, is_member, np.int32)
        count = int(before[-1])
        members = CSR(backend, (height, aggregates.size), before, xp.empty(count, np.int32), xp.empty(0))
        pattern = xp.zeros(height + 1, index_type(modes * count)), xp.empty(modes * count, np.int32)
        _list_columns(backend, height, 1, before, labels, modes, members.columns, *pattern)
        self._members = members.transposed_places()  # each aggregate's rows, and their places among all members
        ghosts = xp.empty(modes * aggregates.ghosts.size, np.int64)
        _widen(backend, ghosts.size, 1, aggregates.ghosts, modes, ghosts)
        columns = Columns(Descriptor(Ranges([modes * count for count in desc.counts], ctx)), ghosts, ghosts)
        self._pattern = DistributedCSR(CSR(backend, (height, columns.size), *pattern, xp.empty(0)), row_desc, columns)
        self._partial_sums = PartialSums(columns) if ctx.size > 1 else None
        self._smoothing = SpGEMM(width=run_width(modes), depth=depth) if is_smoothed else None

    def __call__(self, A: DistributedCSR, modes: Array, damping: float, dtype: DType) -> tuple[DistributedCSR, Array]:
        """Return P, and the coarse modes that T takes to these."""
        P, coarse_modes = self._tentative(modes)
        if self._smoothing:
            step = A.with_values(A.ctx.backend.xp.empty_like(A.csr.values))
            A.csr.each_row(_jacobi_step, A.csr.values, damping, step.csr.values)
            P = self._smoothing(step, P)
        return P.with_values(cast(P.csr.values, dtype)), coarse_modes

    def _tentative(self, modes: Array) -> tuple[DistributedCSR, Array]:
        """Orthonormalise the modes on each aggregate. One that depends on the others there gives a column of zeros.

        Each round of modified Gram-Schmidt takes one mode out of all later ones, with one sum over the ranks.
        """
        backend, xp, members = self._members.backend, self._members.backend.xp, self._members
        (height, count), columns, given = modes.shape, self._pattern.columns, modes.T.ravel()
        T = self._pattern.with_values(xp.empty(self._pattern.csr.nnz, modes.dtype))
        coarse = xp.zeros((columns.desc.local_size, count), modes.dtype, order="F")
        _take_modes(backend, height, 1, T.csr.row_offsets, given, height, T.csr.values)
        lanes, of_members = lanes_for(members.nnz // 4, members.shape[0]), (members.row_offsets, members.columns)
        for mode in range(count):
            sums, arrays = xp.empty(columns.size, modes.dtype), (members.values, given, height, T.csr.values)
            _project(backend, sums.size, lanes, *of_members, *arrays, count, mode, sums)
            sums = columns.extended(self._partial_sums(sums) if self._partial_sums else sums)
            _take_out(backend, height, 1, T.csr.row_offsets, T.csr.columns, count, mode, sums, T.csr.values)
            _note_factors(backend, coarse.shape[0], 1, coarse.shape[0], count, mode, sums, coarse.T.ravel())
        return T, coarse


def _inverse_norm(sums: Array, first: int, mode: int) -> float:
    """Of what is left of a mode on an aggregate, or zero if that is only rounding."""
    left = sums[first + mode].real
    return 1.0 / sqrt(left) if left > DEPENDENT * DEPENDENT * sums[first].real else 0.0


@RowKernel
def _mark_member(i: int, labels: Array, is_member: Array) -> None:
    is_member[i] = int(labels[i] >= 0)


@RowKernel
def _list_columns(
    i: int, before: Array, labels: Array, count: int, of_members: Array, offsets: Array, columns: Array
) -> None:
    offsets[i + 1] = count * before[i + 1]
    if labels[i] >= 0:
        of_members[before[i]] = labels[i]
        for k in range(count):
            columns[count * before[i] + k] = count * labels[i] + k


@RowKernel
def _widen(k: int, aggregates: Array, count: int, columns: Array) -> None:
    columns[k] = count * aggregates[k // count] + k % count


@RowKernel
def _take_modes(i: int, offsets: Array, modes: Array, height: int, values: Array) -> None:
    for k in range(offsets[i + 1] - offsets[i]):
        values[offsets[i] + k] = modes[k * height + i]


@RowKernel
def _project(
    column: int,
    offsets: Array,
    rows: Array,
    places: Array,
    modes: Array,
    height: int,
    values: Array,
    count: int,
    mode: int,
    sums: Array,
) -> None:
    """An aggregate's sums are the mode's products with itself and the later ones, and first its square as it came."""
    aggregate, other, total = column // count, column % count, zero(values)
    if other >= mode:
        for k in share(offsets[aggregate], offsets[aggregate + 1]):
            total += values[count * places[k] + mode].conjugate() * values[count * places[k] + other]
    elif other == 0:
        for k in share(offsets[aggregate], offsets[aggregate + 1]):
            total += modes[mode * height + rows[k]].conjugate() * modes[mode * height + rows[k]]
    sums[column] = team_sum(total)


@RowKernel
def _take_out(i: int, offsets: Array, columns: Array, count: int, mode: int, sums: Array, values: Array) -> None:
    begin = offsets[i]
    if begin < offsets[i + 1]:
        unit = _inverse_norm(sums, columns[begin], mode)
        entry = unit * values[begin + mode]
        values[begin + mode] = entry
        for other in range(mode + 1, count):
            values[begin + other] -= entry * unit * sums[columns[begin] + other]


@RowKernel
def _note_factors(column: int, height: int, count: int, mode: int, sums: Array, coarse: Array) -> None:
    other = column % count
    if other >= mode:
        coarse[other * height + column - other + mode] = _inverse_norm(sums, column - other, mode) * sums[column]


@RowKernel
def _jacobi_step(i: int, offsets: Array, columns: Array, values: Array, damping: float, out: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        out[k] = (1.0 if columns[k] == i else 0.0) - damping * values[k]

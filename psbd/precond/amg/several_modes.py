"""The smoothed prolongator for several near-null vectors, or for nodes of several unknowns. All is collective."""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats.elementwise import cast
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.gram_schmidt import orthonormalise
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import Transposition
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges

_WIDEST_RUN = 8  # columns that a product takes together, which a GPU thread holds in registers


def run_width(modes: int) -> int:
    """Return the `width` of products with P, whose rows have the columns of all of an aggregate's modes or of none."""
    return max(width for width in range(1, _WIDEST_RUN + 1) if modes % width == 0)


class SeveralModesProlongator:
    """P = (I - damping A) T, in which T has a column for each mode on each aggregate.

    `labels` are the rows' aggregates, which `desc` divides among the ranks. Without `is_smoothed`, P is T.
    """

    def __init__(self, row_desc: Descriptor, labels: Array, desc: Descriptor, modes: int, is_smoothed: bool) -> None:
        ctx, xp = row_desc.ctx, row_desc.ctx.backend.xp
        members = incidence(labels, row_desc, desc)
        self._members, self._sums = members.pattern(), Transposition(members)(members.csr.values)
        self._rows = slice(None) if members.csr.nnz == labels.size else xp.flatnonzero(labels >= 0)
        self.covered = ctx.comm.sum(members.csr.nnz)  # the rows that are in an aggregate
        indices = (modes * labels[self._rows, None].astype(np.int64) + xp.arange(modes)).ravel()
        offsets = modes * members.csr.row_offsets.astype(np.int64)
        of_unknowns = Descriptor(Ranges([modes * count for count in desc.counts], ctx))
        self._pattern = DistributedCSR.of_global(offsets, indices, xp.empty(0), row_desc, of_unknowns)
        self._smoothing = SpGEMM(width=run_width(modes)) if is_smoothed else None

    def __call__(self, A: DistributedCSR, modes: Array, damping: float, dtype: DType) -> tuple[DistributedCSR, Array]:
        """Return P, and the coarse modes that T takes to these."""
        P, coarse_modes = self._tentative(modes)
        if self._smoothing:
            step = A.with_values(A.ctx.backend.xp.empty_like(A.csr.values))
            A.csr.each_row(_jacobi_step, A.csr.values, damping, step.csr.values)
            P = self._smoothing(step, P)
        return P.with_values(cast(P.csr.values, dtype)), coarse_modes

    def _tentative(self, modes: Array) -> tuple[DistributedCSR, Array]:
        """Orthonormalise the modes on each aggregate. One that depends on the others there gives a column of zeros."""
        xp, count, aggregates = self._members.ctx.backend.xp, modes.shape[1], self._members.columns.desc.local_size
        Q, R = modes.copy(order="F"), xp.zeros((aggregates, count, count), modes.dtype)
        factors = orthonormalise(list(Q.T), self._summed, lambda numbers: self._spread(numbers, Q.shape[0]))
        for (k, j), entries in factors.items():
            R[:, k, j] = entries
        return self._pattern.with_values(Q[self._rows].ravel()), xp.asfortranarray(R.reshape(-1, count))

    def _summed(self, of_rows: Array) -> Array:
        return self._sums.totals(self._sums.csr @ of_rows)

    def _spread(self, of_aggregates: Array, size: int) -> Array:
        members = self._members
        result = members.ctx.backend.xp.zeros(size, of_aggregates.dtype)
        result[self._rows] = members.columns.extended(of_aggregates)[members.csr.columns]
        return result


def incidence(labels: Array, row_desc: Descriptor, col_desc: Descriptor) -> DistributedCSR:
    """Return the matrix with a 1 in each row's column `labels`, unless that is negative."""
    backend, is_member = row_desc.ctx.backend, labels >= 0
    indices = (labels if is_member.all() else labels[is_member]).astype(np.int64, copy=False)
    return DistributedCSR.of_global(
        offsets_of(backend, is_member), indices, backend.xp.ones(indices.size), row_desc, col_desc
    )


@RowKernel
def _jacobi_step(i: int, offsets: Array, columns: Array, values: Array, damping: float, out: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        out[k] = (1.0 if columns[k] == i else 0.0) - damping * values[k]

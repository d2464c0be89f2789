"""The prolongator before its smoothing: the near null space, cut into aggregates. All is collective."""

import numpy as np

from psbd.backend import Array
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.gram_schmidt import orthonormalise
from psbd.matrices.algebra.transposition import Transposition
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges


class Tentative:
    """Each aggregate has an unknown for each mode. `labels` are the rows' aggregates, `counts` the ranks' shares."""

    def __init__(self, labels: Array, row_desc: Descriptor, counts: list[int], modes: int) -> None:
        ctx = row_desc.ctx
        self._members = incidence(labels, row_desc, Descriptor(Ranges(counts, ctx))).pattern()
        self._pattern, is_complete = self._members, self._members.csr.nnz == labels.size
        self._rows = slice(None) if is_complete else ctx.backend.xp.flatnonzero(labels >= 0)
        self.covered = ctx.comm.sum(self._members.csr.nnz)  # the rows that are in an aggregate
        if modes > 1:
            ones = ctx.backend.xp.ones(self._members.csr.nnz)
            self._sums = Transposition(self._members.with_values(ones))(ones)
            indices = (modes * labels[self._rows, None] + ctx.backend.xp.arange(modes)).ravel()
            offsets = modes * self._members.csr.row_offsets.astype(np.int64)
            desc = Descriptor(Ranges([modes * count for count in counts], ctx))
            self._pattern = DistributedCSR.of_global(offsets, indices, ones[:0], row_desc, desc)

    def __call__(self, modes: Array) -> tuple[DistributedCSR, Array]:
        """Return T, and the coarse modes that it takes to these. Several are orthonormalised on each aggregate.

        One that depends on the others there gives a column of zeros.
        """
        xp, count, aggregates = self._members.ctx.backend.xp, modes.shape[1], self._members.columns.desc.local_size
        if count == 1:
            return self._pattern.with_values(modes[:, 0][self._rows]), xp.ones((aggregates, 1), modes.dtype)

        Q, R = modes.copy(order="F"), xp.zeros((aggregates, count, count), modes.dtype)
        factors = orthonormalise(list(Q.T), self._summed, lambda numbers: self._spread(numbers, Q.shape[0]))
        for (k, j), entries in factors.items():
            R[:, k, j] = entries
        return self._pattern.with_values(Q[self._rows].ravel()), xp.asfortranarray(R.reshape(-1, count))

    def _summed(self, of_rows: Array) -> Array:
        return self._sums.csr @ self._sums.columns.extended(of_rows)

    def _spread(self, of_aggregates: Array, size: int) -> Array:
        members = self._members
        result = members.ctx.backend.xp.zeros(size, of_aggregates.dtype)
        result[self._rows] = members.columns.extended(of_aggregates)[members.csr.columns]
        return result


def incidence(labels: Array, row_desc: Descriptor, col_desc: Descriptor) -> DistributedCSR:
    """Return the matrix with a 1 in each row's column `labels`, unless that is negative."""
    backend, is_member = row_desc.ctx.backend, labels >= 0
    indices = labels if is_member.all() else labels[is_member]
    return DistributedCSR.of_global(
        offsets_of(backend, is_member), indices, backend.xp.ones(indices.size), row_desc, col_desc
    )

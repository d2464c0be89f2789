"""Coarsening by component, the unknown approach (Ruge and Stüben, 1987): each has its own aggregates and constant.

It needs no nodes, and its aggregates follow each component's own strong direction. All is collective.
"""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, zero
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import Transposed

_ONE_RANK = 2**24  # counts the ranks whose components have been added, in the bits above their sum


class Components(NamedTuple):
    of_rows: Array
    number: int

    def decoupled(self, A: DistributedCSR) -> DistributedCSR:
        """Return the matrix with zeros between different components."""
        result = A.with_values(A.ctx.backend.xp.empty(A.csr.nnz, A.csr.dtype))
        A.csr.each_row(_keep_within, A.csr.values, A.columns.extended(self.of_rows), result.csr.values)
        return result

    def coarse(self, R: DistributedCSR | Transposed) -> "Components":
        """Return those of the next level, given a restriction that does not mix them."""
        backend, csr = R.csr.backend, R.csr
        finer = self.of_rows if isinstance(R, Transposed) else R.columns.extended(self.of_rows)
        votes = backend.xp.empty(csr.shape[0], np.int64)
        _vote(backend, votes.size, 1, csr.row_offsets, csr.columns, finer, votes)
        votes = R.totals(votes) if isinstance(R, Transposed) else votes
        result = backend.xp.empty(votes.size, np.int32)
        _count(backend, votes.size, 1, votes, result)
        return Components(result, self.number)


@RowKernel
def _keep_within(i: int, offsets: Array, columns: Array, values: Array, components: Array, out: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        out[k] = values[k] if components[columns[k]] == components[i] else zero(values)


@RowKernel
def _vote(i: int, offsets: Array, columns: Array, finer: Array, votes: Array) -> None:
    votes[i] = _ONE_RANK + finer[columns[offsets[i]]] if offsets[i] < offsets[i + 1] else 0


@RowKernel
def _count(i: int, votes: Array, components: Array) -> None:
    components[i] = votes[i] % _ONE_RANK // max(1, votes[i] // _ONE_RANK)

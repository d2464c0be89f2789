"""The blocks of a saddle point [[K, G], [D, C]], and the product C - D W G. All is collective."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats import CSR
from psbd.formats.elementwise import filled, put
from psbd.formats.loose import LooseRows
from psbd.formats.runs import index_type, lengths_of
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR, Pruning
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.matrix import Matrix
from psbd.vectors.subsets import Subset


class Saddle(NamedTuple):
    """The blocks of [[K, G], [D, C]], and the rows that they were made of."""

    K: Matrix
    G: Matrix
    D: Matrix
    C: Matrix
    whole: DistributedCSR
    rows: dict[tuple[int, int], DistributedCSR]


class ReducedMatrix:
    """C - D W G by one SpGEMM, as [D, C] times [-W G; I]. A later call has the same patterns."""

    def __init__(self, fields: list[Subset]) -> None:
        self._fields, self._product, self._pruning = fields, SpGEMM(), Pruning()
        self._offsets: Array = None

    def __call__(self, saddle: Saddle, weights: Array) -> DistributedCSR:
        whole, G, (primary, constraints) = saddle.whole, saddle.rows[0, 1], self._fields
        backend, xp = whole.ctx.backend, whole.ctx.backend.xp
        height, size = whole.csr.shape[0], G.csr.nnz + constraints.positions.size
        if self._offsets is None:
            lengths = filled(backend, height, 1, np.int32)
            put(lengths, primary.positions, lengths_of(backend, G.csr.row_offsets))
            self._offsets = offsets_of(backend, lengths, index_type(size))
        arrays = self._offsets, xp.empty(size, np.int32), xp.empty(size, weights.dtype)
        G.csr.each_row(_weigh_rows, G.csr.values, weights, primary.positions, *arrays)
        _add_identity(backend, constraints.positions.size, 1, constraints.positions, *arrays)
        right = DistributedCSR(CSR(backend, (height, G.columns.size), *arrays), whole.row_desc, G.columns)
        left = DistributedCSR(LooseRows.of(whole.csr).taken(constraints.positions), constraints.desc, whole.columns)
        return self._pruning(self._product(left, right))


@RowKernel
def _weigh_rows(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    weights: Array,
    rows: Array,
    out_offsets: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    shift = out_offsets[rows[i]] - offsets[i]
    for k in share(offsets[i], offsets[i + 1]):
        out_columns[k + shift], out_values[k + shift] = columns[k], -weights[i] * values[k]


@RowKernel
def _add_identity(i: int, rows: Array, offsets: Array, columns: Array, values: Array) -> None:
    columns[offsets[rows[i]]], values[offsets[rows[i]]] = i, 1.0

"""The smoothed prolongator for one near-null vector, straight from the rows of A. All is collective.

Row i of P = (I - damping A) T has an entry for its own aggregate, and for that of each strong neighbour. The weak
entries count towards its own, so P still takes a constant to the smoothed vector.
"""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import local_array, share, team_sum, zero
from psbd.formats import CSR
from psbd.formats.runs import index_type
from psbd.formats.scan import offsets_of
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.columns import Columns
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor

# The entries of a row of P, which a GPU thread holds in registers. Neighbours in further aggregates count as weak.
_LONGEST = 12
_NOWHERE = 255  # in place of a slot, for a strong neighbour that is in no aggregate


class OneModeProlongator:
    """`labels` are the rows' aggregates, which `desc` divides among the ranks. `strong` is overwritten.

    In a row of more than `longest` entries, all count as weak.
    """

    def __init__(self, A: DistributedCSR, labels: Array, desc: Descriptor, strong: Array, longest: int) -> None:
        backend, xp, size = A.ctx.backend, A.ctx.backend.xp, A.csr.shape[0]
        columns, self._labels = Columns.holding(desc, A.columns.extended(labels))
        self._slots = strong  # for each entry of A, its place in the row of P
        lengths, long_rows = xp.empty(size, np.int32), A.csr.long_rows
        longest = min(longest, long_rows.length) if long_rows else longest  # a team must not take the serial loop
        arguments = A.csr.row_offsets, A.csr.columns, longest, self._labels, strong, lengths
        _find_slots(backend, size, 1, *arguments, long_rows=long_rows)
        offsets = offsets_of(backend, lengths, index_type(A.csr.nnz + size))
        csr = CSR(backend, (size, columns.size), offsets, xp.empty(int(offsets[-1]), np.int32), xp.empty(0))
        csr.longest_row = _LONGEST  # at most
        self._pattern = DistributedCSR(csr, A.row_desc, columns)

    def __call__(self, A: DistributedCSR, modes: Array, damping: float, dtype: DType) -> tuple[DistributedCSR, Array]:
        """Return P, and None for the coarse mode, which is constant. The first call also writes P's columns."""
        xp, labels = A.ctx.backend.xp, self._labels
        P, self._labels = self._pattern.with_values(xp.empty(self._pattern.csr.nnz, dtype)), xp.empty(0, labels.dtype)
        smoothing = A.csr.values, self._slots, A.columns.extended(modes[:, 0]), damping
        result = P.csr.row_offsets, P.csr.columns, P.csr.values
        A.csr.each_row(_smooth, *smoothing, labels.size, labels, *result, per_lane=12)
        return P, None


@RowKernel
def _find_slots(
    i: int, offsets: Array, columns: Array, longest: int, labels: Array, slots: Array, lengths: Array
) -> None:
    """`slots` come in as the entries' strengths. The loops over `found` have fixed bounds, to keep it in registers."""
    found = local_array(_LONGEST, labels[i])
    if found[0] < 0:
        lengths[i] = 0
        return
    if offsets[i + 1] - offsets[i] > longest:
        lengths[i] = 1
        for k in share(offsets[i], offsets[i + 1]):
            slots[k] = 0
        return
    length = 1
    for k in range(offsets[i], offsets[i + 1]):
        if slots[k]:
            label, slot = labels[columns[k]], length
            for other in range(_LONGEST - 1, -1, -1):
                slot = other if found[other] == label else slot
            if label < 0:
                slot = _NOWHERE
            elif slot == _LONGEST:
                slot = 0
            elif slot == length:
                length += 1
                for other in range(1, _LONGEST):
                    found[other] = label if other >= slot else found[other]
            slots[k] = slot
    lengths[i] = length


@RowKernel
def _smooth(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    slots: Array,
    mode: Array,
    damping: float,
    has_labels: int,
    labels: Array,
    starts: Array,
    out_columns: Array,
    out_values: Array,
) -> None:
    start, length = starts[i], starts[i + 1] - starts[i]
    if length == 0:
        return
    sums = local_array(_LONGEST, zero(values))
    for k in share(offsets[i], offsets[i + 1]):
        slot, term = slots[k], values[k] * mode[columns[k]]
        for other in range(_LONGEST):
            sums[other] += term if other == slot else zero(values)
        if has_labels:
            is_other = (slot > 0) & (slot < _NOWHERE)
            out_columns[start + (slot if is_other else 0)] = labels[columns[k] if is_other else i]
    out_values[start] = mode[i] - damping * team_sum(sums[0])
    for other in range(1, _LONGEST):
        if other < length:
            out_values[start + other] = -damping * team_sum(sums[other])

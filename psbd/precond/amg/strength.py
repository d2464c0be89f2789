"""The strength of connection: which entries of a row a coarsening should follow. Not collective."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max, team_sum
from psbd.formats.long_rows import LONG
from psbd.matrices.algebra.distributed_csr import DistributedCSR

DOMINANT = 0.1  # of the diagonal. A row whose other entries sum to less is left to the smoother


class Strength(NamedTuple):
    of_entries: Array  # 0 for a weak entry, and else up to 255, for the strongest of its row
    counts: Array  # of each row's strong entries. If a long row has any, it counts all of its entries


def strengths(A: DistributedCSR, weights: Array, threshold: float, is_signed: bool) -> Strength:
    """Entry (i, j) counts times `weights[j]`, which include the ghosts'. With `is_signed`, only if it pulls i to j."""
    xp = A.ctx.backend.xp
    result = Strength(xp.empty(A.csr.nnz, np.uint8), xp.empty(A.csr.shape[0], np.int32))
    A.csr.each_row(_strengths, A.csr.values, weights, float(threshold), int(is_signed), *result)
    return result


@RowKernel
def _strengths(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    weights: Array,
    threshold: float,
    is_signed: int,
    out: Array,
    counts: Array,
) -> None:
    sign, most, spare, count = -1.0 if weights[i].real > 0.0 else 1.0, 0.0, 0.0, 0
    for k in share(offsets[i], offsets[i + 1]):
        term = values[k] * weights[columns[k]]
        most = max(most, 0.0 if columns[k] == i else sign * term.real if is_signed else abs(term))
        spare += -DOMINANT * abs(term) if columns[k] == i else abs(term)
    most, spare = team_max(most), team_sum(spare)
    unit = 1.0 / most if most > 1e-300 and spare > 0.0 else 0.0
    for k in share(offsets[i], offsets[i + 1]):
        term = values[k] * weights[columns[k]]
        size = (sign * term.real if is_signed else abs(term)) * unit
        is_strong = (columns[k] != i) & (size > 0.0) & (size >= 0.999999 * threshold)
        out[k] = 1.5 + 254.0 * size if is_strong else 0.0
        count += int(is_strong)
    count, length = team_sum(count), offsets[i + 1] - offsets[i]
    counts[i] = length if count and length > LONG else count

"""Measures how far a matrix is from diffusion, on a sample of its rows."""

from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, zero
from psbd.matrices.algebra.distributed_csr import DistributedCSR

SAMPLE = 4096  # rows of a rank
LONGEST = 256  # entries of a row that is looked at
_LARGEST, _UNIT = 100.0, 2.0**30  # of a row's sums, which are added as integers so that their order does not matter
_CENTRAL_SKEW, _CENTRAL_POSITIVE = 0.85, 0.2  # the shares in a row that is taken for central differences
_SIZE, _SKEW, _UNSYMMETRIC, _POSITIVE, _CENTRAL, _ROWS = range(6)


class Convection(NamedTuple):
    """Shares of the entries beside a unit diagonal. The pairs a_ij and a_ji that lie on two ranks are left out."""

    skew: float  # the sum of |a_ij - a_ji| over that of |a_ij| + |a_ji|. With upwinding it is Pe / (2 + Pe)
    positive: float  # the entries with the diagonal's sign, of which an M-matrix has none
    central: float  # the rows that have much of both, which shows a jet that the means would hide

    @classmethod
    def of(cls, A: DistributedCSR) -> "Convection":
        """A complex matrix has no skew if it is either Hermitian or symmetric. Collective."""
        backend, csr, size = A.ctx.backend, A.csr, A.csr.shape[0]
        count, sums = min(size, SAMPLE), backend.xp.zeros(6, np.int64)
        _survey(backend, count, 1, count, size, csr.row_offsets, csr.columns, csr.values, sums)
        totals = A.ctx.comm.totals(backend.peek(sums) * (size / max(1, count)))
        shares = totals / (totals[_SIZE] or 1)
        skew, central = min(shares[_SKEW], shares[_UNSYMMETRIC]), totals[_CENTRAL] / (totals[_ROWS] or 1)
        return cls(float(skew), float(shares[_POSITIVE]), float(central))


def sampled_row(t: int, count: int, height: int) -> int:
    """For row kernels: return the row that is number t of a sample of `count`."""
    first, stop = t * height // count, (t + 1) * height // count
    return first + (t * 2654435761 >> 8) % (stop - first)


def _fixed(total: float) -> int:
    return int(_UNIT * total) if total < _LARGEST else int(_UNIT * _LARGEST)


@RowKernel
def _survey(t: int, count: int, height: int, offsets: Array, columns: Array, values: Array, sums: Array) -> None:
    """A fixed value's row of the identity is no sign of convection, whatever its column holds."""
    i = sampled_row(t, count, height)
    if offsets[i + 1] - offsets[i] > LONGEST:
        return
    size, skew, unsymmetric, positive = 0.0, 0.0, 0.0, 0.0
    for k in range(offsets[i], offsets[i + 1]):
        j = columns[k]
        if j == i or j >= height or offsets[j + 1] - offsets[j] > LONGEST:
            continue
        entry, mirror, beside = values[k], zero(values), 0.0
        for m in range(offsets[j], offsets[j + 1]):
            mirror = values[m] if columns[m] == i else mirror
            beside += abs(values[m]) if columns[m] != j else 0.0
        if beside > 1e-6:
            times = 1.0 if abs(mirror) > 0.0 or abs(entry) == 0.0 else 2.0  # a pair is met from each row that has one
            size += times * (abs(entry) + abs(mirror))
            skew += times * abs(entry - mirror.conjugate())
            unsymmetric += times * abs(entry - mirror)
            positive += times * (max(entry.real, 0.0) + max(mirror.real, 0.0))
    atomic_add(sums, _SIZE, _fixed(size))
    atomic_add(sums, _SKEW, _fixed(skew))
    atomic_add(sums, _UNSYMMETRIC, _fixed(unsymmetric))
    atomic_add(sums, _POSITIVE, _fixed(positive))
    is_central = min(skew, unsymmetric) > _CENTRAL_SKEW * size and positive > _CENTRAL_POSITIVE * size
    atomic_add(sums, _CENTRAL, int(is_central))
    atomic_add(sums, _ROWS, int(size > 0.0))

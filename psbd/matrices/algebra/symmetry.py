"""Compares each row of a square matrix with its column, entry by entry."""

from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, Backend, cpu_backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import zero
from psbd.matrices.algebra.products import transposed
from psbd.matrices.algebra.rows import outside
from psbd.matrices.blocks import Blocks


class Symmetry(NamedTuple):
    symmetric: bool
    hermitian: bool
    skew_symmetric: bool
    pattern: bool

    @classmethod
    def of(cls, A: Blocks, tolerance: float) -> "Symmetry":
        """A row and its column may differ by `tolerance` times their own size, in the 1-norm. Collective."""
        A.require_square("symmetry")
        comm, pair = A.ctx.comm, (A, transposed(A, conjugate=False, format="csr"))
        with comm.collective_errors():
            owned = [block.held.as_csr() for block in pair]
            margins = _margins(A.backend, tolerance, *((csr.row_offsets, csr.columns, csr.values) for csr in owned))
            if any(block.offdiag.nnz for block in pair):
                margins += _margins(cpu_backend(), tolerance, *map(_ghost_rows, pair))
        return cls(*(not comm.sum(bool((margin < 0).any())) for margin in margins))


def _ghost_rows(A: Blocks) -> tuple[Any, Any, Any]:
    """Return all of a rank's rows of the ghost block, on the host and sorted by global column."""
    rows, columns, values = map(A.backend.to_host, outside(A))
    order = np.lexsort((columns, rows))
    return np.concatenate(([0], np.bincount(rows, None, A.shape[0]).cumsum())), columns[order], values[order]


def _margins(backend: Backend, tolerance: float, rows: tuple[Array, ...], mirror: tuple[Array, ...]) -> Any:
    """Return, on the host, by how much each row is within each kind of `Symmetry`."""
    height = rows[0].size - 1
    margins = backend.xp.empty(len(Symmetry._fields) * height)
    if height:
        _compare(backend, height, 1, *rows, *mirror, tolerance, height, margins)
    return backend.to_host(margins).reshape(len(Symmetry._fields), height)


@RowKernel
def _compare(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    mirror_offsets: Array,
    mirror_columns: Array,
    mirror_values: Array,
    tolerance: float,
    height: int,
    margins: Array,
) -> None:
    """It merges the two sorted rows. A quarter of each value keeps their differences finite."""
    k, end, m, mirror_end = offsets[i], offsets[i + 1], mirror_offsets[i], mirror_offsets[i + 1]
    allowed, plain, conjugate, skew, unmatched = 0.0, 0.0, 0.0, 0.0, 0
    while k < end or m < mirror_end:
        in_row = k < end and (m == mirror_end or columns[k] <= mirror_columns[m])
        in_mirror = m < mirror_end and (k == end or mirror_columns[m] <= columns[k])
        a = values[k] * 0.25 if in_row else zero(values)
        b = mirror_values[m] * 0.25 if in_mirror else zero(values)
        allowed += tolerance * (abs(a) + abs(b))
        plain += abs(a - b)
        conjugate += abs(a - b.conjugate())
        skew += abs(a + b)
        unmatched += 0 if in_row and in_mirror else 1
        k, m = k + int(in_row), m + int(in_mirror)
    margins[i], margins[height + i] = allowed - plain, allowed - conjugate
    margins[2 * height + i], margins[3 * height + i] = allowed - skew, -unmatched

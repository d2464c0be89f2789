"""What a solve must know of a matrix's values.

One pass over the matrix tells whether it is well scaled and whether its rows or columns may sum to zero. All else is
worked out only if that pass calls for it, or once an iteration runs into trouble, so an ordinary matrix pays no more.
"""

import numpy as np

from psbd.fusion import Buffer, Value, Variable, select
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.algebra.nullspace import (
    ROUNDING,
)
from psbd.matrices.matrix import Matrix
from psbd.matrices.nullspace_search import MEAN_ROUNDING, NullSpaceSearch
from psbd.matrices.operators import Operator
from psbd.matrices.row_sizes import RowSizes
from psbd.utils.dtypes import DType
from psbd.vectors import reductions

_SPREAD = 16  # by which a row's size may differ from the mean, either way, in a well-scaled matrix


class Analysis:
    """Of the present values, for solves in one type. Making one is collective.

    An operator has no entries, and counts as well scaled.
    """

    def __init__(self, A: Operator, dtype: DType) -> None:
        self._A, self._version, self.rows = A, A.version, RowSizes(A, dtype)
        self.declaration = A.declared_nullspace if isinstance(A, Matrix) else None
        if not isinstance(A, Matrix):
            self.is_well_scaled, self.nullspaces = True, NullSpaceSearch(A, dtype, balanced_rows=0)
            return
        epsilon = float(np.finfo(dtype).eps)
        with A.ctx.comm.guard(), np.errstate(all="ignore"):
            totals, tolerance = row_totals(A.blocks), np.float64(ROUNDING * epsilon)
            outliers, balanced, total, size = reductions.summed(A.ctx, _record_survey, totals, tolerance)
            self.is_well_scaled, self.nullspaces = not outliers, NullSpaceSearch(A, dtype, int(balanced))
            if self.declaration:
                self.nullspaces.take(self.declaration)
            elif A.shape[0] and (balanced == A.shape[0] or abs(total) <= MEAN_ROUNDING * epsilon * size):
                self.nullspaces.search()

    @property
    def is_current(self) -> bool:
        """Whether the values and the declared null space are still those that it looked at. Not collective."""
        A = self._A
        return self._version == A.version and (not isinstance(A, Matrix) or A.declared_nullspace is self.declaration)


def _record_survey(totals: Buffer, tolerance: Value) -> list[Variable]:
    """Count the rows whose size is far from the mean, and those that sum to zero. Empty rows have no size.

    Also return the sum of all entries, which is zero if the columns sum to zero, and that of their magnitudes.
    """
    program, sums, sizes = totals.program, totals.real, totals.imag
    balanced = program.sum(select(abs(sums) <= tolerance * sizes, 1.0, 0.0))
    total, size = program.sum(sums), program.sum(sizes)
    mean = program.let(size / program.sum(select(sizes > 0.0, 1.0, 0.0)))
    is_outlier = (sizes > _SPREAD * mean) | ((sizes > 0.0) & (_SPREAD * sizes < mean))
    return [program.sum(select(is_outlier, 1.0, 0.0)), balanced, total, size]

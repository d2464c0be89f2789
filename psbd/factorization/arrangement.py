"""Scalings and orders under which a matrix factorises safely. The host finds the orders, and any matching."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_max
from psbd.factorization.integers import inverse_permutation
from psbd.factorization.matching import mc64
from psbd.factorization.row_factors import diagonal_factor, factor_for
from psbd.formats import CSR
from psbd.formats.long_rows import usual_length
from psbd.formats.loose import LooseRows
from psbd.fusion import Chain, LinearMap, Permutation, Scaling
from psbd.utils.dtypes import widened

_SMALL = 0.01  # of a diagonal entry, once the largest in each row and column is 1


class Arrangement:
    """B = (diag(left) A diag(right))[rows][:, columns], for every A on one pattern."""

    def __init__(self, A: CSR, rows: NDArray[Any], columns: NDArray[Any], left: Array, right: Array) -> None:
        backend, places = A.backend, inverse_permutation(columns)
        self.rows, self._columns, self._places = (backend.asarray(a.astype(np.int32)) for a in (rows, columns, places))
        self._backend, self._left, self._right = backend, backend.asarray(left), backend.asarray(right)
        # A transposition sorts, so each side is permuted while it forms the rows.
        transposed = LooseRows.of(A.transposed_places()).taken(self._columns).transposed()
        self._sources = LooseRows.of(transposed).taken(self.rows)

    @classmethod
    def symmetric(cls, A: CSR) -> "Arrangement":
        """Return the scaling to a unit diagonal, in reverse Cuthill-McKee (RCM) order."""
        factors, is_nonzero = A.backend.xp.empty(A.shape[0]), A.backend.xp.empty(A.nnz, bool)
        A.each_row(_scale_diagonal, A.values, factors, is_nonzero)
        order = _rcm(_graph(A, is_nonzero))
        return cls(A, order, order, factors, factors)

    @classmethod
    def mc64(cls, A: CSR, banded: bool, trusts_diagonal: bool = False) -> "Arrangement":
        """Bring the entries of the `mc64` matching to the diagonal, with its scaling.

        With `trusts_diagonal`, one that has no small entry stays. A matching would tear a mesh apart for little gain.
        """
        if trusts_diagonal and (arrangement := cls._equilibrated(A, banded)):
            return arrangement
        rows, left, right = mc64(A)
        order = _rcm((A.to_scipy() != 0)[rows]) if banded else np.arange(rows.size)
        return cls(A, rows[order], order, left, right)

    @classmethod
    def _equilibrated(cls, A: CSR, banded: bool) -> "Arrangement | None":
        """Scale the largest entry of each row to 1, and then that of each column, unless a diagonal entry is small."""
        xp, n = A.backend.xp, A.shape[0]
        left, right, is_nonzero, has_small = xp.empty(n), xp.empty(n), xp.empty(A.nnz, bool), xp.zeros(1, np.int64)
        A.each_row(_scale_rows, A.values, left, is_nonzero)
        transposed = A.transposed_places()
        transposed.each_row(_scale_columns, transposed.values, A.values, left, right, has_small)
        if int(has_small[0]):
            return None
        order = _rcm(_graph(A, is_nonzero)) if banded else np.arange(n)
        return cls(A, order, order, left, right)

    def of(self, A: CSR) -> CSR:
        """Return B, in double precision."""
        sources, values = self._sources, self._backend.xp.empty(A.nnz, widened(A.dtype))
        sides = self.rows, self._columns, self._left, self._right
        sources.each_row(_take_scaled, sources.values, A.values, *sides, values)
        return sources.with_values(values)

    def around(self, inverse: LinearMap) -> LinearMap:
        """Return A's inverse, given B's."""
        before, after = Permutation(self._backend, self.rows), Permutation(self._backend, self._places)
        return Chain(Scaling(self._left), before, inverse, after, Scaling(self._right))


def _graph(A: CSR, is_nonzero: Array) -> Any:
    from scipy.sparse import csr_array

    return csr_array(tuple(map(A.backend.to_host, (is_nonzero, A.columns, A.row_offsets))), A.shape)


def _rcm(S: Any) -> NDArray[Any]:
    """Dense rows and columns go last, where they make no fill. They would also make all others neighbours."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if not (n := S.shape[0]):
        return np.arange(0)
    lengths = np.maximum(np.diff(S.indptr), np.bincount(S.indices, minlength=n))
    is_dense = lengths > usual_length(S.nnz, n)
    if not is_dense.any():
        return reverse_cuthill_mckee(S)
    others, dense = np.flatnonzero(~is_dense), np.flatnonzero(is_dense)
    order = others[reverse_cuthill_mckee(S[others][:, others])]
    return np.concatenate((order, dense[np.argsort(lengths[dense], kind="stable")]))


@RowKernel
def _take_scaled(
    i: int,
    offsets: Array,
    columns: Array,
    sources: Array,
    given: Array,
    row_order: Array,
    column_order: Array,
    left: Array,
    right: Array,
    values: Array,
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        values[k] = given[sources[k]] * left[row_order[i]] * right[column_order[columns[k]]]


def _mark_nonzeros(i: int, offsets: Array, values: Array, is_nonzero: Array) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        is_nonzero[k] = abs(values[k]) > 0


@RowKernel
def _scale_rows(i: int, offsets: Array, columns: Array, values: Array, left: Array, is_nonzero: Array) -> None:
    _mark_nonzeros(i, offsets, values, is_nonzero)
    largest = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        largest = max(largest, abs(values[k]))
    left[i] = factor_for(team_max(largest))


@RowKernel
def _scale_columns(
    j: int, offsets: Array, rows: Array, sources: Array, values: Array, left: Array, right: Array, has_small: Array
) -> None:
    largest, diagonal = 0.0, 0.0
    for k in share(offsets[j], offsets[j + 1]):
        size = abs(values[sources[k]]) * left[rows[k]]
        largest, diagonal = max(largest, size), size if rows[k] == j else diagonal
    largest, diagonal = team_max(largest), team_max(diagonal)
    right[j] = factor_for(largest)
    if not diagonal > _SMALL * largest:
        has_small[0] = 1


@RowKernel
def _scale_diagonal(i: int, offsets: Array, columns: Array, values: Array, factors: Array, is_nonzero: Array) -> None:
    _mark_nonzeros(i, offsets, values, is_nonzero)
    factors[i] = diagonal_factor(i, offsets, columns, values)

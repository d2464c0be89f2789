"""Scalings and orders under which a matrix factorises safely. They are found on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.factorization.patterns import rows_of
from psbd.formats import CSR, Sorting
from psbd.fusion import Chain, LinearMap, Permutation, Scaling, Scratch, run_twin

_SMALL = 0.01  # of a diagonal entry, once the largest in each row and column is 1
_WIDEST_PRICE = 100.0  # as a logarithm. Prices can grow along a chain of rows, until their factors would overflow


class Arrangement:
    """B = (diag(left) A diag(right))[rows][:, columns], for every A on one pattern."""

    def __init__(self, A: CSR, rows: Any, columns: Any, left: Any, right: Any) -> None:
        backend, xp = A.backend, A.backend.xp
        self.rows, self._left, self._right = map(backend.asarray, (rows, left, right))
        self._places = xp.argsort(backend.asarray(columns))
        self._sorting = Sorting(backend, A.shape, xp.argsort(self.rows)[rows_of(A)], self._places[A.columns])
        self._backend = backend

    @classmethod
    def symmetric(cls, A: CSR) -> "Arrangement":
        """Return the scaling to a unit diagonal, in reverse Cuthill-McKee (RCM) order."""
        S, of_entries = _magnitudes(A)
        diagonal, largest = S.diagonal(), np.exp(-_least(-np.log(S.data), of_entries, A.shape[0]))
        factors = 1 / np.sqrt(np.where(diagonal > 1e-30 * largest, diagonal, largest))
        order = _rcm(S)
        return cls(A, order, order, factors, factors)

    @classmethod
    def mc64(cls, A: CSR, banded: bool, trusts_diagonal: bool = False) -> "Arrangement":
        """MC64: bring the entries with the largest product to the diagonal, scaled to 1 with the others at most 1
        (Olschowka and Neumaier, 1996; Duff and Koster, 2001). Rows that no column is left for fill the gaps.

        With `trusts_diagonal`, one that has no small entry stays. A matching would tear a mesh apart for little gain.
        """
        (S, of_entries), n = _magnitudes(A), A.shape[0]
        logs = -np.log(S.data)
        row_logs = _least(logs, of_entries, n)
        column_logs = _least(logs - row_logs[of_entries], S.indices, n)
        costs, rows = logs - row_logs[of_entries] - column_logs[S.indices], np.arange(n)

        if not trusts_diagonal or (costs[S.indices == of_entries] < -np.log(_SMALL)).sum() < n:
            prices = np.zeros(n), np.zeros(n)
            arguments = S.indptr, S.indices, costs, *map(Scratch, prices)
            run_twin(cpu_backend(), Twin("psbd.factorization.host", "cheapest_matching"), arguments, rows)
            rows[rows < 0] = np.setdiff1d(np.arange(n), rows)
            if np.abs(prices).max(initial=0) < _WIDEST_PRICE:
                column_logs += prices[1]
                row_logs = _least(logs - column_logs[S.indices], of_entries, n)
        order = _rcm(S[rows]) if banded else np.arange(n)
        return cls(A, rows[order], order, *(np.exp(np.clip(side, -700, 700)) for side in (row_logs, column_logs)))

    def of(self, A: CSR) -> CSR:
        return self._sorting.matrix(A.values * self._left[rows_of(A)] * self._right[A.columns])

    def around(self, inverse: LinearMap) -> LinearMap:
        """Return A's inverse, given B's."""
        before, after = Permutation(self._backend, self.rows), Permutation(self._backend, self._places)
        return Chain(Scaling(self._left), before, inverse, after, Scaling(self._right))


def _least(values: NDArray[Any], groups: NDArray[Any], count: int) -> NDArray[Any]:
    """Return each group's least value, or 0 if it has none."""
    least = np.full(count, np.inf)
    np.minimum.at(least, groups, values)
    return np.where(least < np.inf, least, 0)


def _magnitudes(A: CSR) -> tuple[Any, NDArray[Any]]:
    """Return the magnitudes of the entries that are not zero as a SciPy matrix, and the row of each."""
    S = abs(A.to_scipy())
    S.eliminate_zeros()
    return S, np.repeat(np.arange(A.shape[0]), np.diff(S.indptr))


def _rcm(S: Any) -> NDArray[Any]:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return reverse_cuthill_mckee(S).astype(np.int64) if S.shape[0] else np.arange(0)

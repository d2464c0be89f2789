"""MC64: the matching of rows to columns with the largest product, and its scaling. The host finds it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.formats import CSR
from psbd.fusion import Scratch, run_twin
from psbd.utils.dtypes import widened

_WIDEST_PRICE = 100.0  # as a logarithm. Prices can grow along a chain of rows, until their factors would overflow
_LARGEST_LOG = 700.0  # of a scaling's factor


def mc64(A: CSR) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the row of each column, and the factors of the rows and of the columns.

    They scale the matched entries to 1, and the others to at most 1 (Olschowka and Neumaier, 1996; Duff and Koster,
    2001). Rows that no column is left for fill the gaps.
    """
    (S, of_entries), n = _magnitudes(A), A.shape[0]
    logs = -np.log(S.data)
    row_logs = _least(logs, of_entries, n)
    column_logs = _least(logs - row_logs[of_entries], S.indices, n)
    costs, rows = logs - row_logs[of_entries] - column_logs[S.indices], np.arange(n)

    prices = np.zeros(n), np.zeros(n)
    arguments = S.indptr, S.indices, costs, *map(Scratch, prices)
    run_twin(cpu_backend(), Twin("psbd.factorization.host", "cheapest_matching"), arguments, rows)
    rows[rows < 0] = np.setdiff1d(np.arange(n), rows)
    if np.abs(prices).max(initial=0) < _WIDEST_PRICE:
        column_logs += prices[1]
        row_logs = _least(logs - column_logs[S.indices], of_entries, n)
    left, right = (np.exp(np.clip(side, -_LARGEST_LOG, _LARGEST_LOG)) for side in (row_logs, column_logs))
    return rows, left, right


def _least(values: NDArray[Any], groups: NDArray[Any], count: int) -> NDArray[Any]:
    """Return each group's least value, or 0 if it has none."""
    least = np.full(count, np.inf)
    np.minimum.at(least, groups, values)
    return np.where(least < np.inf, least, 0)


def _magnitudes(A: CSR) -> tuple[Any, NDArray[Any]]:
    """Return the magnitudes of the entries that are not zero as a SciPy matrix, and the row of each."""
    S = abs(A.to_scipy().astype(widened(A.dtype), copy=False))
    S.eliminate_zeros()
    return S, np.repeat(np.arange(A.shape[0]), np.diff(S.indptr))

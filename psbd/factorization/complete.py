"""An exact factorisation by SuperLU on the host, as a stage that runs on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from psbd.backend import Array, Backend, cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.factorization.triangular_inverses import Substitution
from psbd.formats import CSR
from psbd.fusion import Chain, LinearMap, Permutation, Scaling, run_twin
from psbd.utils.dtypes import DType, widened
from psbd.utils.errors import InputError

MOST_ROWS = 200_000
_SHIFTS = (0.0, 1e-12, 1e-8)  # of the diagonal, against its row
_COPIES = 3  # of the factors that the host holds at once: SuperLU's, SciPy's, and those by rows
_TINY = 1e-30  # of a pivot, against its row


def require_small(rows: int, entries: int, most_entries: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"lu takes at most {MOST_ROWS:,} rows, not {rows:,}: use ilut")
    if entries > most_entries:
        raise InputError(
            f"the factors of lu could have more than its limit of {most_entries:,} entries: use ilut, or raise "
            "max_entries in psbd.LU"
        )


class CompleteFactoriser:
    """Factorises matrices on one pattern, in double precision. A later one reuses the column order of the first.

    A constant null space is pinned, and the diagonal of any other singular matrix is shifted slightly.
    `numbers` are those of the rows in messages. `is_only_rank` says that no other rank factorises meanwhile.
    """

    def __init__(self, most_entries: int, numbers: Callable[[Array], Array], is_only_rank: bool = False) -> None:
        self._most_entries, self._numbers, self._is_only_rank = most_entries, numbers, is_only_rank
        self._order: Any = None

    def __call__(self, A: CSR) -> LinearMap:
        from scipy.sparse import csr_array, diags_array, eye_array, tril, triu

        backend, n = A.backend, A.shape[0]
        require_small(n, A.nnz, self._most_entries)
        if not n:
            return Chain()
        S = A.to_scipy().astype(widened(A.dtype))
        if self._order is None:
            self._order = self._column_order(csr_array((np.ones(S.nnz), S.indices, S.indptr), S.shape), S.dtype)
        largest = abs(S).max(axis=1).toarray().ravel()
        with np.errstate(over="ignore"):
            left = 1 / np.where(largest > 0, largest, 1)
        S = _pinned(diags_array(left) @ S, float(np.finfo(A.dtype).eps))
        for shift in _SHIFTS if np.isfinite(left).all() else ():
            if factors := _factorised((S + shift * eye_array(n)).tocsc()[:, self._order]):
                break
        else:
            row = self._numbers(backend.xp.asarray([largest.argmin()])).item()
            raise InputError(f"lu finds the matrix singular; row {row}, counting from 0, has the smallest entries")

        L, U, pivots, rows, places = factors
        return Chain(
            Scaling(backend.asarray(left)),
            Permutation(backend, backend.asarray(rows)),
            Substitution(_on_device(backend, tril(L, -1)), lower=True),
            Substitution(_on_device(backend, triu(U, 1) @ diags_array(1 / pivots)), lower=False),
            Scaling(backend.asarray(1 / pivots)),
            Permutation(backend, backend.asarray(places[np.argsort(self._order)])),
        )

    def _column_order(self, pattern: Any, dtype: DType) -> Any:
        """Return COLAMD's order, unless the factors could be too large, also for the host's memory.

        Whatever the pivots, neither factor outgrows the Cholesky factor of A* A (George and Ng, 1985).
        """
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import spilu

        n, count = pattern.shape[0], np.empty(1, np.int64)
        dominant = (pattern + 4 * n * eye_array(n)).tocsc()
        order = np.argsort(spilu(dominant, drop_tol=1, diag_pivot_thresh=0).perm_c)  # SciPy's one way to COLAMD
        ordered = dominant[:, order]
        arguments = ordered.indptr, ordered.indices, n, self._most_entries // 2
        run_twin(cpu_backend(), Twin("psbd.factorization.host", "count_normal_factor"), arguments, count)
        entries = 2 * int(count[0])
        require_small(n, entries, self._most_entries)
        size, what = _COPIES * entries * (dtype.itemsize + 4), f"lu, whose factors could have {entries:,} entries,"
        cpu_backend().require_memory(size, what, self._is_only_rank)
        return order


def _pinned(S: Any, epsilon: float) -> Any:
    """Double one diagonal entry in each part of the graph whose rows sum to zero. The rows' largest entries are 1.

    The inverse then solves any consistent system. A pivot that is only rounding would blow up the constants.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.csgraph import connected_components

    if not (is_balanced := abs(S.sum(axis=1)) <= 4 * epsilon * abs(S).sum(axis=1)).any():
        return S
    _, parts = connected_components(S != 0, directed=False)
    firsts = np.unique(parts, return_index=True)[1][np.bincount(parts, ~is_balanced) == 0]
    return S + diags_array(S.diagonal() * np.isin(np.arange(parts.size), firsts))


def _factorised(S: Any) -> tuple[Any, ...] | None:
    """Return L, U, the pivots, the order of the rows and the places of the columns, or None if S is singular."""
    from scipy.sparse.linalg import splu

    try:
        lu = splu(S, permc_spec="NATURAL")
    except RuntimeError:
        return None
    L, U = lu.L, lu.U
    is_sound = np.isfinite(U.data).all() and abs(U.diagonal()).min() > _TINY
    return (L, U, U.diagonal(), np.argsort(lu.perm_r), lu.perm_c) if is_sound else None


def _on_device(backend: Backend, S: Any) -> CSR:
    S = S.tocsr().sorted_indices()
    return CSR(backend, S.shape, *map(backend.asarray, (S.indptr, S.indices, S.data)))

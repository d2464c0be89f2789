"""The direct solve on the last level."""

import numpy as np

from psbd.algebra.strips import Strip
from psbd.backend import Array


def inverse(A: Strip, mass: Array, noise: float, definite: bool) -> tuple[Strip, float]:
    """Return the dense inverse of a small matrix, and its least eigenvalue above `noise`. Collective.

    Eigenvalues are taken against the masses, so they are like those of the finest level. The ones below `noise` are
    a null space, which is not amplified. With `definite`, the others count by their magnitudes.
    """
    ctx, desc, result, least = A.ctx, A.row_desc, None, 1.0
    backend, size, owned = ctx.backend, desc.size, desc.owned
    offsets, columns, values, mass = map(
        backend.to_host, (A.csr.row_offsets, A.columns.to_global(A.csr.columns), A.csr.values, mass)
    )
    parts = np.repeat(owned, np.diff(offsets)), columns, values, owned, mass
    rows, columns, values, order, mass = (ctx.comm.collect(part) for part in parts)
    if ctx.rank == 0:
        weights, dense = np.empty(size), np.zeros((size, size), values.dtype)
        weights[order] = 1 / np.sqrt(np.where(mass > 0, mass, 1))
        dense[rows, columns] = weights[rows] * values * weights[columns]
        result, least = _plainly(dense, definite) or _by_eigenvalues(dense, noise, definite)
        result = weights[:, None] * result * weights
    result, least = ctx.comm.broadcast((result, least))
    assert result is not None
    arrays = size * np.arange(owned.size + 1), np.tile(np.arange(size), owned.size), result[owned].ravel()
    offsets, columns, values = map(backend.asarray, arrays)
    return Strip.of_global(offsets, columns, values, desc, desc), least


def _plainly(dense: Array, definite: bool) -> tuple[Array, float] | None:
    """Return the inverse and a bound on the least eigenvalue, if the matrix is far from singular."""
    try:
        if definite:
            np.linalg.cholesky(dense)
        result = np.linalg.inv(dense)
    except np.linalg.LinAlgError:
        return None
    size = float(abs(result).sum(axis=1).max(initial=1))
    return (result, 1 / size) if size < 1e7 else None


def _by_eigenvalues(dense: Array, noise: float, definite: bool) -> tuple[Array, float]:
    if definite:
        eigenvalues, U = np.linalg.eigh(dense + dense.conj().T)
        sizes, V = abs(eigenvalues) / 2, U.conj().T
    else:
        U, sizes, V = np.linalg.svd(dense)
    largest = max(float(sizes.max(initial=0)), noise)
    sizes = np.where(sizes > noise * max(1, largest), sizes, largest)
    return V.conj().T / sizes @ U.conj().T, float(sizes.min(initial=1))

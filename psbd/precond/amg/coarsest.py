"""The direct solve on the last level."""

import numpy as np

from psbd.backend import Array
from psbd.matrices.algebra.distributed_csr import DistributedCSR


def inverse(A: DistributedCSR, mass: Array, noise: float, definite: bool) -> tuple[DistributedCSR, float, bool]:
    """Return the dense inverse of a small matrix, its least eigenvalue above `noise`, and whether any is below.

    Eigenvalues are taken against the masses, so they are like those of the finest level. The ones below `noise` are
    a null space, which is not amplified. With `definite`, the others count by their magnitudes. Collective.
    """
    ctx, desc, result, least, is_singular = A.ctx, A.row_desc, None, 1.0, False
    backend, size, owned = ctx.backend, desc.size, desc.owned
    offsets, columns, values, mass = map(
        backend.to_host, (A.csr.row_offsets, A.columns.to_global(A.csr.columns), A.csr.values, mass)
    )
    parts = np.repeat(owned, np.diff(offsets)), columns, values, owned, mass
    rows, columns, values, order, mass = (ctx.comm.gatherv(part) for part in parts)
    if ctx.rank == 0:
        weights, dense = np.empty(size), np.zeros((size, size), values.dtype)
        weights[order] = 1 / np.sqrt(np.where(mass > 0, mass, 1))
        dense[rows, columns] = weights[rows] * values * weights[columns]
        result, least, nullity = _plainly(dense, definite) or _by_eigenvalues(dense, noise, definite)
        is_singular = nullity > int((~dense.any(axis=1)).sum())  # an empty row may stand for a dependent mode
        result = weights[:, None] * result * weights
    result, least, is_singular = ctx.comm.broadcast((result, least, is_singular))
    assert result is not None
    arrays = size * np.arange(owned.size + 1), np.tile(np.arange(size), owned.size), result[owned].ravel()
    offsets, columns, values = map(backend.asarray, arrays)
    return DistributedCSR.of_global(offsets, columns, values, desc, desc), least, is_singular


def _plainly(dense: Array, definite: bool) -> tuple[Array, float, int] | None:
    """Return the inverse, a bound on the least eigenvalue and the nullity, if the matrix is far from singular."""
    try:
        if definite:
            np.linalg.cholesky(dense)
        result = np.linalg.inv(dense)
    except np.linalg.LinAlgError:
        return None
    size = float(abs(result).sum(axis=1).max(initial=1))
    return (result, 1 / size, 0) if size < 1e7 else None


def _by_eigenvalues(dense: Array, noise: float, definite: bool) -> tuple[Array, float, int]:
    if definite:
        eigenvalues, U = np.linalg.eigh(dense + dense.conj().T)
        sizes, V = abs(eigenvalues) / 2, U.conj().T
    else:
        U, sizes, V = np.linalg.svd(dense)
    largest = max(float(sizes.max(initial=0)), noise)
    is_null = sizes <= noise * max(1, largest)
    sizes = np.where(is_null, largest, sizes)
    return V.conj().T / sizes @ U.conj().T, float(sizes.min(initial=1)), int(is_null.sum())

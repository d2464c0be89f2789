"""The patterns of the SpMV benchmark, as CuPy CSR matrices."""

from collections.abc import Callable
from typing import Any

import cupy
import cupyx.scipy.sparse as sparse
import numpy as np
import suites
from peers import peer_matrix

import psbd


def _joined(rows: Any, columns: Any, n: int) -> Any:
    return psbd.formats.from_triplets(rows, columns, cupy.ones(rows.shape), (n, n), "csr").to_cupy()


def mesh(points: int, block: int) -> Any:
    """The graph of `diffusion.neighbours`, with a full block for each entry."""
    edges, inside = sparse.csr_matrix(suites.system(f"neighbours:{points}")[0]).tocoo(), cupy.arange(block * block)
    rows, columns = (block * ends[:, None] for ends in (edges.row, edges.col))
    return _joined(rows + inside // block, columns + inside % block, block * points)


def rmat(scale: int) -> Any:
    """R-MAT with 16 edges a vertex and the probabilities 0.57, 0.19, 0.19 and 0.05, duplicates merged."""
    rng, rows, columns = cupy.random.default_rng(0), 0, 0
    for _ in range(scale):
        quadrant = cupy.searchsorted(cupy.array([0.57, 0.76, 0.95]), rng.random(16 << scale))
        rows, columns = 2 * rows + quadrant // 2, 2 * columns + quadrant % 2
    return _joined(rows, columns, 1 << scale)


PATTERNS: dict[str, Callable[[], Any]] = {
    "stencil7": lambda: peer_matrix("poisson3d:256", psbd.Context(device="cuda")),
    "stencil27": lambda: peer_matrix("poisson27:160", psbd.Context(device="cuda")),
    "mesh": lambda: mesh(4_000_000, block=1),
    "mesh3": lambda: mesh(600_000, block=3),
    "rmat": lambda: rmat(22),
}


def random_values(shape: Any, dtype: Any) -> Any:
    """Return numbers whose parts lie in [0, 1)."""
    real, imaginary = (cupy.random.default_rng(seed).random(shape) for seed in (1, 2))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def with_random_values(pattern: Any, dtype: Any) -> Any:
    return sparse.csr_matrix((random_values(pattern.nnz, dtype), pattern.indices, pattern.indptr), pattern.shape)

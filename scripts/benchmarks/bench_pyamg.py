"""Time CG with multigrid beside PyAMG's smoothed aggregation, on one CPU rank. It needs pyamg.

Both have default options and the same near null space, start from zero and stop at 1e-8.
A cell has the median seconds of a warm set-up and solve, and the iterations.
"""

from typing import Any

import numpy as np
import pyamg
import scipy.sparse as sp
from measuring import print_head, print_row, wall_seconds
from scipy.spatial import Delaunay

import psbd


def tetrahedra(count: int) -> Any:
    """Linear elements for the Laplacian on random points in a cube, with those near its faces fixed."""
    points = np.random.default_rng(0).random((count, 3))
    cells = Delaunay(points).simplices
    edges = points[cells[:, 1:]] - points[cells[:, :1]]
    gradients = np.linalg.inv(edges).transpose(0, 2, 1)
    gradients = np.concatenate([-gradients.sum(axis=1, keepdims=True), gradients], axis=1)
    stiffness = gradients @ gradients.transpose(0, 2, 1) * abs(np.linalg.det(edges))[:, None, None] / 6
    S = sp.csr_array((stiffness.ravel(), (np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel())))
    free = np.flatnonzero(abs(points - 0.5).max(axis=1) < 0.47)
    return S[free][:, free]


def compare(name: str, A: psbd.Matrix, b: psbd.Vector) -> None:
    whole, rhs, (vectors, block_size) = A.gather(), b.local, A.blocks.near_nullspace or (None, 1)
    S = sp.csr_array((whole.data, whole.indices.astype(np.int32), whole.indptr.astype(np.int32)))
    S = S.tobsr((block_size, block_size)) if block_size > 1 else S
    residuals: list[float] = []

    def by_pyamg() -> Any:
        solver = pyamg.smoothed_aggregation_solver(S, vectors and vectors.local)
        return solver.solve(rhs, tol=1e-8, accel="cg", maxiter=1000, residuals=residuals)

    result = psbd.solve(A, b, "cg", "amg")
    if any(not np.linalg.norm(rhs - S @ x) <= 1.01e-8 * np.linalg.norm(rhs) for x in (by_pyamg(), result.x.local)):
        raise SystemExit(f"a solution of {name} misses the tolerance")
    peers, ours = wall_seconds([by_pyamg, lambda: psbd.solve(A.copy(), b, "cg", "amg")], A.ctx, runs=3)
    times = f"{peers:.2f} ({len(residuals) - 1})", f"{ours:.2f} ({result.iterations})"
    print_row(name, f"{A.shape[0]:,}", *times, f"{peers / ours:.2f}")


def main() -> None:
    ctx = psbd.Context(device="cpu")
    print(f"PyAMG {pyamg.__version__}")
    print_head(ctx, "Problem", "Rows", "PyAMG", "psbd", "Speed-up")
    for name in ("anisotropic3d:64", "jumps3d:64", "elasticity3d:32"):
        compare(name, *psbd.gallery.problem(name, ctx))
    A = psbd.Matrix.from_global(tetrahedra(200_000), ctx)
    compare("Tetrahedra on random points", A, psbd.Vector.from_local(np.ones(A.shape[0]), A.row_desc))


if __name__ == "__main__":
    main()

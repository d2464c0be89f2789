"""Time sparse products and transposes on one rank beside CuPy's (on a GPU) or SciPy's, warm, and check them."""

import argparse
from collections.abc import Callable
from typing import Any

from measuring import peer_matrix, print_head, print_row, wall_seconds

import psbd


def compare(ctx: psbd.Context, title: str, ours: Callable[[], psbd.Matrix], peers: Callable[[], Any]) -> None:
    C, expected = ours(), peers()
    x = psbd.Vector.from_local(ctx.backend.xp.random.random(C.shape[1]), C.col_desc)
    if not abs((C @ x).local - expected @ x.local).max() < 1e-12 * C.norm(float("inf")):
        raise SystemExit(f"{title} is wrong")
    entries = C.nnz
    del C, expected
    our_time, peer_time = wall_seconds([ours, peers], ctx, runs=3)
    print_row(
        title,
        f"{entries / 1e6:.0f} M",
        f"{peer_time * 1e3:.1f}",
        f"{our_time * 1e3:.1f}",
        f"{peer_time / our_time:.2f}",
    )


def operations(ctx: psbd.Context, name: str) -> None:
    """P is a smoothed prolongator: A times the matrix that joins the grid's points in cubes of 27."""
    xp, n = ctx.backend.xp, int(name.partition(":")[2])
    A, S = psbd.gallery.problem(name, ctx, "csr").A, peer_matrix(name, ctx)
    points, coarse = xp.arange(n**3), -(-n // 3)
    cubes = points % n // 3 + coarse * (points // n % n // 3 + coarse * (points // n**2 // 3))
    Q = S @ type(S)((xp.ones(n**3), (points, cubes)))
    AQ, R = S @ Q, Q.T.tocsr()
    P, AP, PT = (psbd.Matrix.from_global(matrix, ctx, "csr") for matrix in (Q, AQ, R))
    compare(ctx, f"{name}: A A", lambda: A.matmul(A, "csr"), lambda: S @ S)
    compare(ctx, f"{name}: A P", lambda: A.matmul(P, "csr"), lambda: S @ Q)
    compare(ctx, f"{name}: Pᵀ (A P)", lambda: PT.matmul(AP, "csr"), lambda: R @ AQ)
    compare(ctx, f"{name}: Pᵀ", lambda: P.transpose(format="csr"), lambda: Q.T.tocsr())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    ctx = psbd.Context(device=parser.parse_args().device)
    on_gpu = ctx.device == "cuda"
    print_head(ctx, "Operation", "Entries", f"{'CuPy' if on_gpu else 'SciPy'}, ms", "psbd, ms", "Speed-up")
    for name in ("poisson3d:200", "poisson27:100") if on_gpu else ("poisson3d:100", "poisson27:50"):
        operations(ctx, name)


if __name__ == "__main__":
    main()

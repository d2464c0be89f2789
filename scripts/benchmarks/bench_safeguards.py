"""Time what a default solve pays for being right on rows of different sizes and on singular systems. One rank.

Each case is a set-up and a solve with a matrix that is new to psbd, warm, to 1e-8. The first has the 7-point
Laplacian as it is. The others change its diagonal: to a penalty of 1e30 on the boundary, or to Neumann conditions, with
a b whose mean is 1e-9 of its size.
"""

import argparse
import statistics
import time

from measuring import print_head, print_row

import psbd


def changed(A: psbd.Matrix, addends: psbd.Vector) -> psbd.Matrix:
    B, rows = A.copy(), A.row_desc.owned
    B.updater(rows, rows).set((A.diagonal() + addends).local)
    return B


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[64, 128, 256])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Grid", "Preconditioner", "Dirichlet, ms (iterations)", "Penalty", "Neumann")
    for size in options.sizes:
        A, _ = psbd.gallery.problem(f"poisson3d:{size}", ctx)
        boundary = A.row_sums()
        b = psbd.Vector.from_local(ctx.backend.xp.random.default_rng(0).standard_normal(A.shape[0]), A.row_desc)
        cases = [(0 * boundary, b), (1e30 * boundary, b + 1e30 * boundary), (-boundary, b + (1e-9 - b.sum() / b.size))]
        for preconditioner in ("amg", "jacobi"):
            cells = []
            for addends, rhs in cases:
                times = []
                for _ in range(options.runs + 1):
                    B = changed(A, addends)
                    ctx.backend.synchronize()
                    began = time.perf_counter()
                    result = psbd.solve(B, rhs, "cg", preconditioner)
                    times.append(time.perf_counter() - began)
                cells.append(f"{statistics.median(times[1:]) * 1e3:,.1f} ({result.iterations})")
            print_row(f"{size}³", preconditioner, *cells)


if __name__ == "__main__":
    main()

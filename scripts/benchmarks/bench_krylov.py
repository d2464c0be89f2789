"""On one rank, time an iteration of BiCGSTAB and of GMRES(30) beside CuPy's or SciPy's, and then whole solves.

An iteration's time is the difference between two runs without a preconditioner, over their 60 more iterations.
A whole solve goes to 1e-8, warm, and sets its preconditioner up anew.
"""

import argparse
import importlib
import statistics
from functools import partial
from typing import Any

from measuring import peer_matrix, print_head, print_row, wall_seconds

import psbd

METHODS = "bicgstab", "gmres"


def compare_iterations(A: psbd.Matrix, b: psbd.Vector, S: Any, method: str, runs: int) -> None:
    ctx, is_cupy = A.ctx, A.ctx.device == "cuda"
    peer = getattr(importlib.import_module(f"{'cupyx.' * is_cupy}scipy.sparse.linalg"), method)
    solver = psbd.Solver(A, method, "none", rtol=0)

    def ours(iterations: int) -> Any:
        result = solver.solve(b, maxiter=iterations, check=False)
        if result.iterations != iterations:
            raise SystemExit(result.message)
        return result.x.local

    def peers(iterations: int) -> Any:
        if method == "bicgstab":
            return peer(S, b.local, rtol=0, maxiter=iterations)[0]
        return peer(S, b.local, rtol=0, restart=30, maxiter=iterations if is_cupy else iterations // 30)[0]

    steps, norm = 5 if method == "bicgstab" else 30, ctx.backend.xp.linalg.norm  # BiCGSTAB amplifies rounding
    if not norm(ours(steps) - peers(steps)) <= 1e-6 * norm(ours(steps)):
        raise SystemExit(f"the iterates of {method} differ from the peer's")
    times = wall_seconds([partial(run, count) for run in (peers, ours) for count in (30, 90)], ctx, runs)
    peer_time, our_time = (times[1] - times[0]) / 60, (times[3] - times[2]) / 60
    print_row(method, f"{peer_time * 1e6:,.0f}", f"{our_time * 1e6:,.0f}", f"{peer_time / our_time:.2f}")


def time_solve(A: psbd.Matrix, b: psbd.Vector, method: str, name: str, M: Any, runs: int) -> None:
    times = []
    for _ in range(runs + 1):
        result = psbd.solve(A, b, method, M)
        times.append((result.setup_seconds, result.solve_seconds, result.setup_seconds + result.solve_seconds))
    medians = (f"{statistics.median(column) * 1e3:,.0f}" for column in zip(*times[1:], strict=True))
    print_row(method, name, result.iterations, *medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", nargs="?", default="convection3d:200")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    (A, b), S = psbd.gallery.problem(options.problem, ctx), peer_matrix(options.problem, ctx)
    print_head(ctx, "Method", f"{'CuPy' if ctx.device == 'cuda' else 'SciPy'}, µs", "psbd, µs", "Speed-up")
    for method in METHODS:
        compare_iterations(A, b, S, method, options.runs)
    print_head(ctx, "Method", "Preconditioner", "Iterations", "Set-up, ms", "Solve, ms", "Both, ms")
    choices = {"`jacobi`": "jacobi", "`ilu`": "ilu", "`ILU(sweeps=0)`": psbd.ILU(sweeps=0), "`ainv`": "ainv"}
    for method in METHODS:
        for name, M in choices.items():
            time_solve(A, b, method, name, M, options.runs)


if __name__ == "__main__":
    main()

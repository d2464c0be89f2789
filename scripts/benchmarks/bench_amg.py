"""Time multigrid with default options, warm, in float64 to 1e-8. Each time is a median.

A set-up is `psbd.Solver(A)`, with the probes of `auto`. A refresh is how much longer a solve takes after new values.
Peak memory is that of all arrays in use during a set-up on a GPU, the matrix included.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from measuring import print_head, print_row, wall_seconds

import psbd


def peak_bytes(work: Callable[[], object]) -> int:
    import cupy

    pool, peak = cupy.get_default_memory_pool(), 0

    def allocate(size: int) -> Any:
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        work()
    return peak


def measure(A: psbd.Matrix, b: psbd.Vector) -> tuple[psbd.Result, list[float]]:
    """Return a result, and the seconds of its set-up, its solve and a refresh."""
    solver = psbd.Solver(A)
    result = solver.solve(b)
    if result.preconditioner != "amg" or not (b - A @ result.x).norm() <= 1e-8 * b.norm():
        raise SystemExit(f"multigrid did not solve it: {result.message}")
    A.scale(1)
    first, second = wall_seconds([partial(solver.solve, b)] * 2, A.ctx, runs=1)
    del solver
    A.scale(1)
    return result, [result.setup_seconds, result.solve_seconds, first - second]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["poisson3d:128", "poisson3d:256", "poisson27:160"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--partition", default="block")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    if ctx.rank == 0:
        times = "Set-up, ms", "Solve, ms", "Both, ms", "Refresh, ms"
        print_head(ctx, "Problem", "Iterations", "Operator complexity", *times, "Peak memory over CSR")
    for name in options.problems:
        A, b = psbd.gallery.problem(name, ctx, partition=options.partition)
        iterations, hierarchy = (result := measure(A, b)[0]).iterations, result.hierarchy
        del result
        runs = [measure(A, b)[1] for _ in range(options.runs)]
        setup, solve, refresh = (1e3 * statistics.median(seconds) for seconds in zip(*runs, strict=True))
        csr_bytes = (12 * A.nnz + 4 * A.shape[0]) / ctx.size
        peak = f"{peak_bytes(partial(psbd.Solver, A)) / csr_bytes:.2f}" if ctx.device == "cuda" else ""
        if ctx.rank == 0 and hierarchy:
            cells = (f"{milliseconds:,.1f}" for milliseconds in (setup, solve, setup + solve, refresh))
            print_row(name, iterations, f"{hierarchy.operator_complexity:.2f}", *cells, peak)
        del A, b


if __name__ == "__main__":
    main()

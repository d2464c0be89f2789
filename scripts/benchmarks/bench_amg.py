"""Time multigrid with no options, warm, in float64 to 1e-8. Each time is the best of three, as hypre's were.

Without names it runs the suite of diffusion.py, beside hypre's recorded times. Times are in milliseconds.
Peak memory is that of all arrays in use during a set-up on a GPU, the matrix and b included, over the matrix in CSR.
"""

from typing import Any

import diffusion
import suites
from measuring import new_parser, print_head, print_mean, print_row, rounded, time_solver

import psbd


def peak_memory(A: psbd.Matrix) -> float:
    import cupy

    pool, peak = cupy.get_default_memory_pool(), 0

    def allocate(size: int) -> Any:
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        psbd.Solver(A)
    return peak * A.ctx.size / (12 * A.nnz + 4 * A.shape[0])


def main() -> None:
    options = new_parser(__doc__, runs=3, problems=diffusion.SUITE).parse_args()
    ctx, speedups = psbd.Context(device=options.device), []
    has_peer = set(options.problems) <= set(diffusion.SUITE)
    titles = ["hypre", "psbd", "Speed-up"] if has_peer else ["psbd"]
    print_head(ctx, "Problem", "Rows", *titles, "New values", "Operator complexity", "Peak memory")
    for name, A, b in suites.available(options.problems, ctx):
        peak = f"{peak_memory(A):.2f}" if ctx.device == "cuda" else ""
        times = time_solver(A, b, options.runs)
        if not times.result.hierarchy:
            raise SystemExit(f"multigrid did not solve {name}: {times.result.message}")
        cells = [str(times)]
        if has_peer:
            hypre = diffusion.SUITE[name]
            speedups.append(hypre.total / times.total)
            cells = [str(hypre), *cells, f"{speedups[-1]:.2f}"]
        complexity = times.result.hierarchy.operator_complexity
        print_row(name, f"{A.shape[0]:,}", *cells, rounded(times.new_values), f"{complexity:.2f}", peak)
        del A, b, times  # which would count in the next peak
    if speedups:
        print_mean(speedups, blanks_before=3, blanks_after=3)


if __name__ == "__main__":
    main()

"""Time a solver that is set up, for one random right-hand side and for several. These are warm medians, in ms.

The problems are those of suites.py. Without names it takes the four for a GPU, or the one for the CPU.
"""

from functools import partial

import numpy as np
import suites
from measuring import new_parser, print_head, print_row, rounded, wall_seconds

import psbd

_PROBLEMS = {"cuda": ["poisson3d:160", "bracket:1", "poisson2d:100", "poisson3d:22"], "cpu": ["poisson2d:448"]}


def measure(solver: psbd.Solver, count: int, runs: int) -> tuple[int, float, float]:
    """Return the most iterations, and the seconds for one right-hand side and for all."""
    A, ctx = solver.A, solver.ctx
    entries = np.random.default_rng(ctx.rank).standard_normal((A.row_desc.local_size, count))
    B = psbd.MultiVector.from_local(entries, A.row_desc)
    results = [solver.solve(B[0]), *solver.solve(B)]
    if not all((b - A @ result.x).norm() <= 1e-8 * b.norm() for b, result in zip(B, results[1:], strict=True)):
        raise SystemExit("a residual is too large")
    one, several = wall_seconds([partial(solver.solve, b) for b in (B[0], B)], ctx, runs)
    return max(result.iterations for result in results), one, several


def main() -> None:
    parser = new_parser(__doc__, runs=15, problems=[])
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--method", default="cg")
    parser.add_argument("--preconditioner", default="amg")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", "Rows", "Iterations", "One", f"{options.count} together", "In single solves")
    for name, A, _ in suites.available(options.problems or _PROBLEMS[ctx.device], ctx):
        solver = psbd.Solver(A, options.method, options.preconditioner)
        iterations, one, several = measure(solver, options.count, options.runs)
        times = rounded(1e3 * one), rounded(1e3 * several), f"{several / one:.1f}"
        print_row(name, f"{A.shape[0]:,}", iterations, *times)


if __name__ == "__main__":
    main()

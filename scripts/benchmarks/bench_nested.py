"""Time a solver as the preconditioner of flexible CG, warm, to 1e-8. One rank.

The inner solver takes a few iterations of CG. It runs inside the outer graph, or is called by the host through a
function, or is set up anew at each call.
"""

import argparse
from functools import partial

from measuring import print_head, print_row, wall_seconds

import psbd

CASES = [("poisson3d:32", "amg", 2), ("poisson3d:128", "amg", 2), ("poisson3d:64", "jacobi", 10)]


def compare(ctx: psbd.Context, name: str, preconditioner: str, maxiter: int, runs: int) -> None:
    A, b = psbd.gallery.problem(name, ctx)
    inner = psbd.Solver(A, "cg", preconditioner, maxiter=maxiter)

    def by_host(r: psbd.Vector) -> psbd.Vector:
        return inner.solve(r, check=False).x

    def anew(r: psbd.Vector) -> psbd.Vector:
        return psbd.solve(A, r, "cg", preconditioner, maxiter=maxiter, check=False).x

    solvers = [psbd.Solver(A, "fcg", M) for M in (inner, by_host, anew)]
    iterations = [solver.solve(b).iterations for solver in solvers]
    times = wall_seconds([partial(solver.solve, b) for solver in solvers], ctx, runs)
    cells = (f"{seconds * 1e3:,.1f} ({count})" for seconds, count in zip(times, iterations, strict=True))
    print_row(name, f"{maxiter} with `{preconditioner}`", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", "Inner iterations", "In the graph, ms", "Through a function, ms", "Set up anew, ms")
    for name, preconditioner, maxiter in CASES:
        compare(ctx, name, preconditioner, maxiter, options.runs)


if __name__ == "__main__":
    main()

"""Time whole, warm CG solves on one rank beside CuPy's (on a GPU) or SciPy's (on the CPU), to 1e-8.

psbd's time is that of a `Solver` that is kept, with its check of the true residual. `psbd.solve` also looks at the
matrix, records the method and captures its graph, and is timed as well.
"""

import argparse
import importlib
from typing import Any

from measuring import peer_matrix, print_head, print_row, wall_seconds

import psbd

CASES = {
    "cuda": [("poisson3d:64", "none"), ("poisson3d:128", "none"), ("poisson3d:256", "none")],
    "cpu": [("poisson3d:100", "jacobi")],
}


def compare(ctx: psbd.Context, name: str, preconditioner: str, runs: int) -> None:
    xp, package = ctx.backend.xp, "cupyx.scipy.sparse" if ctx.device == "cuda" else "scipy.sparse"
    cg = importlib.import_module(f"{package}.linalg").cg
    (A, b), S = psbd.gallery.problem(name, ctx), peer_matrix(name, ctx)
    M = importlib.import_module(package).diags(1 / S.diagonal()) if preconditioner == "jacobi" else None

    solver = psbd.Solver(A, "cg", preconditioner, rtol=1e-8)

    def kept() -> psbd.Result:
        return solver.solve(b)

    def one_call() -> psbd.Result:
        return psbd.solve(A, b, "cg", preconditioner, rtol=1e-8)

    def peers(callback: Any = None) -> Any:
        return cg(S, b.local, rtol=1e-8, M=M, callback=callback)[0]

    steps: list[None] = []
    result = kept()
    for x in (result.x.local, peers(lambda x: steps.append(None))):
        if not xp.linalg.norm(b.local - S @ x) <= 1.01e-8 * xp.linalg.norm(b.local):
            raise SystemExit(f"a solution of {name} misses the tolerance")
    our_time, peer_time, first_time = wall_seconds([kept, peers, one_call], ctx, runs)
    times = f"{peer_time * 1e3:,.1f} ({len(steps)})", f"{our_time * 1e3:,.1f} ({result.iterations})"
    print_row(name, preconditioner, *times, f"{peer_time / our_time:.2f}", f"{first_time * 1e3:,.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    peer = "CuPy" if ctx.device == "cuda" else "SciPy"
    times = f"{peer}, ms (iterations)", "psbd, ms (iterations)"
    print_head(ctx, "Problem", "Preconditioner", *times, "Speed-up", "`psbd.solve`, ms")
    for name, preconditioner in CASES[ctx.device]:
        compare(ctx, name, preconditioner, options.runs)


if __name__ == "__main__":
    main()

"""On one rank, time an iteration of BiCGSTAB and of GMRES(30) beside CuPy's or SciPy's, and then whole solves.

An iteration's time is the difference between two runs without a preconditioner, over their 60 more iterations.
A whole solve goes to 1e-8, warm. Its cell has the best milliseconds of the set-up and the solve, and the iterations.
"""

from functools import partial
from typing import Any

from measuring import new_parser, print_head, print_row, time_solver, wall_seconds
from peers import Peer, peer_matrix

import psbd

METHODS = "bicgstab", "gmres"
PRECONDITIONERS = {"jacobi": "jacobi", "ilu": "ilu", "ILU(sweeps=0)": psbd.ILU(sweeps=0), "ainv": "ainv"}


def compare_iterations(A: psbd.Matrix, b: psbd.Vector, S: Any, method: str, runs: int) -> None:
    ctx, is_cupy = A.ctx, A.ctx.device == "cuda"
    peer = getattr(Peer.of(ctx).linalg, method)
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
    print_row(f"`{method}`", f"{peer_time * 1e6:,.0f}", f"{our_time * 1e6:,.0f}", f"{peer_time / our_time:.2f}")


def main() -> None:
    parser = new_parser(__doc__, runs=3)
    parser.add_argument("problem", nargs="?", default="convection3d:200", help="a built-in one")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    (A, b), S = psbd.gallery.problem(options.problem, ctx), peer_matrix(options.problem, ctx)
    print_head(ctx, "Method", f"{Peer.of(ctx).name}, µs", "psbd, µs", "Speed-up")
    for method in METHODS:
        compare_iterations(A, b, S, method, options.runs)
    print_head(ctx, "Preconditioner", *(f"`{method}`" for method in METHODS))
    for name, M in PRECONDITIONERS.items():
        print_row(f"`{name}`", *(time_solver(A, b, options.runs, method, M) for method in METHODS))


if __name__ == "__main__":
    main()

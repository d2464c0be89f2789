"""Time whole, warm CG solves on one rank beside CuPy's (on a GPU) or SciPy's (on the CPU), to 1e-8.

A cell has the median milliseconds, and the iterations. psbd's first time is that of a `Solver` that is kept, with its
check of the true residual. `psbd.solve` also looks at the matrix, records the method and captures its graph.
"""

from typing import Any

from measuring import new_parser, print_head, print_row, rounded, wall_seconds
from peers import Peer, peer_matrix

import psbd

CASES = {
    "cuda": [("poisson3d:64", "none"), ("poisson3d:128", "none"), ("poisson3d:256", "none")],
    "cpu": [("poisson3d:100", "jacobi")],
}


def compare(ctx: psbd.Context, name: str, preconditioner: str, runs: int) -> None:
    (A, b), S, xp, peer = psbd.gallery.problem(name, ctx), peer_matrix(name, ctx), ctx.backend.xp, Peer.of(ctx)
    M = peer.sparse.diags(1 / S.diagonal()) if preconditioner == "jacobi" else None
    solver = psbd.Solver(A, "cg", preconditioner, rtol=1e-8)

    def kept() -> psbd.Result:
        return solver.solve(b)

    def one_call() -> psbd.Result:
        return psbd.solve(A, b, "cg", preconditioner, rtol=1e-8)

    def peers(callback: Any = None) -> Any:
        return peer.linalg.cg(S, b.local, rtol=1e-8, M=M, callback=callback)[0]

    steps: list[None] = []
    result = kept()
    for x in (result.x.local, peers(lambda x: steps.append(None))):
        if not xp.linalg.norm(b.local - S @ x) <= 1.01e-8 * xp.linalg.norm(b.local):
            raise SystemExit(f"a solution of {name} misses the tolerance")
    our_time, peer_time, first_time = wall_seconds([kept, peers, one_call], ctx, runs)
    times = f"{rounded(1e3 * peer_time)} ({len(steps)})", f"{rounded(1e3 * our_time)} ({result.iterations})"
    print_row(name, f"`{preconditioner}`", peer.name, *times, f"{peer_time / our_time:.2f}", rounded(1e3 * first_time))


def main() -> None:
    options = new_parser(__doc__, runs=3).parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", "Preconditioner", "Peer", "Its time", "psbd", "Speed-up", "`psbd.solve`")
    for name, preconditioner in CASES[ctx.device]:
        compare(ctx, name, preconditioner, options.runs)


if __name__ == "__main__":
    main()

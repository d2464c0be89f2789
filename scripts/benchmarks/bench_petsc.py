"""Time CG on the CPU beside PETSc's, on the ranks that it is launched on. It needs petsc4py with hypre.

Both get the same rows on each rank, start from zero and stop at 1e-8 on the unpreconditioned residual.
A cell has the median seconds of a set-up and a solve, and the iterations.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import suites
from measuring import new_parser, print_head, print_mean, print_row, say, wall_seconds
from petsc_peer import CG, VERSION, new_ksp, new_system

import psbd

# PETSc's options for each of our preconditioners.
_PEERS = {
    "jacobi": {"PETSc": "-pc_type jacobi"},
    "amg": {
        "GAMG": "-pc_type gamg",
        "BoomerAMG": "-pc_type hypre -pc_hypre_boomeramg_coarsen_type HMIS -pc_hypre_boomeramg_interp_type ext+i "
        "-pc_hypre_boomeramg_P_max 4 -pc_hypre_boomeramg_agg_nl 1",
    },
}


def compare(A: psbd.Matrix, b: psbd.Vector, preconditioner: str, runs: int) -> list[tuple[float, int]]:
    """Return the seconds and the iterations of each peer, and then of psbd."""
    mat, rhs, x = new_system(A.local_rows(), b.local)

    def by_petsc(settings: str) -> tuple[Any, int]:
        ksp = new_ksp(mat, f"{CG} {settings}")
        ksp.solve(rhs, x)
        iterations = ksp.getIterationNumber()
        ksp.destroy()
        return x.array, iterations

    def by_psbd() -> tuple[Any, int]:
        result = psbd.solve(A.copy(), b, "cg", preconditioner)  # nothing is known of a copy yet
        return result.x.local, result.iterations

    solves: list[Callable[[], tuple[Any, int]]] = [partial(by_petsc, each) for each in _PEERS[preconditioner].values()]
    solves.append(by_psbd)
    counts, product = [], rhs.duplicate()
    for solve in solves:
        solution, iterations = solve()
        x.array[:] = solution
        mat.mult(x, product)
        if not (product - rhs).norm() <= 1.01e-8 * rhs.norm():
            raise SystemExit("a solution misses the tolerance")
        counts.append(iterations)
    return list(zip(wall_seconds(solves, A.ctx, runs), counts, strict=True))


def main() -> None:
    parser = new_parser(__doc__, runs=3, problems=["poisson3d:100", "tets:70", "rotated:700", "lognormal:80"])
    parser.add_argument("--preconditioner", default="amg", choices=_PEERS)
    parser.set_defaults(device="cpu")
    options = parser.parse_args()
    ctx, peer_names, speedups = psbd.Context(device=options.device), _PEERS[options.preconditioner], []
    say(VERSION)
    print_head(ctx, "Problem", "Ranks", *peer_names, "psbd", "Speed-up")
    for name, A, b in suites.available(options.problems, ctx):
        *peers, ours = times = compare(A, b, options.preconditioner, options.runs)
        speedups.append(min(peers)[0] / ours[0])
        print_row(name, ctx.size, *(f"{seconds:.2f} ({count})" for seconds, count in times), f"{speedups[-1]:.2f}")
    if len(speedups) > 1:
        print_mean(speedups, blanks_before=len(peer_names) + 2)


if __name__ == "__main__":
    main()

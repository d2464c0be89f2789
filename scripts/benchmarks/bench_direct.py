"""Time `lu` on one rank, in seconds from SciPy's matrix to NumPy's x. Each time is the best of some runs.

"Default" is `psbd.solve` with no options. "New values" and "A further b" are solves of a kept solver. The peers run on
the CPU: MUMPS through petsc4py, or SciPy's `splu` for a complex matrix. Set OPENBLAS_NUM_THREADS=1 for one core.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import applications
import numpy as np
import scipy.sparse.linalg
import suites
from measuring import new_parser, print_head, print_mean, print_row, rounded, timed
from numpy.typing import NDArray

import psbd


def check(S: Any, b: Any, x: Any) -> None:
    if not np.linalg.norm(b - S @ x) <= 1e-8 * np.linalg.norm(b):
        raise SystemExit("a solution misses the tolerance")


def run_default(S: Any, b: NDArray[Any], ctx: psbd.Context) -> tuple[float, str]:
    """Return the seconds, and the last preconditioner."""
    result, seconds = timed(lambda: psbd.solve(S, b, device=ctx.device), ctx)
    check(S, b, result.x)
    return seconds, result.preconditioner


def run_lu(S: Any, b: NDArray[Any], ctx: psbd.Context) -> list[float]:
    """Return the seconds of a first solve with its set-up, of one after new values, and of a further one."""
    solver, setup = timed(lambda: psbd.Solver(S, "auto", "lu", device=ctx.device), ctx)

    def solve() -> float:
        x, seconds = timed(lambda: solver.solve(b).x, ctx)
        check(S, b, x)
        return seconds

    first = solve()
    assert isinstance(solver.A, psbd.Matrix)
    solver.A.scale(1)
    return [setup + first, solve(), solve()]


def by_mumps(S: Any, b: Any, kind: str) -> Any:
    from petsc_peer import new_ksp, new_system

    mat, rhs, x = new_system(S, b)
    # A KKT system needs iterative refinement, and more than the default workspace for its delayed pivots.
    refined = "-ksp_type richardson -ksp_norm_type unpreconditioned -mat_mumps_icntl_14 200"
    ksp = new_ksp(mat, f"{refined} -pc_type {kind} -pc_factor_mat_solver_type mumps")
    ksp.solve(rhs, x)
    ksp.destroy()
    return x.array.copy()


def peers_for(S: Any, b: Any) -> dict[str, Callable[[], Any]]:
    if S.dtype.kind == "c":
        return {"`splu`": lambda: scipy.sparse.linalg.splu(S.tocsc()).solve(b)}
    peers: dict[str, Callable[[], Any]] = {"MUMPS, LU": partial(by_mumps, S, b, "lu")}
    if abs(S - S.T).max() <= 1e-14 * abs(S).max():
        peers["MUMPS, LDLᵀ"] = partial(by_mumps, S, b, "cholesky")
    return peers


def best_peer(S: Any, b: Any, ctx: psbd.Context, runs: int) -> tuple[float, str]:
    times = []
    for name, solve in [*peers_for(S, b).items()] * runs:
        x, seconds = timed(solve, ctx)
        check(S, b, x)
        times.append((seconds, name))
    return min(times)


def main() -> None:
    parser = new_parser(__doc__, runs=2, problems=applications.HARD)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    ctx, speedups = psbd.Context(device=options.device), []
    titles = ["The best peer", "Its time", "Speed-up of `lu`"] if options.peers else []
    print_head(ctx, "Problem", "Rows", "Default", "It ends with", "`lu`", "New values", "A further b", *titles)
    for name, A, rhs in suites.available(options.problems, ctx):
        S, b = A.gather(), np.asarray(rhs.gather())
        default, choice = min(run_default(S, b, ctx) for _ in range(options.runs))
        lu, *kept = np.min([run_lu(S, b, ctx) for _ in range(options.runs)], axis=0)
        others = []
        if options.peers:
            seconds, peer = best_peer(S, b, ctx, options.runs)
            speedups.append(seconds / lu)
            others = [peer, rounded(seconds), f"{speedups[-1]:.2f}"]
        print_row(name, f"{b.size:,}", rounded(default), f"`{choice}`", *map(rounded, (lu, *kept)), *others)
    if speedups:
        print_mean(speedups, blanks_before=8)


if __name__ == "__main__":
    main()

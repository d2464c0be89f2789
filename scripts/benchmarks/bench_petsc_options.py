"""Time psbd.petsc's KSP and PC beside psbd called directly, on one rank. It needs petsc4py.

All run CG with multigrid, from a matrix on the host and from zero, to 1e-8 on the unpreconditioned residual. Times are
in milliseconds, and the best of some runs. "New values" is a whole solve after the values have changed on the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import suites
from measuring import new_parser, print_head, print_row, rounded, say, timed
from petsc_peer import CG, VERSION, new_ksp, new_system

import psbd

_SETTINGS = {
    "`psbd.petsc.KSP`": "-ksp_type python -ksp_python_type psbd.petsc.KSP -psbd_method cg -psbd_criterion rhs",
    "`psbd.petsc.PC`": f"{CG} -pc_type python -pc_python_type psbd.petsc.PC",
}


def directly(S: Any, b: psbd.Vector) -> list[float]:
    """Return the seconds of a set-up, a solve and the second solve after new values, and the iterations."""
    ctx, entries = b.desc.ctx, S.tocoo()
    A, copying = timed(partial(psbd.Matrix.from_local, S, ctx), ctx)
    solver, setup = timed(partial(psbd.Solver, A, "cg", "amg", criterion="rhs"), ctx)
    result, solve = timed(lambda: solver.solve(b), ctx)
    updater = A.updater(entries.row, entries.col)
    for factor in (2, 4):
        new_values = timed(partial(updater.set, factor * S.data), ctx)[1] + timed(partial(solver.solve, b), ctx)[1]
    return [copying + setup, solve, new_values, result.iterations]


def through_petsc(settings: str, S: Any, b: psbd.Vector) -> list[float]:
    ctx = b.desc.ctx
    mat, rhs, x = new_system(S, b.gather())
    ksp = new_ksp(mat, f"{settings} -psbd_device {ctx.device} -psbd_preconditioner amg")
    _, setup = timed(ksp.setUp, ctx)
    _, solve = timed(partial(ksp.solve, rhs, x), ctx)
    iterations = ksp.getIterationNumber()
    if not np.linalg.norm(rhs.array - S @ x.array) <= 1.01e-8 * rhs.norm():
        raise SystemExit("a solution misses the tolerance")
    for _ in range(2):
        mat.scale(2)
        _, new_values = timed(partial(ksp.solve, rhs, x), ctx)
    ksp.destroy()
    return [setup, solve, new_values, iterations]


def main() -> None:
    options = new_parser(__doc__, runs=3, problems=["poisson3d:128"]).parse_args()
    ctx = psbd.Context(device=options.device)
    if ctx.size > 1:
        raise SystemExit("this runs on one rank: bench_petsc.py compares on several")
    ways: dict[str, Callable[[Any, psbd.Vector], list[float]]] = {"psbd, called directly": directly}
    ways |= {name: partial(through_petsc, settings) for name, settings in _SETTINGS.items()}
    say(VERSION)
    print_head(ctx, "Problem", "Device", "Way", "Set-up", "Solve", "New values", "Iterations")
    for problem, A, b in suites.available(options.problems, ctx):
        S, device = A.local_rows(), "GPU" if ctx.device == "cuda" else "CPU"
        rounds = [[way(S, b) for way in ways.values()] for _ in range(options.runs)]
        for name, (*times, iterations) in zip(ways, np.min(rounds, axis=0), strict=True):
            print_row(problem, device, name, *(rounded(1e3 * each) for each in times), int(iterations))


if __name__ == "__main__":
    main()

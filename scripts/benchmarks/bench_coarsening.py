"""Time each coarsening of multigrid, warm, in float64 to 1e-8. The rule of `coarsening="auto"` comes from this table.

A cell has the milliseconds of the set-up and of the solve, as the best of some runs, and the iterations: of CG for a
definite matrix, and else of BiCGSTAB. The last column has what `auto` takes, from the finest level on.
"""

import suites
import transport
from measuring import SolverTimes, new_parser, print_head, print_row, time_solver

import psbd

COARSENINGS = ["aggregation", "classical", "petrov-galerkin", "air"]
_MOST_ITERATIONS = 200


def measure(A: psbd.Matrix, b: psbd.Vector, coarsening: str, runs: int) -> SolverTimes | str:
    """Return the times, or the cell that says why there are none."""
    amg = psbd.AMG(coarsening=coarsening)
    if A.is_definite and not amg.can_be_definite:
        return ""
    try:
        return time_solver(A, b, runs, "cg" if A.is_definite else "bicgstab", amg, maxiter=_MOST_ITERATIONS)
    except psbd.ConvergenceError:
        return "Fails"


def main() -> None:
    options = new_parser(__doc__, runs=3, problems=["spe10:85", *transport.SUITE]).parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", *(f"`{name}`" for name in COARSENINGS), "`auto` takes")
    for name, A, b in suites.available(options.problems, ctx):
        cells = [measure(A, b, coarsening, options.runs) for coarsening in COARSENINGS]
        hierarchy = psbd.AMG().set_up(A).hierarchy
        assert hierarchy
        print_row(name, *cells, ", ".join(dict.fromkeys(f"`{level.coarsening}`" for level in hierarchy.levels[:-1])))


if __name__ == "__main__":
    main()

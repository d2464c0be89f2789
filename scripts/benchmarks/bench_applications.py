"""Time `psbd.Solver(A)` and its solve with no options, warm, on the problems of applications.py.

Times are in milliseconds, and the best of some runs. The bracket is also solved with its nodes' coordinates.
"""

import applications
import suites
from diffusion import Recorded
from measuring import SolverTimes, new_parser, print_head, print_row, rounded, time_solver

import psbd


def report(title: str, times: SolverTimes, hypre: Recorded | None) -> None:
    result = times.result
    peer = (hypre, f"{hypre.total / times.total:.2f}") if hypre else ("", "")
    choice = f"`{result.method}`, `{result.preconditioner}`"
    print_row(title, f"{result.x.size:,}", choice, times, rounded(times.new_values), *peer)


def main() -> None:
    options = new_parser(__doc__, runs=3, problems=applications.SUITE).parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", "Rows", "It ends with", "psbd", "New values", "hypre", "Speed-up")
    for name, A, b in suites.available(options.problems, ctx):
        report(name, time_solver(A, b, options.runs), applications.SUITE.get(name))
        kind, _, size = name.partition(":")
        if kind == "bracket":
            amg = psbd.AMG(coordinates=applications.bracket_nodes(int(size))[A.row_desc.owned // 3])
            report(f"{name}, with `coordinates`", time_solver(A, b, options.runs, "cg", amg), None)


if __name__ == "__main__":
    main()

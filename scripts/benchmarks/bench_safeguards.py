"""Time what a solve pays for being right on rows of different sizes and on singular systems.

Each case is CG to 1e-8, warm, in milliseconds. The first has the 7-point Laplacian as it is. The others change its
diagonal: to a penalty of 1e30 on the boundary, or to Neumann conditions, with a b whose mean is 1e-9 of its size.
"""

import suites
from measuring import new_parser, print_head, print_row, time_solver

import psbd


def changed(A: psbd.Matrix, addends: psbd.Vector) -> psbd.Matrix:
    B, rows = A.copy(), A.row_desc.owned
    B.updater(rows, rows).set((A.diagonal() + addends).local)
    return B


def main() -> None:
    options = new_parser(__doc__, runs=3, problems=["poisson3d:64", "poisson3d:128"]).parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Problem", "Preconditioner", "Dirichlet", "Penalty", "Neumann")
    for name, A, b in suites.available(options.problems, ctx):
        boundary = A.row_sums()
        penalty = changed(A, 1e30 * boundary), b + 1e30 * boundary
        neumann = changed(A, -boundary), b + (1e-9 - b.sum() / b.size)
        for preconditioner in ("amg", "jacobi"):
            cells = (time_solver(*case, options.runs, "cg", preconditioner) for case in ((A, b), penalty, neumann))
            print_row(name, f"`{preconditioner}`", *cells)


if __name__ == "__main__":
    main()

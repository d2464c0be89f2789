"""Solve a collection's systems with no options, and again with `lu` ruled out. Run it under mpiexec.

The folder holds NAME.mtx.gz files, and an INDEX.tsv with the columns `name` and `solve`.
b = A x for x = numpy.random.default_rng(0).random(n), and the tolerance is 1e-8.
"""

import argparse
from pathlib import Path

from measuring import collection_rows, collection_system, print_head, print_row

import psbd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--attempts", action="store_true", help="also print every attempt")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    if ctx.rank == 0:
        print_head(ctx, "Matrix", "Default", "Seconds", "Without `lu`", "Seconds")
    rows, solved = [row for row in collection_rows(options.folder) if row["solve"] == "yes"], [0, 0]
    for row in rows:
        A, b = collection_system(options.folder, row["name"], ctx)
        results = [psbd.solve(A, b, preconditioner=psbd.Auto(lu), check=False) for lu in (True, False)]
        cells = []
        for k, result in enumerate(results):
            is_solved = (b - A @ result.x).norm() <= 1e-8 * b.norm()
            solved[k] += is_solved
            outcome = f"{result.method}, {result.preconditioner}: {result.iterations}" if is_solved else "fails"
            cells += [outcome, f"{result.setup_seconds + result.solve_seconds:.2f}"]
        if ctx.rank == 0:
            print_row(row["name"], *cells)
            for result in results if options.attempts else ():
                print(*(f"    {attempt}\n" for attempt in result.attempts), sep="")
    if ctx.rank == 0:
        print_row(f"Solved, of {len(rows)}", solved[0], "", solved[1], "")


if __name__ == "__main__":
    main()

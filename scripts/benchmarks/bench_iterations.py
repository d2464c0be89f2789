"""Count iterations on a collection's matrices, beside PETSc's where that converges. Run it under mpiexec.

The folder holds NAME.mtx.gz files, and an INDEX.tsv with the column `name` and those that CASES names.
b = A x for x = numpy.random.default_rng(0).random(n), and the tolerance is 1e-8, by the plain residual as in PETSc.
"""

import argparse
from pathlib import Path

from measuring import collection_rows, collection_system, print_head, print_row

import psbd

CASES = {
    "petsc_cg_jacobi": ("cg", "jacobi"),
    "petsc_gmres_ilu0": ("gmres", "ilu"),
    "petsc_bicgstab_ilu0": ("bicgstab", "ilu"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    if ctx.rank == 0:
        print_head(ctx, "Matrix", *(f"{method} with {name}: PETSc, psbd" for method, name in CASES.values()))
    for row in collection_rows(options.folder):
        if any(row[column].isdigit() for column in CASES):
            (A, b), cells = collection_system(options.folder, row["name"], ctx), []
            for column, choices in CASES.items():
                result = psbd.solve(A, b, *choices, check=False, criterion="rhs") if row[column].isdigit() else None
                cells.append(f"{row[column]}, {result.iterations if result.converged else 'fails'}" if result else "")
            if ctx.rank == 0:
                print_row(row["name"], *cells)


if __name__ == "__main__":
    main()

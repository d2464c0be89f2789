"""Count the iterations of CG with Jacobi on a collection's definite matrices, beside PETSc's. Run it under mpiexec.

The folder holds NAME.mtx.gz files, and an INDEX.tsv with the columns `name`, `spd` and `petsc_cg_jacobi`.
b = A x for x = numpy.random.default_rng(0).random(n), and the tolerance is 1e-8.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from measuring import print_head, print_row

import psbd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    if ctx.rank == 0:
        print_head(ctx, "Matrix", "Format", "PETSc", "psbd", "Relative residual")
    for row in csv.DictReader((options.folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t"):
        if row["spd"] == "yes":
            A = psbd.read_matrix(options.folder / f"{row['name']}.mtx.gz", ctx)
            x = psbd.Vector.from_global(np.random.default_rng(0).random(A.shape[1]), A.col_desc)
            result = psbd.solve(A, A @ x, "cg", "jacobi")
            if ctx.rank == 0:
                residual = f"{result.relative_residual:.1e}"
                print_row(row["name"], A.format, row["petsc_cg_jacobi"], result.iterations, residual)


if __name__ == "__main__":
    main()

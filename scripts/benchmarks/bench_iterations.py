"""Count iterations to 1e-8 on a collection's systems, beside PETSc's, which the index has where PETSc converges.

Both stop on the plain, unpreconditioned residual.
"""

import statistics

import collection
from measuring import print_head, print_row

import psbd

# The index's columns, each with its title, method and preconditioner.
CASES = {
    "petsc_cg_jacobi": ("CG, Jacobi", "cg", "jacobi"),
    "petsc_gmres_ilu0": ("GMRES(30), ILU(0)", "gmres", "ilu"),
    "petsc_bicgstab_ilu0": ("BiCGSTAB, ILU(0)", "bicgstab", "ilu"),
}


def main() -> None:
    options = collection.new_parser(__doc__).parse_args()
    ctx = psbd.Context(device=options.device)
    systems = list(collection.systems(options.folder, ctx))
    print_head(ctx, "Solver", "Systems that PETSc solves", "Iterations over PETSc's: median", "Least", "Most")
    for column, (title, method, preconditioner) in CASES.items():
        ratios = {
            line["name"]: psbd.solve(A, b, method, preconditioner, criterion="rhs").iterations / int(line[column])
            for line, A, b in systems
            if line[column].isdigit()
        }
        ends = (pick(ratios, key=ratios.__getitem__) for pick in (min, max))
        median = statistics.median(ratios.values())
        print_row(title, len(ratios), f"{median:.2f}", *(f"{ratios[name]:.2f}, {name}" for name in ends))


if __name__ == "__main__":
    main()

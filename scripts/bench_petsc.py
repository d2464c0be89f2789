"""Time CG with Jacobi on the CPU beside PETSc's, on the ranks that it is launched on. It needs petsc4py.

Both get the same rows on each rank, start from zero and stop at 1e-8 on the unpreconditioned residual.
"""

import argparse

from measuring import print_head, print_row, wall_seconds
from petsc4py import PETSc

import psbd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", default="poisson3d:100")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    ctx = psbd.Context(device="cpu")
    A, b = psbd.gallery.problem(options.problem, ctx)
    rows, sizes = A.local_rows(), (A.row_desc.local_size, A.shape[0])
    pattern = (array.astype(PETSc.IntType) for array in (rows.indptr, rows.indices))
    S = PETSc.Mat().createAIJ((sizes, sizes), csr=(*pattern, rows.data))
    x, rhs = S.createVecs()
    rhs.array[:] = b.local
    ksp = PETSc.KSP().create()
    ksp.setOperators(S)
    ksp.setType("cg")
    ksp.getPC().setType("jacobi")
    ksp.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    ksp.setTolerances(rtol=1e-8)
    ksp.solve(rhs, x)
    solver = psbd.Solver(A, "cg", "jacobi", rtol=1e-8)
    result = solver.solve(b)
    for solution in (x.array.copy(), result.x.local):
        x.array[:], residual = solution, rhs.duplicate()
        S.mult(x, residual)
        if not (residual - rhs).norm() <= 1.01e-8 * rhs.norm():
            raise SystemExit("a solution misses the tolerance")

    ours, peers = wall_seconds([lambda: solver.solve(b), lambda: ksp.solve(rhs, x)], ctx, options.runs)
    if ctx.rank == 0:
        version = ".".join(map(str, PETSc.Sys.getVersion()))
        print_head(ctx, "Ranks", f"PETSc {version}, s (iterations)", "psbd, s (iterations)", "Speed-up")
        times = f"{peers:.2f} ({ksp.getIterationNumber()})", f"{ours:.2f} ({result.iterations})"
        print_row(ctx.size, *times, f"{peers / ours:.2f}")


if __name__ == "__main__":
    main()

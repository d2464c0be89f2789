"""Count the iterations of a time loop: from the last solution, and with `remember=8`.

CG with multigrid solves 40 times for a source that goes round a circle, in the 7-point Laplacian on 24³ points.
"""

import numpy as np
from measuring import print_head, print_row

import psbd

SIDE, STEPS = 24, 40


def source(desc: psbd.Descriptor, angle: float) -> psbd.Vector:
    points = np.transpose(np.unravel_index(desc.owned, [SIDE] * 3)) / (SIDE - 1)
    centre = 0.5 + 0.2 * np.array([0, np.sin(angle), np.cos(angle)])
    return psbd.Vector.from_local(np.exp(-20 * ((points - centre) ** 2).sum(axis=1)), desc)


def iterations(A: psbd.Matrix, step: float, remember: int) -> int:
    solver, x, total = psbd.Solver(A, "cg", "amg", remember=remember), None, 0
    for angle in step * np.arange(STEPS):
        result = solver.solve(source(A.row_desc, angle), x0=None if remember else x)
        x, total = result.x, total + result.iterations
    return total


def main() -> None:
    ctx = psbd.Context()
    A = psbd.gallery.problem(f"poisson3d:{SIDE}", ctx).A
    print_head(ctx, "Step, radians", "From the last solution", "With `remember=8`")
    for step in (0.02, 0.1):
        print_row(step, *(iterations(A, step, remember) for remember in (0, 8)))


if __name__ == "__main__":
    main()

"""Heat in the unit square, u_t = k(t) (u_xx + u_yy) with u = 0 on the boundary, by backward Euler.

The matrix I + dt k(t) L changes at every step, but its pattern does not. So one updater sends the new values, and one
solver keeps its analysis and its work vectors.

Run it as `mpiexec -n 4 python examples/time_stepping.py [POINTS_A_SIDE [STEPS]]`.
"""

import sys

import numpy as np

import psbd

END = 0.02
WAVES = np.array([[1, 1], [2, 3], [5, 2]])  # the first state is the sum of sin(p pi x) sin(q pi y) for these p, q


def conductivity(t):
    return 1 + 100 * t


def laplacian(own, n):
    """The rows, columns and values of the five-point stencil's negative, for this rank's points."""
    i, j = own % n, own // n
    stencil = [
        (own, 0, 4),
        (own[i > 0], -1, -1),
        (own[i < n - 1], 1, -1),
        (own[j > 0], -n, -1),
        (own[j < n - 1], n, -1),
    ]
    parts = [(rows, rows + offset, np.full(rows.size, weight * (n + 1) ** 2)) for rows, offset, weight in stencil]
    return map(np.concatenate, zip(*parts, strict=True))


def state(desc, n, amplitudes):
    points = (1 + np.stack([desc.owned % n, desc.owned // n])) / (n + 1)
    return psbd.Vector.from_local(amplitudes @ np.sin(np.pi * WAVES[:, :, None] * points).prod(axis=1), desc)


def main(n=40, steps=10):
    ctx, dt = psbd.Context(), END / steps
    desc = psbd.Descriptor.block(n * n, ctx)
    rows, cols, stiffness = laplacian(desc.owned, n)
    identity = rows == cols

    builder = psbd.MatrixBuilder(desc)
    builder.add(rows, cols, identity + dt * conductivity(0) * stiffness)
    A = builder.assemble()
    updater, solver = A.updater(rows, cols), psbd.Solver(A, "cg", "ic", rtol=1e-10)

    u, times = state(desc, n, np.ones(len(WAVES))), dt * np.arange(1, steps + 1)
    for t in times:
        updater.set(identity + dt * conductivity(t) * stiffness)
        result = solver.solve(u, x0=u)  # it sees that the values are new, and factorises again
        u, heat = result.x, result.x.sum() / (n + 1) ** 2
        if ctx.rank == 0:
            print(f"t = {t:.4f}: heat {heat:.6f} after {result.iterations} iterations")

    # Each wave is an eigenvector of L, so a step divides it by a known number.
    eigenvalues = ((2 * (n + 1) * np.sin(np.pi * WAVES / (2 * (n + 1)))) ** 2).sum(axis=1)
    expected = state(desc, n, 1 / (1 + dt * np.outer(conductivity(times), eigenvalues)).prod(axis=0))
    error = (u - expected).norm() / expected.norm()
    if ctx.rank == 0:
        print(f"relative error against the scheme's exact solution: {error:.1e}")
    assert error < 1e-9 * steps


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

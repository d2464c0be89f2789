"""u - u_xx - u_yy = f on a periodic square, with a function in place of a matrix.

Each rank owns whole lines of the grid, and a halo fetches the line below them and the line above. NumPy's functions
pass CuPy's arrays on to CuPy, so the same stencil runs on either device.

Run it as `mpiexec -n 4 python examples/matrix_free.py [POINTS_A_SIDE]`, with at least two lines for each rank.
"""

import sys

import numpy as np

import psbd


def operator(ctx, n):
    lines, h = np.array_split(np.arange(n), ctx.size)[ctx.rank], 2 * np.pi / n
    desc = psbd.Descriptor.from_counts(n * lines.size, ctx)
    outer_lines = np.array([lines[0] - 1, lines[-1] + 1]) % n
    halo = psbd.Halo(desc, (n * outer_lines[:, None] + np.arange(n)).ravel())

    def apply(x):
        pending = halo.begin(x)
        u = x.local.reshape(-1, n)
        neighbours = np.roll(u, 1, axis=1) + np.roll(u, -1, axis=1)  # these need no ghosts, so they go first
        ghosts = pending.end().reshape(2, n)
        padded = np.concatenate([ghosts[:1], u, ghosts[1:]])
        neighbours += padded[:-2] + padded[2:]
        return (u + (4 * u - neighbours) / h**2).ravel()

    return psbd.LinearOperator(desc, apply)


def main(n=48):
    ctx, h = psbd.Context(), 2 * np.pi / n
    A = operator(ctx, n)
    desc = A.row_desc
    x, y = h * (desc.owned % n), h * (desc.owned // n)
    exact = np.exp(np.sin(x) + np.cos(y))
    f = exact * (1 - np.cos(x) ** 2 + np.sin(x) - np.sin(y) ** 2 + np.cos(y))

    result = psbd.solve(A, psbd.Vector.from_local(f, desc), "cg")

    error = (result.x - psbd.Vector.from_local(exact, desc)).norm(np.inf)
    if ctx.rank == 0:
        print(f"{result.message}\nlargest error: {error:.1e}, which is {error / h**2:.2f} h^2")
    assert error < h**2


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Convection and diffusion in the unit cube, the problem of PSBLAS's pde3d sample, assembled by hand.

    -a (u_xx + u_yy + u_zz) + b (u_x + u_y + u_z) = 0,    u = g on the boundary

Run it as `mpiexec -n 4 python examples/pde3d.py [POINTS_A_SIDE]`.
"""

import sys

import numpy as np

import psbd

DIFFUSION, VELOCITY = 1 / 80, 1 / np.sqrt(3)


def boundary_value(points, n):
    """g at grid points, whose three coordinates run from 0 to n + 1."""
    i, y, z = points[0], points[1] / (n + 1), points[2] / (n + 1)
    return np.select([i == 0, i == n + 1], [np.exp(y**2 - z**2), 1.0], 0.0)


def assemble(ctx, n):
    """Each rank takes a box of the inner points, and writes the central differences of its own rows."""
    desc, h = psbd.Descriptor.grid(n, ctx), 1 / (n + 1)
    rows = desc.owned
    points = 1 + np.stack([rows % n, rows // n % n, rows // n**2])

    builder, rhs = psbd.MatrixBuilder(desc), np.zeros(rows.size)
    builder.add(rows, rows, np.full(rows.size, 6 * DIFFUSION / h**2))
    for axis in range(3):
        for step in (-1, 1):
            weight = -DIFFUSION / h**2 + step * VELOCITY / (2 * h)
            neighbours = points.copy()
            neighbours[axis] += step
            is_inner = (neighbours[axis] >= 1) & (neighbours[axis] <= n)
            builder.add(rows[is_inner], rows[is_inner] + step * n**axis, np.full(is_inner.sum(), weight))
            rhs[~is_inner] -= weight * boundary_value(neighbours[:, ~is_inner], n)
    return builder.assemble(), psbd.Vector.from_local(rhs, desc)


def defect(x, n):
    """By how much a solution misses the difference equations, found on the whole grid and without the matrix."""
    u, h = boundary_value(np.indices((n + 2,) * 3), n), 1 / (n + 1)
    inner = (slice(1, -1),) * 3
    u[inner] = x.reshape((n, n, n), order="F")
    total = 0
    for axis in range(3):
        before, after = np.roll(u, 1, axis), np.roll(u, -1, axis)
        total += -DIFFUSION * (before - 2 * u + after) / h**2 + VELOCITY * (after - before) / (2 * h)
    return abs(total[inner]).max()


def main(n=24):
    ctx = psbd.Context()
    A, b = assemble(ctx, n)
    result = psbd.solve(A, b, "bicgstab", "ilu", rtol=1e-10)

    error = defect(result.x.gather(root=None), n)
    if ctx.rank == 0:
        print(f"{A}\n{result.message}\nlargest defect of the difference equations: {error:.1e}")
    assert error <= 1e-9 * b.norm()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Finite differences with one unknown at each point, and fixed values around the grid."""

import numpy as np

from psbd.backend import Array
from psbd.gallery.grids import Grid, System, stencil
from psbd.matrices.assembly import Triplets
from psbd.utils.dtypes import DType

_SEVEN = stencil(7)


def poisson(grid: Grid, dtype: DType, points: int = 7) -> System:
    steps = stencil(points)
    return _with_ones(grid, _entries(grid, steps, np.where(steps.any(axis=1), -1, points - 1), dtype))


def anisotropic(grid: Grid, dtype: DType) -> System:
    """Diffusion that is 1000 times as strong along z."""
    weights = abs(_SEVEN) @ [1, 1, 1000]
    return _with_ones(grid, _entries(grid, _SEVEN, np.where(weights, -weights, weights.sum()), dtype))


def convection(grid: Grid, dtype: DType, speed: float) -> System:
    """-(1/80) Δu + speed (1, 1, 1)·∇u, with u = exp(y² - z²) at x = 0, u = 1 at x = 1, and u = 0 on the other faces."""
    (i, j, k), n, h = grid.coordinates(), grid.n, 1 / (grid.n + 1)
    weights = np.where(_SEVEN.any(axis=1), -1, 6) / (80 * h * h) + speed * _SEVEN.sum(axis=1) / (2 * h)
    y, z, (before, _, after) = (j + 1) / (n + 1), (k + 1) / (n + 1), weights[2:5].tolist()
    b = -before * (i == 0) * np.exp(y * y - z * z) - after * (i == n - 1)
    del i, j, k, y, z
    return System(_entries(grid, _SEVEN, weights, dtype), b)


def jumps(grid: Grid, dtype: DType) -> System:
    """Coefficients of 1 and 1e6 in a chequerboard of 4 x 4 x 4 cubes, with u = 1 at x = 0 and u = 0 on the other faces.

    Two points are joined by the harmonic mean of their coefficients.
    """
    xp, coordinates = grid.desc.ctx.backend.xp, grid.coordinates()

    def coefficients(step: Array) -> Array:
        cubes = (
            4 * (along + int(by)).clip(0, grid.n - 1) // grid.n for along, by in zip(coordinates, step, strict=True)
        )
        return xp.where(sum(cubes) % 2 == 1, 1e6, 1.0)

    own = coefficients(_SEVEN[3])
    table = xp.stack([-2 / (1 / own + 1 / coefficients(step)) * int(step.any()) for step in _SEVEN], axis=1)
    table[:, 3] = -table.sum(axis=1)
    points, numbers, ends = grid.neighbours(_SEVEN)
    entries = Triplets(grid.desc.map.to_global(points), ends, table[points, numbers].astype(dtype))
    return System(entries, own * (coordinates[0] == 0))


def _entries(grid: Grid, steps: Array, weights: Array, dtype: DType) -> Triplets:
    points, numbers, ends = grid.neighbours(steps)
    return Triplets(
        grid.desc.map.to_global(points), ends, grid.desc.ctx.backend.asarray(weights.astype(dtype))[numbers]
    )


def _with_ones(grid: Grid, entries: Triplets) -> System:
    return System(entries, grid.desc.ctx.backend.xp.ones(grid.desc.local_size))

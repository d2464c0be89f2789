"""A rank's points of an n x n x n grid, numbered with x fastest, and their neighbours."""

import itertools
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.matrices.assembly import Triplets
from psbd.vectors.descriptor import Descriptor


class System(NamedTuple):
    """A rank's rows of a model problem."""

    entries: Triplets
    b: Array


class Grid(NamedTuple):
    desc: Descriptor
    n: int

    def coordinates(self) -> tuple[Array, ...]:
        """Return those of this rank's points along x, y and z."""
        points, n = self.desc.map.owned_on_device(), self.n
        return points % n, points // n % n, points // (n * n)

    def neighbours(self, steps: Array) -> tuple[Array, Array, Array]:
        """For each step from a point that stays on the grid: the point's position, the step's number, and its end."""
        xp, n = self.desc.ctx.backend.xp, self.n
        inside = xp.ones((self.desc.local_size, len(steps)), bool)
        for coordinate, step in zip(self.coordinates(), xp.asarray(steps.T), strict=True):
            inside &= (coordinate[:, None] >= -step) & (coordinate[:, None] < n - step)
        points, numbers = xp.nonzero(inside)
        return points, numbers, self.desc.map.to_global(points) + xp.asarray(steps @ [1, n, n * n])[numbers]


def stencil(points: int) -> Array:
    """Return the 7 or 27 steps along (x, y, z). They are ordered by column, so assembly need not sort."""
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))[:, ::-1]
    return steps if points == 27 else steps[abs(steps).sum(axis=1) <= 1]

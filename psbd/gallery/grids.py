"""A rank's points of an n x n x n grid, numbered with x fastest, and their neighbours."""

import itertools
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.elementwise import read
from psbd.formats.scan import offsets_of
from psbd.matrices.assembly import Triplets
from psbd.utils.dtypes import DType
from psbd.vectors.descriptor import Descriptor


class System(NamedTuple):
    """A rank's rows of a model problem."""

    entries: Triplets
    b: Array
    unknowns: Array = None  # the rows' global numbers, unless those are the points'
    points: Array = None  # that the `unknowns` lie at
    coordinates: Array = None  # of those points, if the unknowns are a solid's displacements


class Grid(NamedTuple):
    desc: Descriptor
    n: int

    def entries(self, steps: Array, weights: Array, dtype: DType) -> Triplets:
        """Return an entry for each step from each point that stays on the grid.

        `weights` has a value for each step, or one for each point and step, on the device.
        """
        backend, count = self.desc.ctx.backend, len(steps)
        walk, offsets, size = self.walk(steps)
        entries = empty_triplets(backend, size, dtype)
        _take_steps(
            backend, offsets.size - 1, 1, *walk, offsets, weights, count if weights.size > count else 0, *entries
        )
        return entries

    def walk(self, steps: Array) -> tuple[tuple[Array, int, Array, int], Array, int]:
        """Count the steps that stay on the grid. Return a kernel's first arguments, the offsets and their end."""
        backend, points = self.desc.ctx.backend, self.desc.map.owned_on_device()
        arguments = points, self.n, backend.asarray(steps.astype(np.int64).ravel()), len(steps)
        lengths = backend.xp.empty(points.size, np.int32)
        _count_steps(backend, points.size, 1, *arguments, lengths)
        offsets = offsets_of(backend, lengths)
        return arguments, offsets, read(offsets[-1:])[0]

    def right_side(self, dtype: DType, inside: float = 0.0, first: Array = None, last: float = 0.0) -> Array:
        """Return a vector of `inside`, plus `first[z, y]` at x = 0 and `last` at x = n - 1."""
        backend, points = self.desc.ctx.backend, self.desc.map.owned_on_device()
        face = backend.xp.zeros(self.n**2) if first is None else backend.asarray(first.ravel())
        b = backend.xp.empty(points.size, dtype)
        _write_right_side(backend, points.size, 1, points, self.n, inside, face, last, b)
        return b


def empty_triplets(backend: Backend, size: int, dtype: DType) -> Triplets:
    return Triplets(backend.xp.empty(size, np.int64), backend.xp.empty(size, np.int64), backend.xp.empty(size, dtype))


def stencil(points: int) -> Array:
    """Return the 7 or 27 steps along (x, y, z). They are ordered by column, so assembly need not sort."""
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))[:, ::-1]
    return steps if points == 27 else steps[abs(steps).sum(axis=1) <= 1]


def stays_inside(x: int, y: int, z: int, n: int, steps: Array, step: int) -> bool:
    """For row kernels."""
    x, y, z = x + steps[3 * step], y + steps[3 * step + 1], z + steps[3 * step + 2]
    return min(x, min(y, z)) >= 0 and max(x, max(y, z)) < n


@RowKernel
def _count_steps(i: int, points: Array, n: int, steps: Array, count: int, lengths: Array) -> None:
    x, y, z, length = points[i] % n, points[i] // n % n, points[i] // (n * n), 0
    for step in range(count):
        length += int(stays_inside(x, y, z, n, steps, step))
    lengths[i] = length


@RowKernel
def _take_steps(
    i: int,
    points: Array,
    n: int,
    steps: Array,
    count: int,
    offsets: Array,
    weights: Array,
    pitch: int,
    rows: Array,
    columns: Array,
    values: Array,
) -> None:
    x, y, z, k = points[i] % n, points[i] // n % n, points[i] // (n * n), offsets[i]
    for step in range(count):
        if stays_inside(x, y, z, n, steps, step):
            rows[k] = points[i]
            columns[k] = points[i] + steps[3 * step] + n * (steps[3 * step + 1] + n * steps[3 * step + 2])
            values[k] = weights[i * pitch + step]
            k += 1


@RowKernel
def _write_right_side(i: int, points: Array, n: int, inside: float, first: Array, last: float, b: Array) -> None:
    x = points[i] % n
    b[i] = inside + (first[points[i] // n] if x == 0 else 0.0) + (last if x == n - 1 else 0.0)

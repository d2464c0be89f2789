"""Linear elasticity by trilinear elements of side 1, with three displacements at each point."""

import itertools

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.gallery.grids import Grid, System, empty_triplets, stays_inside, stencil
from psbd.utils.dtypes import DType

_POISSONS_RATIO = 0.3
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


def cantilever(grid: Grid, dtype: DType) -> System:
    """A block with Young's modulus 1 that is clamped one step before x = 0, and has a unit weight along z."""
    backend, xp, rows = grid.desc.ctx.backend, grid.desc.ctx.backend.xp, 3 * grid.desc.local_size
    # A point is corner c of one element, if that exists. The element joins it to its other corners.
    parts, stiffness = np.zeros((8, 3, 27, 3)), _element()
    for c, other in itertools.product(range(8), repeat=2):
        parts[c, :, (_CORNERS[other] - _CORNERS[c] + 1) @ [1, 3, 9]] = stiffness[c, :, other]
    walk, offsets, size = grid.walk(stencil(27))
    entries, b = empty_triplets(backend, 9 * size, dtype), xp.empty(rows, dtype)
    unknowns, points, coordinates = xp.empty(rows, np.int64), xp.empty(rows, np.int64), xp.empty((rows, 3))
    of_rows = b, unknowns, points, coordinates.ravel()
    _write_row(backend, rows, 1, *walk, offsets, backend.asarray(parts.ravel()), *entries, *of_rows)
    return System(entries, b, unknowns, points, coordinates)


def _element() -> Array:
    """Return the stiffness between corner and axis, and corner and axis, by Gauss's rule."""
    shear = 1 / (2 + 2 * _POISSONS_RATIO)
    lame = 2 * shear * _POISSONS_RATIO / (1 - 2 * _POISSONS_RATIO)
    products = np.zeros((8, 3, 8, 3))  # of the shape functions' derivatives
    for point in 0.5 + (_CORNERS - 0.5) / np.sqrt(3):
        factors = np.where(_CORNERS, point, 1 - point)
        gradients = factors.prod(axis=1)[:, None] / factors * (2 * _CORNERS - 1)
        products += np.multiply.outer(gradients, gradients) / 8
    laplacian = np.einsum("akbk,ij->aibj", products, np.eye(3))
    return lame * products + shear * (products.transpose(0, 3, 2, 1) + laplacian)


def _has_element(x: int, y: int, z: int, n: int, corner: int) -> bool:
    """Whether the point is that one of `_CORNERS` in an element. The first elements start at the clamp, x = -1."""
    x, y, z = x - (corner >> 2), y - (corner >> 1 & 1), z - (corner & 1)
    return min(y, z) >= 0 and max(x, max(y, z)) < n - 1


@RowKernel
def _write_row(
    row: int,
    grid_points: Array,
    n: int,
    steps: Array,
    count: int,
    offsets: Array,
    parts: Array,
    rows: Array,
    columns: Array,
    values: Array,
    b: Array,
    unknowns: Array,
    points: Array,
    coordinates: Array,
) -> None:
    i, axis = row // 3, row % 3
    point, k = grid_points[i], 9 * offsets[i] + 3 * axis * (offsets[i + 1] - offsets[i])
    x, y, z = point % n, point // n % n, point // (n * n)
    for step in range(count):
        if stays_inside(x, y, z, n, steps, step):
            neighbour = point + steps[3 * step] + n * (steps[3 * step + 1] + n * steps[3 * step + 2])
            for other in range(3):
                value = 0.0
                for corner in range(8):
                    if _has_element(x, y, z, n, corner):
                        value += parts[((3 * corner + axis) * count + step) * 3 + other]
                rows[k], columns[k], values[k] = 3 * point + axis, 3 * neighbour + other, value
                k += 1
    weight = 0.0
    for corner in range(8):
        weight -= 0.125 if axis == 2 and _has_element(x, y, z, n, corner) else 0.0
    b[row], unknowns[row], points[row] = weight, 3 * point + axis, point
    coordinates[3 * row], coordinates[3 * row + 1], coordinates[3 * row + 2] = x, y, z

"""The user's points: as an option of `AMG`, and as the rigid-body modes that follow from them."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.context import Context
from psbd.formats.elementwise import cast, first_non_finite
from psbd.matrices.blocks import NodeStructure
from psbd.utils import checks
from psbd.utils.errors import InputError

_NO_PLANE = (-1, 0, 0.0) * 2


class Coordinates:
    """A copy of a rank's points that options can hold: it can be hashed and compared, and prints alike on all ranks."""

    def __init__(self, points: Any) -> None:
        self.array = checks.numeric_array(points, "the coordinates").copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.array.get() if checks.is_device_array(self.array) else self.array, dtype)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Coordinates) and np.array_equal(np.array(self), np.array(other)))

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __repr__(self) -> str:
        return "<points>"


def checked_points(ctx: Context, coordinates: Any) -> Array:
    """Return a contiguous array of float64 on the device, with a row for each point. Collective."""
    with ctx.comm.collective_errors():
        points = checks.numeric_array(coordinates, "the coordinates")
        if points.ndim != 2 or points.shape[1] not in (2, 3) or points.dtype.kind == "c":
            raise InputError(f"the coordinates must be real, in 2 or 3 columns, not {points.dtype} of {points.shape}")
        points = cast(ctx.backend.asarray(points), np.float64)
        if first_non_finite(points.ravel()) is not None:
            raise InputError("the coordinates hold NaN or infinity")
    ctx.comm.same(points.shape[1], "the number of coordinates")
    return points


def rigid_motions(ctx: Context, points: Array, nodes: NodeStructure) -> Array:
    """Return a constant for each component, and the rotations, as contiguous columns. Collective.

    There is a point for each row. The first components are the displacements along the axes on which the points differ.
    Six in three dimensions are those of a shell or a frame, whose last three are the angles about the axes.
    """
    backend, (size, dimensions), count = ctx.backend, points.shape, nodes.block_size
    extremes = backend.xp.zeros(4 * dimensions)  # the kernel's maxima cannot be negative, so each has two parts
    _note_extremes(backend, points.size, 1, points.ravel(), dimensions, extremes)
    above, below, inverse_above, inverse_below = np.reshape(ctx.comm.maxima(backend.peek(extremes)), (-1, 4)).T
    with np.errstate(divide="ignore"):
        high, low = (
            np.where(inverse_above > 0, above, -1 / inverse_below),
            np.where(below > 0, -below, 1 / inverse_above),
        )
    axes = [axis for axis in range(dimensions) if count >= dimensions or high[axis] > low[axis]]
    is_shell, planes = (count, dimensions) == (6, 3), itertools.combinations(range(len(axes)), 2)
    planes_of = list(planes) if len(axes) <= count else []
    constants = 3 if is_shell else count
    modes = backend.xp.empty((size, constants + len(planes_of)), order="F")
    centre, unit = high / 2 + low / 2, 1.0 if is_shell else 1 / (float((high / 2 - low / 2).max()) or 1)
    motion = partial(_motion, backend, size, 1, points.ravel(), dimensions, nodes.components)
    for k in range(constants):
        motion(*_NO_PLANE, unit, k, 1.0, modes[:, k])
    for k, (a, b) in enumerate(planes_of, constants):
        angle, sign = (6 - a - b, 1.0 if b == a + 1 else -1.0) if is_shell else (-1, 0.0)
        plane = a, axes[a], float(centre[axes[a]]), b, axes[b], float(centre[axes[b]])
        motion(*plane, unit, angle, sign, modes[:, k])
    return modes


@RowKernel
def _note_extremes(k: int, points: Array, dimensions: int, extremes: Array) -> None:
    value, place = points[k], 4 * (k % dimensions)
    raise_to(extremes, place + int(value < 0.0), abs(value))
    raise_to(extremes, place + 2 + int(value < 0.0), 1.0 / max(abs(value), 1e-300))


@RowKernel
def _motion(
    i: int,
    points: Array,
    dimensions: int,
    components: Array,
    a: int,
    axis_a: int,
    centre_a: float,
    b: int,
    axis_b: int,
    centre_b: float,
    unit: float,
    constant: int,
    size: float,
    out: Array,
) -> None:
    """A rotation that turns component a towards b, and `size` in the component `constant`."""
    if components[i] == a:
        out[i] = unit * (centre_b - points[dimensions * i + axis_b])
    elif components[i] == b:
        out[i] = unit * (points[dimensions * i + axis_a] - centre_a)
    else:
        out[i] = size if components[i] == constant else 0.0

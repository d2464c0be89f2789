"""The near null space: vectors of little energy, which every level must be able to represent."""

import itertools
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.matrices.blocks import Blocks, NearNullSpace
from psbd.precond.amg.aggregation import DOMINANT
from psbd.utils import checks
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector


def rigid_body_modes(coordinates: Any, desc: Descriptor) -> MultiVector:
    """Return the translations and rotations of a body in 2D or 3D, for `Matrix.set_near_nullspace`. Collective.

    Parameters
    ----------
    coordinates : array
        It has d columns, and a row for each of this rank's unknowns, or for each of its nodes if it owns whole ones.
    desc : Descriptor
        Of the unknowns. Node k has those from `d k` to `d k + d - 1`.

    Returns
    -------
    MultiVector
        3 vectors in 2 dimensions, and 6 in 3.

    Examples
    --------
    >>> import numpy as np, psbd
    >>> desc = psbd.Descriptor.block(8, psbd.Context())
    >>> corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    >>> len(psbd.rigid_body_modes(corners[desc.owned // 2], desc))
    3
    """
    ctx = checks.instance(desc, Descriptor, "desc").ctx
    xp, size = ctx.backend.xp, desc.local_size
    with ctx.comm.collective_errors():
        points = ctx.backend.asarray(checks.numeric_array(coordinates, "the coordinates"))
        if points.ndim != 2 or points.shape[1] not in (2, 3) or points.dtype.kind == "c":
            raise InputError(f"the coordinates must be real, in 2 or 3 columns, not {points.dtype} of {points.shape}")
        if checks.first_non_finite(points.astype(np.float64).ravel()) is not None:
            raise InputError("the coordinates hold NaN or infinity")
        dimensions, owned = points.shape[1], desc.map.owned_on_device()
        if desc.size % dimensions:
            raise InputError(f"{desc.size} unknowns cannot be {dimensions} at each node")
        if points.shape[0] != size:
            nodes = owned // dimensions
            if dimensions * points.shape[0] != size or (nodes != xp.repeat(nodes[::dimensions], dimensions)).any():
                raise InputError(
                    f"the coordinates have {points.shape[0]} rows on rank {ctx.rank}: give one for each of its {size} "
                    "unknowns, or for each node if it owns whole nodes"
                )
            points = xp.repeat(points, dimensions, axis=0)
    ctx.comm.same(dimensions, "the number of coordinates")
    points, axes = points.astype(np.float64), owned % dimensions
    for column in points.T:  # about the centre, and of a size near 1
        column -= reductions.total(ctx, column.copy()) / max(1, desc.size)
    points /= reductions.norm(ctx, points.ravel(), np.inf) or 1
    vectors = [(axes == axis) * 1.0 for axis in range(dimensions)]
    vectors += [
        (axes == b) * points[:, a] - (axes == a) * points[:, b] for a, b in itertools.combinations(range(dimensions), 2)
    ]
    return MultiVector(xp.stack(vectors).T, desc)


def finest(given: NearNullSpace | None, A: Blocks, factors: Array, sums: Array) -> tuple[Array, int]:
    """Return the modes and the block size for A, which is the user's matrix scaled by `factors`. Collective.

    `sums` are those of the magnitudes in each row of A.

    The default is a constant for each unknown of a node. Where the units of the unknowns differ at random, that is a
    constant of the scaled matrix, which shows in its lower energy.
    """
    ctx, xp, dtype = A.ctx, A.backend.xp, widened(A.dtype)
    vectors, block_size = given or (None, 1)
    if vectors is not None:
        modes = vectors.local.astype(dtype)
    elif block_size > 1:
        modes = (A.row_desc.map.owned_on_device() % block_size == xp.arange(block_size)[:, None]).T.astype(dtype)
    else:
        modes = xp.ones((factors.size, 1), dtype)
    result = scaled(modes, factors)
    for column in result.T:
        column /= reductions.norm(ctx, column, np.inf) or 1
    if vectors is None and block_size == 1 and reductions.maximum(ctx, -result[:, 0].real) > -0.9:
        products = [_energy(A, candidate[:, 0] * (sums > 1 + DOMINANT)) for candidate in (result, modes)]
        result = modes if products[0] > max(2 * products[1], 1e-5) else result
    return result, block_size


def scaled(modes: Array, factors: Array) -> Array:
    """Return the modes of a matrix whose columns have been multiplied by `factors`."""
    return (modes.T * ((factors > 0) / (factors + (factors == 0)))).T


def _energy(A: Blocks, mode: Array) -> float:
    x = mode.astype(A.dtype)
    energy, square = abs(reductions.dots(A.ctx, [(x, A.apply(x)), (x, x)]))
    return energy / square if square else 0.0

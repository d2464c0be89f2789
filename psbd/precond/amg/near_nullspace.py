"""The near null space: vectors of little energy, which every level must be able to represent."""

import math
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to, share, team_sum, zero
from psbd.context import Context
from psbd.formats.elementwise import cast
from psbd.fusion import Buffer, Variable, dot, select, squared_norm
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.nodes import INTERLEAVED, regular_nodes
from psbd.precond.amg.scaling import UnitDiagonal
from psbd.precond.amg.strength import DOMINANT
from psbd.precond.amg.systems.coordinates import checked_points, rigid_motions
from psbd.precond.amg.systems.system import System, points_of_rows
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector

_GIVEN, _CONSTANT, _FLAT = range(3)  # kinds of mode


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
    points = checked_points(ctx, coordinates)
    dimensions = points.shape[1]
    if desc.size % dimensions:
        raise InputError(f"{desc.size} unknowns cannot be {dimensions} at each node")
    structure = regular_nodes(desc, dimensions, INTERLEAVED)
    return MultiVector(rigid_motions(ctx, points_of_rows(desc, points, structure), structure), desc)


def finest(system: System, A: DistributedCSR, scaling: UnitDiagonal, sums: Array) -> Array:
    """Return the modes for A, which is the user's matrix after `scaling`. Collective.

    `sums` are those of the magnitudes in each row of A.

    The default is a constant for each unknown of a node. Where the units of the unknowns differ at random, that is a
    constant of the scaled matrix, which shows in its lower energy.
    """
    ctx, xp, dtype = A.ctx, A.ctx.backend.xp, A.csr.dtype
    if system.vectors is None and system.nodes is None:
        size = 1 / math.sqrt(scaling.most) if scaling.scales_columns and scaling.most else 1.0
        constant = scaled(ctx, None, scaling.right, dtype, size)
        if scaling.scales_columns and scaling.least < 0.81 * scaling.most:
            of_unscaled, of_scaled, majority = _energies(A, constant[:, 0], sums)
            if of_unscaled > max(2 * of_scaled, 1e-5) and majority <= 0:
                return scaled(ctx, None, scaling.right, dtype, is_flat=True)
        return constant
    count = system.nodes.size if system.nodes and system.vectors is None else system.vectors.shape[1]
    result, largest = xp.empty((sums.size, count), dtype, order="F"), xp.zeros(count)
    given = xp.empty(0, dtype) if system.vectors is None else cast(system.vectors.T.ravel(), dtype)
    slots = system.nodes.slots if system.nodes and system.vectors is None else xp.empty(0, np.int32)
    flat = result.T.ravel()
    _scale_all(ctx.backend, flat.size, 1, sums.size, slots.size, slots, given, scaling.right, flat, largest)
    largest = ctx.backend.asarray(np.array(ctx.comm.maxima(ctx.backend.peek(largest))))
    _normalise(ctx.backend, flat.size, 1, sums.size, largest, flat)
    return result


def scaled(ctx: Context, modes: Array, factors: Array, dtype: DType, size: float = 1.0, is_flat: bool = False) -> Array:
    """Return the modes of a matrix whose columns have been multiplied by `factors`. Not collective.

    `modes` have contiguous columns. None stands for the constant `size` or, with `is_flat`, for what becomes 1.
    """
    xp, count = ctx.backend.xp, 1 if modes is None else modes.shape[1]
    result = xp.empty((factors.size, count), dtype, order="F")
    for k in range(count):
        kind, mode = (_FLAT if is_flat else _CONSTANT, xp.empty(0, dtype)) if modes is None else (_GIVEN, modes[:, k])
        _scale(ctx.backend, factors.size, 1, kind, mode, size, factors, result[:, k])
    return result


def _energies(A: DistributedCSR, mode: Array, sums: Array) -> tuple[float, float, float]:
    """Return the Rayleigh quotients of a positive mode and of a constant, without the rows left to the smoother.

    Also return in how many more rows the mode has by far the smaller residual. A graded mesh has its largest entries at
    the boundary, where they give the right mode much energy in few rows.
    """
    ctx, xp = A.ctx, A.ctx.backend.xp
    x, of_mode, of_constant = (xp.empty(sums.size, mode.dtype) for _ in range(3))
    ctx.routines.run(_record_masking, x, mode, sums)
    A.csr.each_row(_products, A.csr.values, A.columns.extended(x), of_mode, of_constant)
    energy, square, constant_energy, count, majority = reductions.summed(ctx, _record_energies, x, of_mode, of_constant)
    return abs(energy) / (square or math.inf), abs(constant_energy) / (count or math.inf), majority.real


def _record_masking(x: Buffer, mode: Buffer, sums: Buffer) -> None:
    x[:] = select(sums > 1 + DOMINANT, mode, 0.0)


def _record_energies(x: Buffer, of_mode: Buffer, of_constant: Buffer) -> list[Variable]:
    constant = select(x.real > 0.0, 1.0, 0.0)
    own, other, noise = abs(of_mode), abs(of_constant * x), 1e-5 * abs(x)
    votes = select(other > 4.0 * own + noise, constant, select(own > 4.0 * other + noise, -constant, 0.0))
    return [dot(x, of_mode), squared_norm(x), dot(constant, of_constant), *map(x.program.sum, (constant, votes))]


@RowKernel
def _scale(i: int, kind: int, mode: Array, size: float, factors: Array, out: Array) -> None:
    if not factors[i] > 0.0:
        out[i] = 0.0
    elif kind == _GIVEN:
        out[i] = mode[i] * (1.0 / factors[i])
    else:
        out[i] = size / factors[i] if kind == _CONSTANT else 1.0


@RowKernel
def _scale_all(
    k: int, height: int, has_slots: int, slots: Array, modes: Array, factors: Array, out: Array, largest: Array
) -> None:
    """With `slots`, the modes are a constant in each."""
    mode, i = k // height, k % height
    entry = zero(modes) + float(slots[i] == mode) if has_slots else modes[k]
    entry = entry / factors[i] if factors[i] > 0.0 else zero(modes)
    out[k] = entry
    raise_to(largest, mode, abs(entry))


@RowKernel
def _normalise(k: int, height: int, largest: Array, modes: Array) -> None:
    if largest[k // height] > 0.0:
        modes[k] = modes[k] / largest[k // height]


@RowKernel
def _products(i: int, offsets: Array, columns: Array, values: Array, x: Array, of_x: Array, of_ones: Array) -> None:
    with_x, with_ones = zero(values), zero(values)
    for k in share(offsets[i], offsets[i + 1]):
        with_x += values[k] * x[columns[k]]
        with_ones += values[k] if x[columns[k]].real > 0.0 else zero(values)
    of_x[i], of_ones[i] = team_sum(with_x), team_sum(with_ones)

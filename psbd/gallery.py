"""Model problems on an N x N x N grid, numbered with x fastest. Each rank generates its own rows, on its device."""

import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from psbd import checks
from psbd.algebra.partitions import PARTITIONS, partitioned
from psbd.assembly import Triplets, checked_format
from psbd.backend import Array, DType, Phase
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.matrix import Matrix
from psbd.vector import Vector

Stencil = dict[tuple[int, ...], float]  # the step to a neighbour along (x, y, z) -> its coefficient

_BYTES_PER_ENTRY = 40  # the least that generation and assembly hold at once


class Problem(NamedTuple):
    A: Matrix
    b: Vector


class _Model(NamedTuple):
    stencil: Callable[[int], Stencil]
    has_boundary_values: bool  # if not, b is all ones


def _laplacian(points: int) -> Stencil:
    steps = [step for step in itertools.product((-1, 0, 1), repeat=3) if points == 27 or sum(map(abs, step)) <= 1]
    return {step: -1.0 if any(step) else points - 1.0 for step in steps}


def _convection_diffusion(n: int, speed: float) -> Stencil:
    """Centred differences of -(1/80) Δu + speed (1, 1, 1)·∇u, with h = 1 / (n + 1)."""
    h = 1 / (n + 1)
    return {step: weight / (80 * h * h) + speed * sum(step) / (2 * h) for step, weight in _laplacian(7).items()}


PROBLEMS = {
    "poisson3d": _Model(lambda n: _laplacian(7), False),
    "poisson27": _Model(lambda n: _laplacian(27), False),
    "pde3d": _Model(lambda n: _convection_diffusion(n, 0), True),
    "convection3d": _Model(lambda n: _convection_diffusion(n, 1 / math.sqrt(3)), True),
}


def problem(name: str, ctx: Context, format: str = "auto", dtype: Any = "float64", partition: str = "block") -> Problem:
    """Return the matrix and right-hand side of a problem such as `poisson3d:100`. Collective."""
    with checks.instance(ctx, Context, "ctx").comm.agreement():
        kind, _, size = str(name).partition(":")
        model = PROBLEMS[checks.known_name(kind, PROBLEMS, "problem")]
        if not re.fullmatch("0*[1-9][0-9]{0,17}", size):
            raise InputError(f"{name!r} needs a positive grid size, as in {kind}:100")
        dtype = checks.scalar_type(dtype)
        checks.known_name(partition, PARTITIONS, "partition")
    ctx.comm.same((name, dtype, partition), "the problem, its dtype and its partition")
    format, n = checked_format(format, ctx), int(size)
    with ctx.backend.phase(Phase.ASSEMBLY):
        desc = Descriptor.grid(n, ctx) if partition == "grid" else Descriptor.block(n**3, ctx)
        stencil, xp = model.stencil(n), ctx.backend.xp
        with ctx.comm.agreement():
            ctx.backend.require_memory(desc.local_size * len(stencil) * _BYTES_PER_ENTRY, f"assembling {name}")
            entries = _stencil_entries(desc, n, stencil, dtype)
            terms = _boundary_terms(desc, n, stencil) if model.has_boundary_values else xp.ones(desc.local_size)
        A = Matrix(partitioned(entries, desc, desc, format, "block" if partition == "grid" else partition))
        b = Vector(terms.astype(dtype), desc)
        return Problem(A, b if A.row_desc == desc else b.redistribute(A.row_desc))


def _points(desc: Descriptor, n: int) -> tuple[Array, tuple[Array, ...]]:
    """Return this rank's global indices, and their grid coordinates along x, y and z."""
    rows = desc.map.owned_on_device()
    return rows, (rows % n, rows // n % n, rows // (n * n))


def _stencil_entries(desc: Descriptor, n: int, stencil: Stencil, dtype: DType) -> Triplets:
    xp = desc.ctx.backend.xp
    rows, coordinates = _points(desc, n)
    steps = np.array(sorted(stencil, key=lambda step: step[::-1]))  # by column, so assembly need not sort
    inside = xp.ones((desc.local_size, len(steps)), bool)
    for coordinate, step in zip(coordinates, xp.asarray(steps.T), strict=True):
        inside &= (coordinate[:, None] >= -step) & (coordinate[:, None] < n - step)
    points, neighbours = xp.nonzero(inside)
    rows = rows[points]
    distances = xp.asarray(steps @ [1, n, n * n])
    coefficients = xp.asarray([stencil[tuple(step)] for step in steps], dtype)
    return Triplets(rows, rows + distances[neighbours], coefficients[neighbours])


def _boundary_terms(desc: Descriptor, n: int, stencil: Stencil) -> Array:
    """Return b for u = exp(y² - z²) at x = 0, u = 1 at x = 1, and u = 0 on the other faces."""
    _, (i, j, k) = _points(desc, n)
    y, z = (j + 1) / (n + 1), (k + 1) / (n + 1)
    return -stencil[-1, 0, 0] * (i == 0) * np.exp(y * y - z * z) - stencil[1, 0, 0] * (i == n - 1)

"""Model problems on an N x N x N grid, numbered with x fastest. Each rank generates its own rows, on its device."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from psbd.backend import Phase
from psbd.context import Context
from psbd.gallery import diffusion, elasticity, staggered
from psbd.gallery.grids import Grid, System
from psbd.matrices.algebra.partitions import PARTITIONS, redistributed
from psbd.matrices.assembly import assemble, checked_format
from psbd.matrices.blocks import NearNullSpace
from psbd.matrices.matrix import Matrix
from psbd.precond.amg import rigid_body_modes
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector
from psbd.vectors.vector import Vector

__all__ = ["PROBLEMS", "Problem", "problem"]

_BYTES_PER_ENTRY = 40  # the least that generation and assembly hold at once


class Problem(NamedTuple):
    """A linear system A x = b, which unpacks as `A, b`.

    Attributes
    ----------
    A : Matrix
        The matrix.
    b : Vector
        The right-hand side, divided as A's rows are.
    """

    A: Matrix
    b: Vector


class _Model(NamedTuple):
    generate: Callable[[Grid, DType], System]
    entries: int = 7  # in the rows of a point


PROBLEMS = {
    "poisson3d": _Model(diffusion.poisson),
    "poisson27": _Model(partial(diffusion.poisson, points=27), 27),
    "pde3d": _Model(partial(diffusion.convection, speed=0)),
    "convection3d": _Model(partial(diffusion.convection, speed=1 / math.sqrt(3))),
    "anisotropic3d": _Model(diffusion.anisotropic),
    "jumps3d": _Model(diffusion.jumps),
    "upwind3d": _Model(diffusion.upwind),
    "elasticity3d": _Model(elasticity.cantilever, 243),
    "stokes3d": _Model(staggered.stokes, 33),
    "darcy3d": _Model(staggered.darcy, 15),
}


def problem(
    name: str, ctx: Context, format: str = "auto", dtype: DTypeLike = "float64", partition: str = "block"
) -> Problem:
    """Generate a model problem on a grid of N x N x N points. Collective.

    Each rank generates its own rows, on its device.

    | Kind | Matrix |
    |---|---|
    | `poisson3d` | The Laplacian on 7 points: 6 and -1 |
    | `poisson27` | The same on 27 points: 26 and -1 |
    | `pde3d` | PSBLAS's sample: diffusion on the unit cube, driven by its boundary values |
    | `convection3d` | The same with convection along the cube's diagonal. It is not symmetric |
    | `anisotropic3d` | Diffusion that is 1000 times as strong along z |
    | `jumps3d` | Diffusion with coefficients of 1 and 10⁶ in a chequerboard |
    | `upwind3d` | Transport by a recirculating wind, with first-order upwinding and little diffusion |
    | `elasticity3d` | A clamped elastic block, with 3 N³ unknowns and its rigid body modes as the near null space |
    | `stokes3d` | Stokes flow in a cavity with a moving lid, on a staggered grid of N³ cells. A saddle point |
    | `darcy3d` | Darcy flow in mixed form on the same grid, with permeabilities from 10⁻³ to 10³. A saddle point |

    The last two are numbered cell by cell: the flows through a cell's upper faces along x, y and z, unless those are
    walls, and then its pressure.

    Parameters
    ----------
    name : str
        The kind and N, as in `poisson3d:100`.
    ctx : Context
        The ranks and their device.
    format : str, optional
        The storage format, one of `psbd.formats.FORMAT_NAMES`.
    dtype : dtype_like, optional
        float32, float64, complex64 or complex128.
    partition : {"block", "nonzeros", "grid", "metis", "rcb"}, optional
        How the rows are divided among the ranks. The points are always numbered with x fastest.

    Returns
    -------
    Problem
        The matrix and its right-hand side, which unpack as `A, b`.

    Raises
    ------
    InputError
        If a name is unknown, N is not positive, or the problem is too large for the device's memory.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:4", psbd.Context())
    >>> A.shape, A.nnz, b.size
    ((64, 64), 352, 64)
    """
    with checks.instance(ctx, Context, "ctx").comm.collective_errors():
        kind, _, size = str(name).partition(":")
        model = PROBLEMS[checks.known_name(kind, PROBLEMS, "problem")]
        if not re.fullmatch("0*[1-9][0-9]{0,17}", size):
            raise InputError(f"{name!r} needs a positive grid size, as in {kind}:100")
        dtype = checks.scalar_type(dtype)
        checks.known_name(partition, PARTITIONS, "partition")
    ctx.comm.same((name, dtype, partition), "the problem, its dtype and its partition")
    format, n = checked_format(format, ctx), int(size)
    with ctx.backend.phase(Phase.ASSEMBLY):
        ctx.backend.expect("gallery", dtype)
        grid = Grid(Descriptor.grid(n, ctx) if partition == "grid" else Descriptor.block(n**3, ctx), n)
        count = grid.desc.local_size * model.entries
        with ctx.comm.collective_errors():
            ctx.backend.require_memory(count * _BYTES_PER_ENTRY, f"assembling {name}")
            system = model.generate(grid, dtype)
        return _assembled(system, grid, partition, format)


def _assembled(system: System, grid: Grid, partition: str, format: str) -> Problem:
    ctx, to_host = grid.desc.ctx, grid.desc.ctx.backend.to_host
    desc = grid.desc if system.unknowns is None else Descriptor.from_owned(to_host(system.unknowns), ctx)
    if partition in ("block", "grid"):
        blocks = assemble(system.entries, desc, desc, format)
    else:
        axes = None
        if partition == "rcb":
            points = desc.owned if system.points is None else to_host(system.points)
            axes = np.array(np.unravel_index(points, (grid.n,) * 3), float)
        blocks = redistributed(assemble(system.entries, desc, desc, "csr"), partition, None, format, axes)
    b, is_moved = Vector(system.b, desc), blocks.row_desc != desc
    if system.coordinates is not None:
        modes = rigid_body_modes(system.coordinates, desc)
        if is_moved:
            modes = MultiVector.from_vectors([mode.redistribute(blocks.row_desc) for mode in modes])
        blocks.near_nullspace = NearNullSpace(modes, 3)
    return Problem(Matrix(blocks), b.redistribute(blocks.row_desc) if is_moved else b)

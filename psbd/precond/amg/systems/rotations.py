"""Recovers the points of a slender elastic body from its matrix, and with them its rotations. All is collective.

The points x are the field whose turns W x about all axes have no energy. So they minimise the sum of those energies,
which is xᵀ B x with B = Σ Wᵀ A W, against the energy of the gradient, xᵀ L x. The scalar matrix L has the traces of A's
blocks. A few steps of LOBPCG (Knyazev, 2001), with a cycle for L, give a field that is locally a multiple of the
points. That is all that an aggregate needs.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, share, team_sum
from psbd.formats.elementwise import assign, read
from psbd.fusion import Buffer, Value, Variable, dot
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import PartialSums
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.precond.amg.storage import to_storage
from psbd.precond.amg.systems.components import Components
from psbd.precond.amg.systems.node_graph import Nodes
from psbd.precond.base import Inverse
from psbd.utils import log
from psbd.utils.dtypes import FLOAT64
from psbd.vectors import reductions
from psbd.vectors.random import hashed_random

_FEWEST_ROWS = 5000
_SLENDER = {2: 10, 3: 2.5}  # by the dimensions. From about here the rotations save more time than finding them takes
_GPU_FACTOR = 3  # since a GPU's iterations are cheaper, against the many small steps of a set-up
_HELD = 1e-3  # of the diagonal. A row with a larger sum lies next to fixed values, or has a mass
_SMOOTHINGS, _STEPS = 3, 10  # of inverse iteration with L, for the start, and then of LOBPCG
_MOST_STRAIN = 0.1  # xᵀ B x over xᵀ L x, for points that are of use
_LEAST_SHEAR = 0.015  # as at a Poisson's ratio of 0.492. Beyond it, any field without curl has as little strain
_DEPENDENT = 1e-10  # an eigenvalue of the Gram matrix of three unit vectors


def is_slender(A: DistributedCSR, dimensions: int) -> bool:
    """Whether a body has far more nodes than a cube with its support as a face. A beam has its aspect ratio more."""
    if A.csr.dtype.kind == "c" or A.row_desc.size < _FEWEST_ROWS:
        return False
    counts = A.ctx.backend.xp.zeros(2, np.int64)
    A.csr.each_row(_count_held, A.csr.values, counts, per_lane=8)
    beside_fixed, fixed = A.ctx.comm.totals(np.array(read(counts), np.int64)).tolist()
    support = (beside_fixed or fixed) / dimensions
    least = _SLENDER[dimensions] * (_GPU_FACTOR if A.ctx.backend.asynchronous else 1)
    return A.row_desc.size / dimensions > least * support ** (dimensions / (dimensions - 1))


def recovered_points(A: Blocks, rows: DistributedCSR, nodes: Nodes, multigrid: Callable[[Matrix], Inverse]) -> Array:
    """Return a point for each row, or None if the matrix has no rotations. `rows` are the matrix's own."""
    ctx, xp = A.ctx, A.ctx.backend.xp
    pencil = _Pencil(A, rows, nodes, multigrid)
    x = pencil.smooth_field()
    if not pencil.shear_share(x) > _LEAST_SHEAR:
        return None
    residual, iterate, strain = xp.zeros(x.size), pencil.with_products(x), 0.0
    step = xp.zeros(iterate.shape)
    for count in range(_STEPS + 1):
        direction = pencil.with_products(pencil.preconditioned(residual)) if count else xp.zeros(step.shape)
        sums = np.array(reductions.summed(ctx, _record_gram_matrices, *iterate, *direction, *step))
        if not np.isfinite(sums).all() or not sums[6]:
            return None
        strain, weights = _least_ritz_pair(sums)
        for vectors in zip(iterate, direction, step, strict=True):
            ctx.routines.run(_record_step, *vectors, *weights)
        ctx.routines.run(_record_residual, residual, iterate[1], iterate[2], np.float64(strain))
    log.tell(f"amg: the body is slender, and the rotations found have {strain:.2g} of their gradient's energy")
    return pencil.points(iterate[0]) if abs(strain) < _MOST_STRAIN else None


class _Pencil:
    """B and L, for fields that hold all of a rank's nodes for one axis after another."""

    def __init__(self, A: Blocks, rows: DistributedCSR, nodes: Nodes, multigrid: Callable[[Matrix], Inverse]) -> None:
        traces = nodes.summed(Components(nodes.slots, nodes.size).decoupled(rows))
        self._L = Matrix(to_storage(traces, FLOAT64, None))
        self._A, self._nodes, self._cycle, self._backend = A, nodes, multigrid(self._L), A.ctx.backend
        self._partial_sums = PartialSums(nodes.columns) if A.ctx.size > 1 else None

    def smooth_field(self) -> Array:
        ctx, desc, xp = self._A.ctx, self._L.row_desc, self._backend.xp
        x, diagonal = xp.empty(self._nodes.size * desc.local_size), self._L.blocks.diag.diagonal()
        for axis, part in enumerate(self._axes(x)):
            assign(part, hashed_random(desc, axis))
        for _ in range(_SMOOTHINGS):
            unit = np.float64(1 / (reductions.norm(ctx, x, np.inf) or 1))
            for part in self._axes(x):
                ctx.routines.run(_record_weighting, part, diagonal, unit)
            x = self.preconditioned(x)
        return x

    def shear_share(self, x: Array) -> float:
        """Return about μ / (λ + 4 μ), from the energies of one smooth function as a displacement in each direction.

        That of a thin body has no gradient across it, so the least of them is pure shear.
        """
        nodes, A = self._nodes, self._A
        function, fields = nodes.columns.extended(self._axes(x)[0]), self._backend.xp.empty((nodes.size, A.shape[0]))
        for axis, field in enumerate(fields):
            _turn(self._backend, field.size, 1, nodes.of_rows, nodes.slots, axis, -1, function, function, field)
        pairs = list(itertools.product(fields, map(A.apply, fields)))
        energies = reductions.dots(A.ctx, pairs).reshape(nodes.size, -1)
        energies /= energies.trace()
        return float(np.linalg.eigvalsh(energies)[0]) if np.isfinite(energies).all() else 0.0

    def preconditioned(self, field: Array) -> Array:
        result = self._backend.xp.empty(field.size)
        for part, out in zip(self._axes(field), self._axes(result), strict=True):
            routine = self._cycle.routines.prepare(self._cycle.record, part, out)
            self._A.ctx.comm.checkpoint()
            routine(part, out)
        return result

    def with_products(self, x: Array) -> Array:
        """Return the rows x, B x and L x."""
        backend, nodes, A = self._backend, self._nodes, self._A
        result, sums = backend.xp.empty((3, x.size)), backend.xp.zeros((nodes.size, nodes.columns.size))
        axes = [nodes.columns.extended(part) for part in self._axes(x)]
        turned, of_rows = backend.xp.empty(A.shape[0]), (nodes.of_rows, nodes.slots)
        for a, b in itertools.combinations(range(nodes.size), 2):
            _turn(backend, turned.size, 1, *of_rows, a, b, axes[a], axes[b], turned)
            _turn_back(backend, turned.size, 1, *of_rows, a, b, sums[a], sums[b], A.apply(turned))
        assign(result[0], x)
        for part, own, of_B, of_L in zip(self._axes(x), sums, *map(self._axes, result[1:]), strict=True):
            assign(of_B, self._partial_sums(own) if self._partial_sums else own)
            self._L.blocks.apply(part, of_L)
        return result

    def points(self, x: Array) -> Array:
        nodes = self._nodes
        result = self._backend.xp.empty((nodes.of_rows.size, nodes.size))
        for axis, part in enumerate(self._axes(x)):
            _spread(self._backend, len(result), 1, nodes.spread(part), nodes.size, axis, result.ravel())
        return result

    def _axes(self, field: Array) -> Array:
        return field.reshape(self._nodes.size, self._L.row_desc.local_size)


def _least_ritz_pair(sums: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    """`sums` are the lower triangles of the Gram matrices for B and for L, which may be negative together."""
    B, L = grams = np.zeros((2, 3, 3))
    grams[:, *np.tril_indices(3)] = np.sign(sums[6]) * sums.reshape(2, 6)
    units = np.array([entry**-0.5 if entry > 0 else 0 for entry in L.diagonal()])
    sizes, basis = np.linalg.eigh(units[:, None] * L * units)
    basis = units[:, None] * basis[:, sizes > _DEPENDENT] / np.sqrt(sizes[sizes > _DEPENDENT])
    values, vectors = np.linalg.eigh(basis.T @ (B + np.tril(B, -1).T) @ basis)
    return float(values[0]), basis @ vectors[:, 0]


def _record_gram_matrices(*vectors: Buffer) -> list[Variable]:
    """The vectors are three fields, each followed by its products with B and L."""
    return [dot(vectors[3 * i], vectors[3 * j + k]) for k in (1, 2) for i in range(3) for j in range(i + 1)]


def _record_step(x: Buffer, direction: Buffer, step: Buffer, of_x: Value, of_direction: Value, of_step: Value) -> None:
    step[:] = of_direction * direction + of_step * step
    x[:] = of_x * x + step


def _record_residual(residual: Buffer, Bx: Buffer, Lx: Buffer, strain: Value) -> None:
    residual[:] = Bx - strain * Lx


def _record_weighting(x: Buffer, diagonal: Buffer, unit: Value) -> None:
    x[:] = unit * x * diagonal


@RowKernel
def _count_held(i: int, offsets: Array, columns: Array, values: Array, counts: Array) -> None:
    total, diagonal, others = 0.0, 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += values[k]
        diagonal += abs(values[k]) if columns[k] == i else 0.0
        others += abs(values[k]) if columns[k] != i else 0.0
    total, diagonal, others = team_sum(total), team_sum(diagonal), team_sum(others)
    for _one_thread in share(0, 1):
        if abs(total) > _HELD * diagonal:
            atomic_add(counts, 0 if others > 0.0 else 1, 1)


@RowKernel
def _turn(i: int, nodes: Array, components: Array, a: int, b: int, along_a: Array, along_b: Array, out: Array) -> None:
    out[i] = -along_b[nodes[i]] if components[i] == a else along_a[nodes[i]] if components[i] == b else 0.0


@RowKernel
def _turn_back(
    i: int, nodes: Array, components: Array, a: int, b: int, along_a: Array, along_b: Array, forces: Array
) -> None:
    """Add the transpose of `_turn`."""
    if components[i] == a:
        along_b[nodes[i]] -= forces[i]
    elif components[i] == b:
        along_a[nodes[i]] += forces[i]


@RowKernel
def _spread(i: int, values: Array, dimensions: int, axis: int, points: Array) -> None:
    points[dimensions * i + axis] = values[i]

"""Makes the diagonal blocks of a level the identity, so that any smoother of single rows becomes one of nodes.

With D = Rᴴ R by Cholesky's method and W = R⁻¹, the level becomes Wᴴ A W. A smoothing step then costs no more than
before, and the prolongator and the strength of connections follow the blocks too. All is collective.
"""

from math import sqrt

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, share, zero
from psbd.formats import CSR
from psbd.formats.elementwise import filled, read
from psbd.formats.runs import index_type
from psbd.formats.scan import offsets_of
from psbd.formats.spgemm import SparseProduct
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.columns import Columns
from psbd.precond.amg.galerkin import run_width
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.scaling import BlockFactors
from psbd.precond.amg.systems.node_graph import Nodes

_LEAST_PIVOT = 1e-6  # of a unit diagonal. An unknown with a smaller one stays as it is
_SMALL_PIVOT, _COMMON = 0.6, 0.1  # with so many rows below it, a level repays its scaling


class BlockScaling:
    """Scales a level that has a unit diagonal. A later call takes the same pattern."""

    def __init__(self, nodes: Nodes) -> None:
        width = run_width(nodes.size) if nodes.are_dense else 1
        self._on_right, self._on_left = SpGEMM(sort=False, width=width), SparseProduct(width=width)
        self._pays: bool | None = None

    def __call__(self, problem: LevelProblem) -> BlockFactors | None:
        """Change the problem and return the factors, unless the blocks were nearly diagonal at the first call."""
        A, nodes = problem.A, problem.nodes
        assert nodes
        if self._pays is False:
            return None
        backend, xp, height, size = A.ctx.backend, A.ctx.backend.xp, A.csr.shape[0], nodes.size
        members, small = filled(backend, nodes.columns.size * size, -1, np.int32), xp.zeros(1, np.int64)
        R, W = (xp.zeros(members.size * size, A.csr.dtype) for _ in range(2))
        A.csr.each_row(_take_block, A.csr.values, height, size, nodes.of_rows, nodes.slots, members, R, per_lane=6)
        _factorise(backend, nodes.columns.size, 1, size, R, W, small)
        if self._pays is None:
            self._pays = A.ctx.comm.sum(read(small)[0]) > _COMMON * A.row_desc.size
        if not self._pays:
            return None

        lengths = xp.empty(height, np.int32)
        _count_members(backend, height, 1, size, nodes.of_rows, members, lengths)
        offsets = offsets_of(backend, lengths, np.dtype(index_type(height * size)))
        entries = height * size if nodes.are_dense else int(offsets[-1])
        pattern = offsets, xp.empty(entries, np.int32)
        left, right = (CSR(backend, (height, height), *pattern, xp.empty(entries, R.dtype)) for _ in range(2))
        left.longest_row = right.longest_row = size
        mass, modes = xp.empty(0) if problem.mass is None else problem.mass, problem.near_nullspace
        problem.mass, problem.near_nullspace = xp.empty(height), xp.empty(modes.shape, modes.dtype, order="F")
        of_nodes = size, nodes.of_rows, nodes.slots, members
        _list_rows(backend, height, 1, *of_nodes, W, mass.size, mass, *pattern, left.values, right.values, problem.mass)
        _transform(backend, modes.size, 1, height, *of_nodes, R, modes.T.ravel(), problem.near_nullspace.T.ravel())
        AW = self._on_right.loose(A, DistributedCSR(right, A.row_desc, Columns.owned(A.row_desc)))
        del A, problem.A
        problem.A, problem.counted = AW._replace(rows=self._on_left(left, AW.rows)).packed(), None
        return BlockFactors(left, right)


@RowKernel
def _take_block(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    height: int,
    size: int,
    nodes: Array,
    slots: Array,
    members: Array,
    blocks: Array,
) -> None:
    row = size * nodes[i] + slots[i]
    members[row] = i
    for k in share(offsets[i], offsets[i + 1]):
        if columns[k] < height and nodes[columns[k]] == nodes[i]:
            blocks[size * row + slots[columns[k]]] = values[k]


@RowKernel
def _factorise(node: int, size: int, R: Array, W: Array, small: Array) -> None:
    """Turn the Hermitian part of a block into its upper triangular factor, column by column, and invert that."""
    first = node * size * size
    for j in range(size):
        diagonal = R[first + j * size + j].real
        pivot = diagonal
        for i in range(j):
            entry = 0.5 * (R[first + i * size + j] + R[first + j * size + i].conjugate())
            for k in range(i):
                entry -= R[first + k * size + i].conjugate() * R[first + k * size + j]
            entry = entry * W[first + i * size + i].real if W[first + i * size + i].real > 0.0 else zero(R)
            R[first + i * size + j], R[first + j * size + i] = entry, zero(R)
            pivot -= (entry * entry.conjugate()).real
        if pivot > _LEAST_PIVOT:
            R[first + j * size + j], W[first + j * size + j] = sqrt(pivot), 1.0 / sqrt(pivot)
            for i in range(j):
                entry = zero(R)
                for k in range(i, j):
                    entry -= W[first + i * size + k] * R[first + k * size + j]
                W[first + i * size + j] = entry / sqrt(pivot)
        else:
            for i in range(j + 1):
                R[first + i * size + j] = float(i == j)
        if diagonal > 0.0 and pivot < _SMALL_PIVOT:
            atomic_add(small, 0, 1)
    for j in range(size):
        if not W[first + j * size + j].real > 0.0:
            W[first + j * size + j] = 1.0


@RowKernel
def _count_members(i: int, size: int, nodes: Array, members: Array, lengths: Array) -> None:
    count = 0
    for k in range(size * nodes[i], size * nodes[i] + size):
        count += int(members[k] >= 0)
    lengths[i] = count


@RowKernel
def _list_rows(
    i: int,
    size: int,
    nodes: Array,
    slots: Array,
    members: Array,
    W: Array,
    has_mass: int,
    mass: Array,
    offsets: Array,
    columns: Array,
    left: Array,
    right: Array,
    scaled_mass: Array,
) -> None:
    """A node's rows on other ranks get no entry. A GPU's sparse product needs distinct columns in a row."""
    first, own, place, total = size * nodes[i], slots[i], offsets[i], 0.0
    for k in range(size):
        j, entry = members[first + k], W[size * (first + k) + own]
        if j >= 0:
            columns[place], left[place], right[place] = j, entry.conjugate(), W[size * (first + own) + k]
            total += (entry * entry.conjugate()).real * (mass[j] if has_mass else 1.0)
            place += 1
    scaled_mass[i] = total


@RowKernel
def _transform(
    k: int, height: int, size: int, nodes: Array, slots: Array, members: Array, R: Array, modes: Array, out: Array
) -> None:
    i, total = k % height, zero(modes)
    for other in range(slots[i], size):
        j = members[size * nodes[i] + other]
        if j >= 0:
            total += R[size * (size * nodes[i] + slots[i]) + other] * modes[k - i + j]
    out[k] = total

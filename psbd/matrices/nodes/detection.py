"""Finds the unknowns of a node, such as the displacements along the axes, from a matrix alone. All is collective.

In a system such as elasticity a constant in any one component has no energy. So a row's entries in the columns of
another component cancel, which those of a scalar problem do in no set of columns that a numbering suggests. A sample of
the rows tries that on the regular numberings, and looks for signs of the irregular ones. Only where it finds such signs
are all rows read: the clear ones get their components, the others follow their neighbours, and all are tried again.
"""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add
from psbd.formats.elementwise import read
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks, NodeStructure
from psbd.matrices.matrix import Matrix
from psbd.matrices.nodes.numberings import BY_COMPONENT, INTERLEAVED, SCALAR, regular_nodes
from psbd.matrices.nodes.sampling import Trial, sampled, tried_in_full
from psbd.matrices.nodes.seeds import by_stencil, completed, in_nodes, in_ranges
from psbd.matrices.nodes.signs import GlobalColumns
from psbd.vectors.descriptor import Descriptor

_MOST_PULL, _MOST_IRREGULAR_PULL = 0.04, 0.12  # a few wrong rows add to it
_MOST_ENERGY = 0.75  # with more, a mass dominates, or entries of random signs have cancelled by chance
_FINER = 1.5  # times as many sums cancel, if the components are more and not just split


def node_structure(A: Matrix) -> NodeStructure:
    """Return the unknowns at each node of a square matrix, as the user has declared them or else as it shows them."""
    given = A.blocks.near_nullspace
    if given and given.block_size > 1:
        return regular_nodes(A.row_desc, given.block_size, INTERLEAVED)
    with A.ctx.comm.guard():
        return detected_nodes(A.blocks)


def detected_nodes(A: Blocks, rows: DistributedCSR | None = None) -> NodeStructure:
    """Return what the matrix shows, and keep that with it. `rows` are its own, if they are at hand.

    Components that are not coupled, as in a vector Laplacian, count as a scalar problem. New values may couple them.
    """
    if A.nodes is None or (A.nodes[0] != A.version and A.nodes[1].block_size == 1):
        A.nodes = A.version, _detect(rows or DistributedCSR.of(A))
    return A.nodes[1]


def _detect(A: DistributedCSR) -> NodeStructure:
    """A regular numbering can pass the sample although a few unknowns are missing, which shifts those behind them."""
    indices = GlobalColumns.of(A)
    trials, signs = sampled(A, indices)
    regular = _regular_guess(A.row_desc, trials)
    for find_seeds in (in_nodes, in_ranges, by_stencil):
        seeds = find_seeds(A, indices, signs)
        if seeds is None or (regular and regular.numbering == INTERLEAVED and seeds.block_size < regular.block_size):
            continue
        if regular and _agree(A, seeds, regular):
            return regular
        found = completed(A, seeds)
        trial = tried_in_full(A, indices, found)
        if regular and tried_in_full(A, indices, regular).clean >= trial.clean:
            return regular
        if _is_system(trial, found.numbering, found.block_size, _MOST_IRREGULAR_PULL):
            return found
    return regular or SCALAR


def _regular_guess(desc: Descriptor, trials: dict[tuple[str, int], Trial]) -> NodeStructure | None:
    """Two components taken as one cancel too, but less often. The parts of one do if they are long ranges."""
    passed = {key: trial for key, trial in trials.items() if _is_system(trial, *key, _MOST_PULL)}
    if sizes := [size for numbering, size in passed if numbering == INTERLEAVED]:
        return regular_nodes(desc, max(sizes), INTERLEAVED)
    best, most = 0, 0
    for (_, size), trial in passed.items():
        if trial.cancels.sum() > _FINER * most:
            best, most = size, trial.cancels.sum()
    return regular_nodes(desc, best, BY_COMPONENT) if best else None


def _is_system(trial: Trial, numbering: str, size: int, most_pull: float) -> bool:
    """Rows at a boundary are not clean, but their leaks have both signs.

    In a curved shell no row is, since the rotations leak. But half of a true component would leak in all rows.
    """
    rows, clean, cancels, leaks, pull, energy = trial
    if size > 3 and numbering == INTERLEAVED:
        is_balanced = (cancels >= 0.4 * leaks).all() and leaks.max() < 0.75 * rows
        return bool(is_balanced and cancels.sum() > max(3, 0.5 * rows))
    return bool(clean > max(3, 0.1 * rows) and abs(pull) < most_pull and energy < _MOST_ENERGY)


def _agree(A: DistributedCSR, seeds: NodeStructure, regular: NodeStructure) -> bool:
    if seeds.block_size != regular.block_size:
        return False
    count = A.ctx.backend.xp.zeros(1, np.int64)
    _count_differences(A.ctx.backend, seeds.components.size, 1, seeds.components, regular.components, count)
    return not A.ctx.comm.sum(read(count)[0])


@RowKernel
def _count_differences(i: int, found: Array, regular: Array, count: Array) -> None:
    if found[i] >= 0 and found[i] != regular[i]:
        atomic_add(count, 0, 1)

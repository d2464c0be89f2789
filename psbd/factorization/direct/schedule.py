"""Which fronts are factorised together, and where in the workspace each lies."""

from bisect import insort
from typing import NamedTuple

import numpy as np

from psbd.backend import cpu_backend
from psbd.factorization.direct.gemm import TILE
from psbd.factorization.direct.tree import AssemblyTree, on_host
from psbd.factorization.integers import Integers
from psbd.formats.runs import runs_of_equal
from psbd.fusion import Scratch

# The entries of all fronts in the subtrees that are taken level by level. A core keeps them in its cache, and a GPU
# needs many fronts at once.
_CPU_BUDGET, _LEAST_GPU_BUDGET = 2**21, 2**27


class Schedule(NamedTuple):
    """A batch is a run of fronts that do not depend on each other. Its memory is held until their parents are made."""

    tree: AssemblyTree
    order: Integers  # each front's number in the tree that it was made of
    batches: Integers  # the first front of each, and last the number of fronts
    starts: Integers  # of each front in the workspace. See `_room`
    workspace: int  # entries

    @classmethod
    def of(cls, tree: AssemblyTree, is_for_gpu: bool) -> "Schedule":
        budget = max(_LEAST_GPU_BUDGET, 2 * int(tree.stored.sum())) if is_for_gpu else _CPU_BUDGET
        totals, groups = on_host("add_up_subtrees", tree.parents, _room(tree)), np.empty_like(tree.parents)
        depths = on_host("group_subtrees", tree.parents, totals, budget, Scratch(groups), np.empty_like(groups))
        keys = groups * (depths.max() + 1) - depths
        order = np.argsort(keys, kind="stable")
        tree, batches = tree.in_order(order), runs_of_equal(cpu_backend(), keys[order])

        room, counts = _room(tree), np.diff(batches)
        of_front = np.repeat(np.arange(counts.size), counts)
        readers = np.where(tree.parents < 0, of_front, of_front[tree.parents])
        sizes = np.add.reduceat(room, batches[:-1])
        bases = _first_fit(sizes.tolist(), np.maximum.reduceat(readers, batches[:-1]).tolist())
        before = np.cumsum(room) - room
        return cls(tree, order, batches, before + (bases - before[batches[:-1]])[of_front], int((bases + sizes).max()))


def _room(tree: AssemblyTree) -> Integers:
    """Behind a front's square lie two blocks for its present panel, and a strip if that is too wide to be in place."""
    count = np.minimum(tree.pivots, tree.widths)
    return tree.sizes**2 + 2 * count**2 + np.where(count > TILE, count * tree.borders, 0)


def _first_fit(sizes: list[int], last_readers: list[int]) -> Integers:
    """Give each batch in turn the first gap that holds it."""
    held: list[tuple[int, int, int]] = []  # start, end and last reader, ascending
    bases = []
    for batch, (size, last_reader) in enumerate(zip(sizes, last_readers, strict=True)):
        held, base = [interval for interval in held if interval[2] >= batch], 0
        for start, end, _ in held:
            if start - base >= size:
                break
            base = end
        insort(held, (base, base + size, last_reader))
        bases.append(base)
    return np.array(bases)

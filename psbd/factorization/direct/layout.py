"""The rows of all fronts, and the maps by which they are assembled. It is made on the host and kept on the device.

A slot is one row of one front. The slots of a front are consecutive: first its pivots, and then its border, ascending.
"""

from typing import Any

import numpy as np

from psbd.backend import Backend
from psbd.factorization.direct.schedule import Schedule
from psbd.factorization.direct.tree import on_host
from psbd.factorization.integers import Integers, grouped, inverse_permutation, starts_of
from psbd.fusion import Scratch

# What the table `fronts` has for each: its first pivot, their number, its rows, the width of its panels, its first
# slot, and its start in the workspace and in a factor.
FIRST, PIVOTS, SIZE, WIDTH, SLOT, WORK, STORE, FIELDS = range(8)


class Layout:
    """For the entries in `rows` and `columns`, which are vertices, and the fronts' `members`.

    Attributes
    ----------
    order : NumPy array
        The vertex of each pivot.
    fronts : array
        The table.
    front_of, indices, in_parent : array
        Each slot's front, its pivot's number, and for a border its row in the parent.
    source_offsets, sources : array
        The children's slots that are added to each slot.
    entry_sources, entry_places : array
        The matrix's entries front by front, and their places in the workspace.
    slots, entry_offsets : NumPy array
        Where each front's slots and entries start.
    """

    def __init__(self, backend: Backend, schedule: Schedule, members: Any, rows: Integers, columns: Integers) -> None:
        from scipy.sparse import csr_array

        tree, count = schedule.tree, schedule.tree.parents.size
        self.backend, self.schedule, self.order = backend, schedule, tree.pivots_in_order()
        places, firsts, self.slots = (
            inverse_permutation(self.order).astype(np.int32),
            starts_of(tree.pivots),
            starts_of(tree.sizes),
        )
        lists = csr_array((members.data, places[members.indices], members.indptr), members.shape)
        lists.sort_indices()
        indices, total = lists.indices.astype(np.int32, copy=False), lists.nnz

        owners = tree.fronts.astype(np.int32)
        self.entry_offsets, entries = grouped(np.minimum(owners[rows], owners[columns]), count)
        entry_places, in_parent = np.empty(entries.size, np.int64), np.full(total, -1, np.int32)
        of_entries = self.entry_offsets, places[rows[entries]], places[columns[entries]], schedule.starts
        on_host(
            "find_places", *tree.children(), firsts, self.slots, indices, *of_entries, Scratch(entry_places), in_parent
        )

        front_of = np.repeat(np.arange(count, dtype=np.int32), tree.sizes)
        targets = np.where(in_parent < 0, total, self.slots[tree.parents][front_of] + in_parent)
        source_offsets, sources = grouped(targets, total + 1)
        table = firsts[:-1], tree.pivots, tree.sizes, tree.widths, self.slots[:-1], schedule.starts
        self.fronts = backend.asarray(np.stack([*table, starts_of(tree.stored)[:-1]], axis=1).ravel())
        self.front_of, self.indices, self.in_parent = map(backend.asarray, (front_of, indices, in_parent))
        self.source_offsets, self.sources = map(backend.asarray, (source_offsets, sources))
        self.entry_sources, self.entry_places = map(backend.asarray, (entries, entry_places))

    def members(self) -> Any:
        """Return them as `AssemblyTree.members` does."""
        from scipy.sparse import csr_array

        vertices = self.order[self.backend.to_host(self.indices)]
        return csr_array((np.ones(vertices.size, bool), vertices, self.slots), (self.slots.size - 1, self.order.size))

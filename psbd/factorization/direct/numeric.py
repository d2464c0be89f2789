"""The numeric factorisation, batch after batch. Only its end waits for the device."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.factorization.direct import fronts
from psbd.factorization.direct.fronts import Form
from psbd.factorization.direct.layout import Layout
from psbd.factorization.direct.products import AFTER_PIVOTS, SCHUR, UPDATE, Products
from psbd.formats.elementwise import filled
from psbd.formats.lanes import lanes_for
from psbd.utils.dtypes import DType


class SmallPivots(NamedTuple):
    """What becomes of the small pivots of a matrix whose largest entries are 1. See `eliminate_block`."""

    tiny: float
    replacement: float
    null: float


class Stability(NamedTuple):
    least_pivot: float  # before any was replaced
    growth: float  # the largest multiplier, if any is large
    origins: Array  # these two are those of `Failures`, on the device
    needs: Array


class Factors:
    """L, D⁻¹ and Uᵀ of the matrices on one layout. In a symmetric form `upper` is empty, since L stands for it.

    A panel's diagonal block is stored as its inverse, with the pivoting in it, so a solve needs only products.
    """

    def __init__(self, layout: Layout, form: Form, dtype: DType) -> None:
        xp, entries = layout.backend.xp, int(layout.schedule.tree.stored.sum())
        self.layout, self.form, self.dtype = layout, form, dtype
        self.lower, self.upper = xp.empty(entries, dtype), xp.empty(entries if form is Form.GENERAL else 0, dtype)
        self.inverse_pivots = xp.empty(layout.order.size, dtype)
        self._products = Products(layout.backend, layout.schedule, form, dtype)

    @property
    def entries(self) -> int:
        return int(self.lower.size + self.upper.size)

    def factorise(self, values: Array, small: SmallPivots) -> Stability:
        """Fill the arrays for a matrix's scaled values."""
        with self._products.sharing_cores():
            return self._factorise(values, small)

    def _factorise(self, values: Array, small: SmallPivots) -> Stability:
        layout, backend, form, run = self.layout, self.layout.backend, int(self.form), self._products.run
        batches, tree = layout.schedule.batches, layout.schedule.tree
        work, maxima = backend.xp.empty(layout.schedule.workspace, self.dtype), backend.xp.zeros(2)
        size = layout.order.size
        origins, needs = backend.xp.empty(2 * size, np.int64), filled(backend, size, size, np.int32)
        table, factors = (layout.fronts, layout.front_of), (self.lower, self.upper)
        panels = np.maximum.reduceat(tree.panels, batches[:-1]).tolist()
        for batch, (first, end) in enumerate(pairwise(batches.tolist())):
            slot, last_slot = layout.slots[[first, end]].tolist()
            entry, last_entry = layout.entry_offsets[[first, end]].tolist()
            rows, lanes = last_slot - slot, lanes_for(last_slot - slot, end - first)
            children = layout.source_offsets, layout.sources, layout.in_parent
            fronts.extend_add(backend, rows, lanes, slot, *table, *children, form, work)
            fronts.add_entries(
                backend, last_entry - entry, 1, entry, layout.entry_sources, layout.entry_places, values, work
            )
            for panel in range(panels[batch]):
                run(batch, panel, UPDATE, work)
                results = work, *factors, self.inverse_pivots, origins, maxima
                fronts.eliminate_block(backend, end - first, 32, first, panel, layout.fronts, form, *small, *results)
                for stage in AFTER_PIVOTS:
                    run(batch, panel, stage, work)
            run(batch, 0, SCHUR, work)
            stored = self.inverse_pivots, *factors, needs, maxima
            fronts.store_row(backend, rows, lanes, slot, *table, layout.indices, form, work, *stored)
        found = backend.peek(maxima).tolist()
        return Stability(1 / found[fronts.INVERSE_OF_LEAST], found[fronts.GROWTH], origins, needs)

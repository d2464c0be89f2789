"""The solves with the factors, recorded into a program. All fronts that are ready take a step at once."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.factorization.direct.fronts import Form, panel_start
from psbd.factorization.direct.layout import FIELDS, FIRST, PIVOTS, SIZE, SLOT, WIDTH, Layout
from psbd.factorization.direct.numeric import Factors
from psbd.factorization.direct.tree import on_host
from psbd.factorization.integers import grouped
from psbd.formats.elementwise import entry_at
from psbd.formats.lanes import lanes_for
from psbd.fusion import Buffer, LinearMap, Value

_FULL = 2**18  # threads. A step with fewer gets larger teams
_PANEL_LENGTH = 96  # entries, for which the teams on a diagonal block are sized at most
_PLAIN, _TRANSPOSED = range(2)


class _Step(NamedTuple):
    first: int  # among the slots in the order of the steps. The pivots of a step come before its borders
    pivots: int
    rows: int
    length: int  # of its longest front


class Steps:
    """A front takes a step for each panel and one for its border, as soon as its children have taken theirs."""

    def __init__(self, layout: Layout) -> None:
        tree = layout.schedule.tree
        starts = on_host("earliest_starts", tree.parents, tree.panels + 1, np.zeros_like(tree.parents))
        f = np.repeat(np.arange(starts.size), tree.sizes)
        i = np.arange(f.size) - layout.slots[f]
        keys = np.where(i < tree.pivots[f], 2 * (starts[f] + i // tree.widths[f]), 2 * (starts + tree.panels)[f] + 1)
        offsets, slots = grouped(keys, 2 * int((starts + tree.panels).max() + 1))
        lengths, bounds = tree.sizes[f[slots]], pairwise(offsets[::2].tolist())
        self.slots = layout.backend.asarray(slots)
        self.steps = [
            _Step(first, middle - first, end - first, int(lengths[first:end].max()))
            for (first, end), middle in zip(bounds, offsets[1::2].tolist(), strict=True)
            if first < end
        ]


class Side(NamedTuple):
    """Which entry of a vector each pivot has, and the factor of each entry."""

    order: Array
    scaling: Array


@dataclass(eq=False)
class Substitution(LinearMap):
    """The inverse of a matrix whose `rows` and `columns`, scaled and in their order, have been factorised.

    It takes `count` vectors at once, whose entries of one row lie side by side.
    """

    factors: Factors
    steps: Steps
    rows: Side
    columns: Side
    is_adjoint: bool = False
    count: int = 1
    is_singular: bool = False
    is_costly = True

    def applied_to(self, x: Value) -> Value:
        layout, program, dtype = self.factors.layout, x.program, self.factors.dtype
        b, y, out = (self.temporary(x, layout.order.size * self.count, dtype, number) for number in range(3))
        w = self.temporary(x, layout.front_of.size * self.count, dtype, 3)
        b[:] = x
        program.shared((id(self), b.dtype), lambda: self._record(b, y, w, out))
        return out

    def adjoint(self) -> "Substitution":
        return replace(self, rows=self.columns, columns=self.rows, is_adjoint=not self.is_adjoint)

    def _record(self, b: Buffer, y: Buffer, w: Buffer, out: Buffer) -> None:
        """`w` has an entry for each slot, and y for each pivot."""
        factors, layout, count = self.factors, self.factors.layout, self.count * b.program.columns
        first = factors.lower, int(self.is_adjoint)  # each with whether it is conjugated
        second = (
            factors.upper if factors.form is Form.GENERAL else factors.lower,
            first[1] ^ (factors.form is Form.HERMITIAN),
        )
        first, second = (second, first) if self.is_adjoint else (first, second)

        def run(kernel: RowKernel, step: _Step, rows: int, length: int, *arguments: object) -> None:
            if rows:
                lanes = min(lanes_for(length, 1), max(4, lanes_for(3 * _FULL, rows * count)))
                where = step.first, self.steps.slots, count, layout.fronts, layout.front_of
                b.program.call_rows(kernel, rows * count, lanes, *where, *arguments, takes_columns=True)

        children = layout.source_offsets, layout.sources
        for step in self.steps.steps:
            run(_gather, step, step.rows, step.length, *children, *self.rows, b, *first, y, w)
            run(_solve_block, step, step.pivots, min(step.length, _PANEL_LENGTH), *first, _PLAIN, w, y)
        for step in reversed(self.steps.steps):
            pivots = factors.inverse_pivots, int(self.is_adjoint)
            run(_subtract_later, step, step.pivots, step.length, layout.indices, *pivots, *second, y, w)
            run(_solve_block, step, step.pivots, min(step.length, _PANEL_LENGTH), *second, _TRANSPOSED, w, y)
        b.program.call_rows(_scatter, b.cell.data.size, 1, count, *self.columns, y, out, takes_columns=True)


@RowKernel
def _gather(
    number: int,
    start: int,
    slots: Array,
    count: int,
    fronts: Array,
    front_of: Array,
    source_offsets: Array,
    sources: Array,
    order: Array,
    scaling: Array,
    b: Array,
    factor: Array,
    is_conjugated: int,
    y: Array,
    w: Array,
) -> None:
    """A row's right-hand side: what the children pass on and b, less the terms of the panels before its own."""
    slot, vector = slots[start + number // count], number % count
    at, total = FIELDS * front_of[slot], zero(w)
    i, pivots, width, base = slot - fronts[at + SLOT], fronts[at + PIVOTS], fronts[at + WIDTH], fronts[at + FIRST]
    for k in share(source_offsets[slot], source_offsets[slot + 1]):
        total += w[sources[k] * count + vector]
    for first in range(0, pivots if i >= pivots else i & -width, width):
        length = min(width, pivots - first)
        row = panel_start(fronts, at, first) + (i - first) * length
        for t in share(length):
            total -= entry_at(factor, row + t, is_conjugated) * y[(base + first + t) * count + vector]
    total = team_sum(total)
    if i < pivots:
        total += scaling[order[base + i]] * b[order[base + i] * count + vector]
    w[slot * count + vector] = total


@RowKernel
def _solve_block(
    number: int,
    start: int,
    slots: Array,
    count: int,
    fronts: Array,
    front_of: Array,
    factor: Array,
    is_conjugated: int,
    is_transposed: int,
    w: Array,
    y: Array,
) -> None:
    """Multiply by the inverse of the panel's diagonal block, or by its transpose."""
    slot, vector = slots[start + number // count], number % count
    at, total = FIELDS * front_of[slot], zero(w)
    i = slot - fronts[at + SLOT]
    first = i & -fronts[at + WIDTH]
    length = min(fronts[at + WIDTH], fronts[at + PIVOTS] - first)
    row = panel_start(fronts, at, first) + (i - first) * (1 if is_transposed else length)
    stride = length if is_transposed else 1
    for t in share(length):
        total += entry_at(factor, row + t * stride, is_conjugated) * w[(slot - i + first + t) * count + vector]
    y[(fronts[at + FIRST] + i) * count + vector] = team_sum(total)


@RowKernel
def _subtract_later(
    number: int,
    start: int,
    slots: Array,
    count: int,
    fronts: Array,
    front_of: Array,
    indices: Array,
    inverse_pivots: Array,
    is_adjoint: int,
    factor: Array,
    is_conjugated: int,
    y: Array,
    w: Array,
) -> None:
    """Divide by the pivot, and subtract the terms of the rows behind the panel, for which y has become the solution."""
    slot, vector = slots[start + number // count], number % count
    at, total = FIELDS * front_of[slot], zero(w)
    i = slot - fronts[at + SLOT]
    first = i & -fronts[at + WIDTH]
    length, pivot = min(fronts[at + WIDTH], fronts[at + PIVOTS] - first), fronts[at + FIRST] + i
    column = panel_start(fronts, at, first) + i - first
    for j in share(length, fronts[at + SIZE] - first):
        total += (
            entry_at(factor, column + j * length, is_conjugated) * y[indices[slot - i + first + j] * count + vector]
        )
    w[slot * count + vector] = entry_at(inverse_pivots, pivot, is_adjoint) * y[pivot * count + vector] - team_sum(total)


@RowKernel
def _scatter(number: int, count: int, order: Array, scaling: Array, y: Array, out: Array) -> None:
    entry = order[number // count]
    out[entry * count + number % count] = scaling[entry] * y[number]

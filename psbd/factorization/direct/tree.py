"""The assembly tree: the fronts of a factorisation and their sizes, before any of their rows are listed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.factorization.integers import Integers, grouped, inverse_permutation, starts_of
from psbd.fusion import run_twin

# A front's pivots are taken in panels, and chosen within each. Wide ones suit large products, and narrow ones take less
# work of their own.
NARROW, WIDE = 32, 64
_LARGE = 256  # rows of a front


def on_host(name: str, *arguments: Any) -> Integers:
    """Run a function of host.py, and return its last argument. Others that it writes are marked as `Scratch`."""
    run_twin(cpu_backend(), Twin("psbd.factorization.direct.host", name), arguments[:-1], arguments[-1])
    return arguments[-1]


def renumbered(parents: Integers, numbers: Integers) -> Integers:
    """Return the parents of a tree whose nodes have got new `numbers`."""
    result = np.empty_like(parents)
    result[numbers] = np.where(parents < 0, -1, numbers[parents])
    return result


@dataclass(frozen=True)
class AssemblyTree:
    """Each front eliminates its `pivots`, and passes a Schur complement on its `borders` to its parent."""

    MOST_STRIKES: ClassVar = 2

    parents: Integers
    pivots: Integers
    borders: Integers
    strikes: Integers  # how often its panels were too narrow to hold a pivot. After the most, it is one panel
    # For each vertex:
    fronts: Integers  # that eliminates it
    partners: Integers  # which must be in the same panel, or itself
    lateness: Integers  # above zero if it has been delayed. Its front takes the latest last

    @classmethod
    def of(cls, graph: Any, order: Integers, partners: Integers) -> "AssemblyTree":
        """Make it for an order in which partners are neighbours. Those that an entry joins stay in one front."""
        size, adjacency = order.size, (graph.indptr, graph.indices)
        parents = on_host("elimination_tree", *adjacency, order, inverse_permutation(order), np.empty(size, np.int64))
        sizes = on_host("add_up_subtrees", parents, np.ones(size, np.int64))
        numbers = on_host("postorder", parents, sizes, np.empty(size, np.int64))
        order, sizes, parents = (
            order[inverse_permutation(numbers)],
            sizes[inverse_permutation(numbers)],
            renumbered(parents, numbers),
        )

        places, counts = inverse_permutation(order), np.zeros(size, np.int64)
        on_host("count_differences", *adjacency, order, places, parents, sizes, counts)
        borders = on_host("add_up_subtrees", parents, counts) - 1
        is_bound = places[partners[order]] > np.arange(size)
        tops = on_host("amalgamate", parents, borders, is_bound, np.empty(size, np.int64))
        is_top = tops == np.arange(size)
        fronts = (np.cumsum(is_top) - 1)[tops]
        above = np.where(parents[is_top] < 0, -1, fronts[parents[is_top]])
        pivots, fronts = np.bincount(fronts), fronts[places]
        partners = np.where(fronts[partners] == fronts, partners, np.arange(size))
        return cls(above, pivots, borders[is_top], np.zeros_like(pivots), fronts, partners, np.zeros_like(order))

    @cached_property
    def sizes(self) -> Integers:
        return self.pivots + self.borders

    @cached_property
    def widths(self) -> Integers:
        """Of each front's panels. They are powers of two."""
        holding_all = 1 << np.frexp(self.pivots)[1].astype(np.int64)
        return np.where(self.strikes >= self.MOST_STRIKES, holding_all, np.where(self.sizes < _LARGE, NARROW, WIDE))

    @cached_property
    def panels(self) -> Integers:
        return -(-self.pivots // self.widths)

    @cached_property
    def stored(self) -> Integers:
        """The entries that each front adds to one triangular factor. A panel has all rows from its first pivot on."""
        (whole, rest), widths = divmod(self.pivots, self.widths), self.widths
        return widths * (whole * self.sizes - widths * whole * (whole - 1) // 2) + rest * (rest + self.borders)

    @cached_property
    def operations(self) -> float:
        """The additions and multiplications of a symmetric factorisation. LU takes twice as many."""
        return float((self.sizes.astype(float) ** 3 - self.borders.astype(float) ** 3).sum() / 3)

    @cached_property
    def effort(self) -> float:
        """The time of a factorisation and its plan, in operations of BLAS. A panel's own work is slower."""
        in_panels = (self.pivots * np.minimum(self.pivots, self.widths).astype(float) ** 2).sum()
        return self.operations + 10 * in_panels + 2000 * float(self.sizes.sum()) + 1e8

    def in_order(self, order: Integers) -> "AssemblyTree":
        """Return it with the fronts in another order, in which children still come before their parents."""
        numbers = inverse_permutation(order)
        moved = {name: getattr(self, name)[order] for name in ("pivots", "borders", "strikes")}
        return replace(self, parents=renumbered(self.parents, numbers), fronts=numbers[self.fronts], **moved)

    def pivots_in_order(self) -> Integers:
        """Return the vertices front by front.

        An even number of single ones comes first and then the pairs, so that no panel ends inside a pair.
        """
        vertices = np.arange(self.fronts.size)
        stages = np.where(self.lateness > 0, 2 + self.lateness, self.partners != vertices)
        if not stages.any():
            return grouped(self.fronts, self.parents.size)[1].astype(np.int64)
        singles = np.flatnonzero(stages == 0)
        _, firsts, counts = np.unique(self.fronts[singles], return_index=True, return_counts=True)
        stages[singles[firsts[counts % 2 == 1]]] = 2
        return np.lexsort((np.minimum(vertices, self.partners), (stages.max() + 1) * self.fronts + stages))

    def children(self) -> tuple[Integers, Integers]:
        """Return them `grouped` by their parents."""
        count = self.parents.size
        return grouped(np.where(self.parents < 0, count, self.parents), count + 1)

    def members(self, graph: Any) -> Any:
        """Return which vertices each front has as its rows, as a SciPy CSR array."""
        from scipy.sparse import csr_array

        order, slots = grouped(self.fronts, self.parents.size)[1].astype(np.int64), starts_of(self.sizes)
        arguments = (
            graph.indptr,
            graph.indices,
            order,
            inverse_permutation(order),
            *self.children(),
            starts_of(self.pivots),
            slots,
        )
        indices = on_host("list_indices", *arguments, np.empty(slots[-1], np.int32))
        return csr_array((np.ones(indices.size, bool), order[indices], slots), (self.parents.size, order.size))

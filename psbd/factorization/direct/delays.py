"""Delayed pivots. A factorisation that has met pivots too small for their columns is planned and made again.

So every pass has sizes that are known ahead, and new values usually find the delays that they need in place.
"""

from typing import Any, NamedTuple

import numpy as np

from psbd.factorization.direct.layout import Layout
from psbd.factorization.direct.tree import AssemblyTree
from psbd.factorization.integers import Integers

_CHEAP = 128  # pivots, up to which one panel for a whole front costs little


class Failures(NamedTuple):
    """For each pivot, on the host."""

    origins: Integers  # the pivots' places that its row and its column had before the pivoting, side by side
    needs: Integers  # the first later pivot in whose row it makes a large multiplier, or the number of all


def delayed(layout: Layout, failures: Failures) -> tuple[AssemblyTree, Any]:
    """Return a tree in which each failed pivot comes last in the front of the row that it needs, and its `members`.

    A front in which that row stood already becomes one panel, at once if that is cheap, and else the second time.
    """
    from scipy.sparse import csr_array

    tree, order = layout.schedule.tree, layout.order
    failed = np.flatnonzero(failures.needs < order.size)
    targets = tree.fronts[order[failures.needs[failed]]]
    strikes = tree.strikes.copy()
    strikes[targets[targets == tree.fronts[order[failed]]]] += 1

    fronts, lateness = tree.fronts.copy(), tree.lateness.copy()
    for vertices in order[failures.origins.reshape(-1, 2)[failed].T]:
        for moved in (vertices, tree.partners[vertices]):
            np.maximum.at(fronts, moved, targets)  # they are all on the way to the root
            lateness[moved] = tree.lateness.max() + 1
    partners = np.where(lateness > 0, np.arange(order.size), tree.partners)

    members, moving = layout.members(), np.flatnonzero(fronts != tree.fronts)
    passed = tree.fronts[moving]
    while moving.size:
        passed = tree.parents[passed]
        members = members + csr_array((np.ones(moving.size, bool), (passed, moving)), members.shape)
        moving, passed = (array[passed != fronts[moving]] for array in (moving, passed))
    pivots = np.bincount(fronts, minlength=tree.parents.size)
    strikes[targets[pivots[targets] <= _CHEAP]] = AssemblyTree.MOST_STRIKES
    return AssemblyTree(
        tree.parents, pivots, np.diff(members.indptr) - pivots, strikes, fronts, partners, lateness
    ), members

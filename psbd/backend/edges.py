"""The transitive reduction of a graph of launches."""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import TypeAlias

Edge: TypeAlias = tuple[int, int]  # the earlier node and the later one


def implied_edges(edges: Iterable[Edge]) -> list[Edge]:
    """Return the edges of an acyclic graph whose nodes are also joined by a longer path."""
    parents: dict[int, set[int]] = defaultdict(set)
    for earlier, later in edges:
        parents[later].add(earlier)
    bits: dict[int, int] = {}
    ancestors: dict[int, int] = {}  # as sets of those bits
    implied = []
    for place, node in enumerate(TopologicalSorter(parents).static_order()):
        direct = indirect = 0
        for parent in parents[node]:
            direct |= bits[parent]
            indirect |= ancestors[parent]
        implied += [(parent, node) for parent in parents[node] if indirect & bits[parent]]
        bits[node], ancestors[node] = 1 << place, direct | indirect
    return implied

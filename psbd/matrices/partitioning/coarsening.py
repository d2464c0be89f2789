"""One level of a graph's coarsening. Clusters cross the ranks' boundaries, so it needs no locality to begin with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.fusion import Scratch
from psbd.matrices.delivery import Delivery
from psbd.matrices.partitioning import host
from psbd.matrices.partitioning.graph import EdgeRuns, Graph, hashed, run

_ROUNDS = 6  # of the independent set, after which few vertices are undecided


class Contraction(NamedTuple):
    """How the vertices of a graph went into those of a coarser one."""

    delivery: Delivery
    clusters: NDArray[np.int64]  # for each fine vertex that was delivered to this rank

    def projected(self, coarse: NDArray[Any]) -> NDArray[Any]:
        """Return for each own fine vertex the value of its cluster. Collective."""
        fine = np.empty(self.delivery.order.size, coarse.dtype)
        self.delivery.back(coarse.take(self.clusters), fine)
        return fine


def coarsened(graph: Graph, limit: int) -> tuple[Graph, Contraction]:
    """Contract stars of vertices, in pieces whose load is within `limit`, on the ranks of their roots. Collective."""
    comm, labels = graph.comm, _stars(graph)
    delivery = Delivery.to_owners(comm, graph.starts, labels)
    arrived, loads = delivery.forth(labels) - graph.first, delivery.forth(graph.loads)
    clusters = run(host.pack, graph.size, limit, arrived, loads, np.empty(loads.size, np.int64))
    loads = np.bincount(clusters, loads).astype(np.int64)
    starts = np.cumsum([0, *comm.allgather(loads.size)])
    contraction = Contraction(delivery, clusters)
    numbers = contraction.projected(np.arange(*starts[comm.rank : comm.rank + 2], dtype=labels.dtype))
    return Graph(comm, starts, loads, _edges_between(graph, contraction, graph.extended(numbers))), contraction


def _stars(graph: Graph) -> NDArray[Any]:
    """Return for each own vertex the root of its star. The roots are an independent set under the strong edges."""
    ids = graph.ids()
    thresholds = run(host.find_strong, graph.offsets, graph.weights, np.empty(graph.size, np.int32))
    priorities = hashed(ids) // 2 + 1
    for _ in range(_ROUNDS):
        graph.update(run(host.elect_roots, *graph.edges, thresholds, priorities))
    labels = graph.extended(ids.take(run(host.join_roots, *graph.edges, priorities, np.empty(graph.size, np.int64))))
    return run(host.adopt_lonely, graph.first, *graph.edges, labels)[: graph.size]


def _edges_between(graph: Graph, contraction: Contraction, numbers: NDArray[Any]) -> EdgeRuns:
    """Send each vertex's edges that leave its cluster to the rank of that. `numbers` has each vertex's cluster."""
    comm, delivery, ends = graph.comm, contraction.delivery, np.empty(graph.size + 1, np.int64)
    ids, weights = np.empty(graph.neighbours.size, numbers.dtype), np.empty_like(graph.weights)
    run(host.coarse_runs, delivery.order, *graph.edges, numbers, Scratch(ids), Scratch(weights), ends)
    lengths = comm.alltoallv(np.diff(ends).astype(np.int32), delivery.sent, delivery.received)
    arrived = np.concatenate(([0], lengths.cumsum(dtype=np.int64)))
    sent = np.diff(ends[delivery.sent.cumsum()], prepend=0)
    received = np.diff(arrived[delivery.received.cumsum()], prepend=0)
    ids = comm.alltoallv(ids[: ends[-1]], sent, received)
    weights = comm.alltoallv(weights[: ends[-1]], sent, received)
    return EdgeRuns(contraction.clusters, arrived, ids, weights)

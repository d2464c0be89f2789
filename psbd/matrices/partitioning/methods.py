"""The partitioners. Each returns a rank for each of a graph's own vertices, and is collective."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.matrices.partitioning import host
from psbd.matrices.partitioning.coarsening import Contraction, coarsened
from psbd.matrices.partitioning.graph import Graph, hashed, run
from psbd.matrices.partitioning.refinement import refined
from psbd.utils.errors import InputError
from psbd.vectors.bisection import Axes, bisected, quantile_sides

# The most that rank 0 gathers: a number, or that many for each rank if this gives more. An edge counts at both ends.
_VERTICES, _VERTICES_A_RANK = 1 << 14, 256
_EDGES, _EDGES_A_RANK = 1 << 18, 4096
_CLUSTERS_A_RANK = 32  # at the least, so that the parts can be balanced
_GROWTH = 32  # a cluster's load over the mean of the level before, at the most
_COARSE_TOLERANCE, _FINE_TOLERANCE = 0.75, 0.25


def multilevel(graph: Graph) -> NDArray[np.int32]:
    """Coarsen the graph on all ranks, cut the coarsest with METIS, and refine that on the way back."""
    ranks = graph.comm.size
    levels: list[tuple[Graph, Contraction]] = []
    most_edges = max(_EDGES, _EDGES_A_RANK * ranks)
    while graph.total_size > _VERTICES_A_RANK * ranks and (
        graph.total_size > _VERTICES or graph.total_edges > most_edges
    ):
        limit = graph.total_load // max(_CLUSTERS_A_RANK * ranks, graph.total_size // _GROWTH)
        coarse, contraction = coarsened(graph, limit)
        if coarse.total_size == graph.total_size:
            break
        levels.append((graph, contraction))
        graph = coarse
    parts = _by_metis(graph, most_edges)
    while levels:
        parts = refined(graph, parts, _COARSE_TOLERANCE)
        graph, contraction = levels.pop()
        parts = contraction.projected(parts)
    return refined(graph, parts, _FINE_TOLERANCE)


def geometric(graph: Graph, axes: Axes) -> NDArray[np.int32]:
    """Bisect by coordinates, each time across the axis that leaves the fewest ghosts, and refine the result."""

    def costs(groups: NDArray[np.int32], sides: NDArray[np.uint8]) -> NDArray[np.int64]:
        labels, counts = graph.extended(groups << 8 | sides), np.zeros(graph.comm.size * len(axes), np.int64)
        return run(host.count_cut_vertices, *graph.edges[:2], len(axes), labels, counts).reshape(-1, len(axes))

    return refined(graph, bisected(graph.comm, axes, graph.loads, costs), _FINE_TOLERANCE)


def _by_metis(graph: Graph, most_edges: int) -> NDArray[np.int32]:
    """METIS is serial, so rank 0 gathers the graph. Of too many edges it gets the heaviest."""
    comm, weights = graph.comm, graph.weights
    degrees, neighbours = np.diff(graph.offsets), graph.ids().take(graph.neighbours)
    if graph.total_edges > most_edges:
        rows = np.repeat(np.arange(graph.size), degrees)
        lots = hashed(hashed(rows + graph.first) ^ hashed(neighbours)) * 2.0**-31  # alike at both ends
        sides = quantile_sides(comm, np.zeros_like(rows), [lots - weights], np.ones(rows.size), np.array([most_edges]))
        kept = np.flatnonzero(sides < 0)
        degrees, neighbours, weights = np.bincount(rows[kept], None, graph.size), neighbours[kept], weights[kept]
    whole = [comm.gatherv(array) for array in (degrees, neighbours, weights, graph.loads)]
    parts = _serial_metis(comm.size, *whole) if comm.rank == 0 else np.empty(0, np.int32)
    return comm.scatterv(parts, np.diff(graph.starts))


def _serial_metis(count: int, degrees: Any, neighbours: Any, weights: Any, loads: Any) -> NDArray[np.int32]:
    try:
        import pymetis
    except ImportError:
        raise InputError("partition 'metis' needs PyMetis: run `pip install pymetis`") from None

    # METIS may add them in 32 bits.
    weights, loads = (-(-array // (1 + int(array.sum() >> 30))) for array in (weights, loads))
    offsets = np.concatenate(([0], degrees.cumsum()))
    offsets, neighbours, weights, loads = (
        array.astype(pymetis.zero_copy_dtype()) for array in (offsets, neighbours, weights, loads)
    )
    adjacency = pymetis.CSRAdjacency(offsets, neighbours)
    cut = pymetis.part_graph(count, adjacency, vweights=loads, eweights=weights, recursive=False)
    return np.asarray(cut.vertex_part, np.int32)

"""An undirected, weighted graph whose vertices are divided among the ranks in consecutive ranges."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.backend.codegen.kernel import Twin
from psbd.comm import Communicator
from psbd.formats.runs import index_type
from psbd.fusion import Scratch, run_twin
from psbd.matrices.delivery import Delivery
from psbd.matrices.partitioning import host
from psbd.vectors.index_maps import Indices


class GhostUpdate(NamedTuple):
    """Fills in the ghosts of an array that has an entry for each own vertex and each ghost. Collective."""

    comm: Communicator
    sources: Indices
    sent: Indices
    targets: Indices
    received: Indices

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        values[self.targets] = self.comm.alltoallv(values.take(self.sources), self.sent, self.received)
        return values

    def only(self, marks: NDArray[Any]) -> "GhostUpdate":
        """Return the update of the marked vertices. The marks of the ghosts must be up to date. Not collective."""
        sides = []
        for places, counts in ((self.sources, self.sent), (self.targets, self.received)):
            kept = np.flatnonzero(marks.take(places))
            sides += [places.take(kept), np.diff(kept.searchsorted(counts.cumsum()), prepend=0)]
        return GhostUpdate(self.comm, *sides)


class EdgeRuns(NamedTuple):
    """Edges in runs. Each run belongs to one of the rank's vertices, which may have any number of them."""

    vertices: Indices
    ends: Indices  # 0, and where each run ends
    neighbours: NDArray[Any]  # global
    weights: NDArray[np.int32]  # empty if all are 1


class Graph:
    """A rank's vertices and their edges, in CSR. `neighbours` counts its `size` own vertices and then its ghosts."""

    def __init__(self, comm: Communicator, starts: Indices, loads: Indices, runs: EdgeRuns) -> None:
        """`starts` has each rank's first vertex and the end, and `loads` the own vertices' weights. Collective.

        It overwrites the neighbours of the runs.
        """
        self.comm, self.starts, self.loads = comm, starts, loads
        self.first, self.size, self.total_size = int(starts[comm.rank]), loads.size, int(starts[-1])
        edges, count = runs.neighbours.size, np.empty(1, np.int64)
        most = min(edges, self.total_size - self.size)
        table = np.zeros(1 << min(2 * most, self.total_size).bit_length(), np.int32)
        ghosts = np.empty(most, runs.neighbours.dtype)
        written = map(Scratch, (table, ghosts, runs.neighbours))
        run(host.number_locally, self.first, self.size, self.total_size, *written, count)
        del table
        self.ghosts, self.width = ghosts[: count[0]].copy(), self.size + int(count[0])
        del ghosts

        neighbours, weights = np.empty(edges, np.int32), np.empty(edges, np.int32)
        self.offsets = np.empty(self.size + 1, np.int64)
        run(host.merge_runs, *runs, self.width, Scratch(neighbours), Scratch(weights), self.offsets)
        for array in (neighbours, weights):
            array.resize(self.offsets[-1], refcheck=False)  # in place
        self.neighbours, self.weights = neighbours, weights

        asking = Delivery.to_owners(comm, starts, self.ghosts)
        sources = asking.forth(self.ghosts).astype(np.int64) - self.first
        self.update = GhostUpdate(comm, sources, asking.received, asking.order + self.size, asking.sent)
        self.total_edges, self.total_load = comm.sum(neighbours.size), comm.sum(loads.sum())

    @classmethod
    def of_pattern(
        cls, comm: Communicator, starts: Indices, loads: Indices, offsets: NDArray[Any], columns: NDArray[Any]
    ) -> "Graph":
        """Return the graph of A + Aᵀ, given a rank's rows of A. It may overwrite the global `columns`. Collective."""
        first, offsets = int(starts[comm.rank]), offsets.astype(np.int64, copy=False)
        columns, rows = columns.astype(index_type(int(starts[-1])), copy=False), np.arange(loads.size)
        checksums = run(host.measure_asymmetry, first, offsets, columns, np.zeros(2, np.int64))
        if comm.totals(checksums).any():
            mirror = Delivery.to_owners(comm, starts, columns)
            images = mirror.forth(np.repeat((rows + first).astype(columns.dtype), np.diff(offsets)))
            rows = np.concatenate((rows, mirror.forth(columns) - first))
            del mirror
            offsets = np.concatenate((offsets, offsets[-1] + np.arange(1, images.size + 1)))
            columns = np.concatenate((columns, images))
            del images
        return cls(comm, starts, loads, EdgeRuns(rows, offsets, columns, np.empty(0, np.int32)))

    @property
    def edges(self) -> tuple[NDArray[Any], ...]:
        return self.offsets, self.neighbours, self.weights

    def ids(self) -> NDArray[Any]:
        """Return the global numbers of the own vertices and the ghosts."""
        return np.concatenate((np.arange(self.first, self.first + self.size, dtype=self.ghosts.dtype), self.ghosts))

    def extended(self, own: NDArray[Any]) -> NDArray[Any]:
        """Return the own vertices' values followed by the ghosts'. Collective."""
        values = np.empty(self.width, own.dtype)
        values[: self.size] = own
        return self.update(values)


def run(loop: Callable[..., None], *arguments: Any) -> NDArray[Any]:
    """Run one of `host`'s loops, and return its last argument, whose length it is given too."""
    if arguments[-1].size:
        run_twin(cpu_backend(), Twin(loop.__module__, loop.__name__), arguments[:-1], arguments[-1])
    return arguments[-1]


def hashed(numbers: NDArray[Any]) -> NDArray[np.int32]:
    """Return numbers from 0 to 2³¹ - 1 that look random."""
    return run(host.scramble, numbers, np.empty(numbers.size, np.int32))

"""Lowers a partition's cut and mends its balance, by moves of many vertices at once.

The method is Jet (Gilbert, Madduri, Boman and Rajamanickam, 2024), in a band around the parts' boundaries.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.fusion import Scratch
from psbd.matrices.partitioning import host
from psbd.matrices.partitioning.graph import Graph, hashed, run
from psbd.vectors.bisection import quantile_sides, summed

IMBALANCE = 1.03  # the heaviest part over the mean, as in METIS

_MOST_ROUNDS = 24
_PATIENCE = 5  # rounds without progress
_PROGRESS = 0.995
_MOST_REBALANCINGS = 4  # in a row


class _Moves(NamedTuple):
    """The best move of each vertex in the band. See `host.best_moves`."""

    inside: NDArray[np.int64]
    outside: NDArray[np.int64]
    gains: NDArray[np.int64]
    targets: NDArray[np.int64]


def refined(graph: Graph, parts: NDArray[np.int32], tolerance: float) -> NDArray[np.int32]:
    """Return the best partition met: the least overloaded one, and of those the one with the least cut. Collective.

    A vertex may try a move that loses up to `tolerance` times its edges within its part.
    """
    band = _Band(graph, parts)
    best, best_score, idle, rebalancings = band.own_parts(), (np.inf, np.inf), 0, 0
    for step in range(_MOST_ROUNDS):
        room = band.limit - band.part_loads()
        rebalancings = rebalancings + 1 if room.min() < 0 and rebalancings < _MOST_REBALANCINGS else 0
        moves = band.best_moves(room if rebalancings else np.full(room.size, np.inf))
        score = max(0, -room.min()), graph.comm.sum(moves.outside.sum())
        idle = 0 if score < (best_score[0], _PROGRESS * best_score[1]) else idle + (not rebalancings)
        if score < best_score:
            best, best_score = band.own_parts(), score
        if idle == _PATIENCE or score == (0, 0):
            break
        if rebalancings:
            band.rebalance(moves, room)
        else:
            band.improve(moves, room, tolerance, step)
    parts[band.vertices] = best
    return parts


class _Band:
    """The vertices that may move: those within two edges of another part, and all of a part that is far too heavy."""

    def __init__(self, graph: Graph, parts: NDArray[np.int32]) -> None:
        self._graph, self._comm, self._parts = graph, graph.comm, graph.extended(parts)
        self.limit = max(IMBALANCE * graph.total_load / graph.comm.size, -(-graph.total_load // graph.comm.size))
        totals = self._totals(parts, graph.loads)
        marks = graph.update(run(host.mark_band, *graph.edges[:2], self._parts, np.zeros(graph.width, np.uint8)))
        marks = run(host.mark_band, *graph.edges[:2], marks, marks.copy())
        if (totals > self.limit).any():
            movable = self._totals(parts, graph.loads * marks[: graph.size])
            marks[: graph.size] |= (totals - self.limit > movable / 4).take(parts)
        self.vertices, self._update = np.flatnonzero(marks[: graph.size]), graph.update.only(graph.update(marks))
        self._loads = graph.loads.take(self.vertices)
        self._fixed_loads = totals - self._totals(self.own_parts(), self._loads)
        self._is_locked, self._bids = np.zeros(self.vertices.size, bool), np.zeros(graph.width, np.int64)

    def own_parts(self) -> NDArray[np.int32]:
        return self._parts.take(self.vertices)

    def part_loads(self) -> NDArray[np.float64]:
        return self._fixed_loads + self._totals(self.own_parts(), self._loads)

    def best_moves(self, room: NDArray[np.float64]) -> _Moves:
        moves = _Moves(*np.empty((4, self.vertices.size), np.int64))
        given = *self._graph.edges, self.vertices, self._loads, self._parts, room
        run(host.best_moves, *given, *map(Scratch, moves[:-1]), moves.targets)
        return moves

    def improve(self, moves: _Moves, room: NDArray[np.float64], tolerance: float, seed: int) -> None:
        """Make the moves that lose nothing once the better ones beside them are made.

        Those vertices then rest for a round. None leaves a part that is too light.
        """
        is_spared = (room > self.limit * 2 * (IMBALANCE - 1)).take(self.own_parts()) | self._is_locked
        is_bidding = (moves.targets != host.NOWHERE) & ~is_spared & (moves.gains >= -tolerance * moves.inside)
        places = np.flatnonzero(is_bidding)
        movers, targets = self.vertices.take(places), moves.targets.take(places)
        ranks = moves.gains.take(places).clip(1 - 2**26, 2**26 - 1) + 2**26
        lots = self._lots(movers, seed).astype(np.int64) & 0xFFFF
        self._bids[self.vertices] = 0
        self._bids[movers] = ranks << 36 | lots << 20 | targets
        given = *self._graph.edges, movers, self._parts, self._update(self._bids)
        is_moved = run(host.confirm_moves, *given, np.empty(movers.size, np.int64)) >= 0
        self._is_locked[:] = False
        self._is_locked[places[is_moved]] = True
        self._move(movers[is_moved], targets[is_moved])

    def rebalance(self, moves: _Moves, room: NDArray[np.float64]) -> None:
        """Move what costs least out of the overloaded parts, into adjacent parts with room or else the lightest."""
        parts = self.own_parts()
        places = np.flatnonzero((room.take(parts) < 0) & (self._loads <= room.max()))
        movers, parts, loads = self.vertices.take(places), parts.take(places), self._loads.take(places)
        targets, gains = moves.targets.take(places), moves.gains.take(places)
        targets[targets == host.NOWHERE] = room.argmax()
        # One key, on a logarithmic scale with ties broken by lot, takes the fewest passes.
        costs = np.arcsinh(-gains / loads * (self._graph.total_load / self._graph.total_size))
        costs += self._lots(movers, 0) * 2.0**-34
        slack = self.limit * (IMBALANCE - 1) / 16
        leaves = quantile_sides(self._comm, parts, [costs], loads, np.maximum(-room, 0), slack) <= 0
        movers, targets, loads, costs = (array[leaves] for array in (movers, targets, loads, costs))
        fits = quantile_sides(self._comm, targets, [costs], loads, np.maximum(room, 0), slack) < 0
        self._move(movers[fits], targets[fits])

    def _move(self, vertices: NDArray[np.int64], targets: NDArray[np.int64]) -> None:
        self._parts[vertices] = targets
        self._update(self._parts)

    def _lots(self, vertices: NDArray[np.int64], seed: int) -> NDArray[np.int32]:
        return hashed(vertices + (self._graph.first + seed * self._graph.total_size))

    def _totals(self, parts: NDArray[np.int32], loads: NDArray[Any]) -> NDArray[np.float64]:
        return summed(self._comm, np.bincount(parts, loads, self._comm.size))

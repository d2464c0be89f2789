"""The checked exchange that a transport must pass before it is used."""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Launch
from psbd.comm import Communicator
from psbd.comm.job import abort, deadline
from psbd.halo.ipc import BIND_NONE
from psbd.halo.transport import Side, Transport, TransportUnavailable, seconds_to_start

RING_BYTES = 1 << 20
_NODE_BYTES = 1 << 12  # to each of a node's other ranks
_MOST_NEIGHBOURS = 15
_TURNS = 4


class WrongNumbers(TransportUnavailable):
    """A transport that runs, but does not deliver what was sent."""


class Times(NamedTuple):
    """The seconds that the slowest rank took, in the best turn."""

    exchange: float
    allreduce: float


class _Route(NamedTuple):
    target: int
    source: int
    length: int  # in doubles


def try_out(link: Transport) -> Times:
    """Pass fresh numbers round the ranks and take their sum, several times, and check all that arrives. Collective.

    If any rank gets wrong numbers, an error or no answer in time, all raise `TransportUnavailable`. A wait that
    cannot be ended, as none in MPI can, ends the job.
    """
    comm, backend = link.comm, link.backend
    routes = _routes(comm)
    stops = np.cumsum([route.length for route in routes]).tolist()
    runs = [slice(stop - route.length, stop) for route, stop in zip(routes, stops, strict=True)]
    with comm.collective_errors():
        limit = seconds_to_start()
        outgoing, incoming, own, total = (backend.xp.zeros(size, np.float64) for size in (stops[-1], stops[-1], 1, 1))
        sends = [(route.target, run) for route, run in zip(routes, runs, strict=True)]
        receives = [(route.source, run) for route, run in zip(routes, runs, strict=True)]
        transfer, add = link.transfer(Side(outgoing, sends), Side(incoming, receives)), link.allreduce(own, total).run
    too_late = f"its trial got no answer in {limit:g} seconds"

    def exchange() -> None:
        transfer.begin()
        transfer.end()

    def expire() -> None:
        if not link.give_up():
            abort(f"transport '{link.name}' is stuck: {too_late}. Name another, such as 'staged'. {BIND_NONE}")

    def timed(work: Launch) -> float:
        backend.synchronize()
        comm.sum(0)  # all start together, so a rank that is only late does not count
        obstacle, seconds = None, 0.0
        with deadline(limit, expire) as has_expired:
            try:
                began = time.perf_counter()
                work()
                backend.synchronize()
                seconds = time.perf_counter() - began
            except Exception as error:  # each library has its own types
                obstacle = f"its trial failed ({error})"
        if reason := comm.first_obstacle(too_late if has_expired.is_set() else obstacle):
            link.give_up()
            raise TransportUnavailable(reason)
        return comm.max(seconds)

    times, is_right = [], True
    for turn in range(_TURNS):
        sent = np.concatenate([_numbers(comm.rank, turn, route.length) for route in routes])
        backend.copy(outgoing, backend.asarray(sent))
        backend.copy(own, backend.asarray(np.array([comm.rank + turn + 1.0])))
        times.append((timed(exchange), timed(add)))
        expected = np.concatenate([_numbers(route.source, turn, route.length) for route in routes])
        is_right &= np.array_equal(backend.to_host(incoming), expected)
        is_right &= float(backend.to_host(total)[0]) == comm.size * (comm.size + 1) / 2 + comm.size * turn
    if wrong := comm.sum(not is_right):
        link.give_up()
        raise WrongNumbers(f"its trial gave wrong numbers on {wrong} of the ranks")
    return Times(*map(min, zip(*times, strict=True)))


def _routes(comm: Communicator) -> list[_Route]:
    """Return a ring whose steps go from node to node if there are several, and the paths within this rank's node."""
    nodes: dict[int, list[int]] = {}
    for rank, node in enumerate(comm.allgather(comm.node)):
        nodes.setdefault(node, []).append(rank)
    places = [(place, node, rank) for node, ranks in nodes.items() for place, rank in enumerate(ranks)]
    ring, near = [rank for *_, rank in sorted(places)], nodes[comm.node]

    def route(ranks: list[int], shift: int, size: int) -> _Route:
        place = ranks.index(comm.rank)
        return _Route(ranks[(place + shift) % len(ranks)], ranks[place - shift], size // 8)

    shifts = range(1, min(len(near) - 1, _MOST_NEIGHBOURS) + 1)
    return [route(ring, 1, RING_BYTES), *(route(near, shift, _NODE_BYTES) for shift in shifts)]


def _numbers(rank: int, turn: int, count: int) -> NDArray[np.float64]:
    return np.arange(count, dtype=np.float64) + (1 + rank * _TURNS + turn) * RING_BYTES

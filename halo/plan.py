"""Who sends which entries to whom. Nothing here grows with the global size or the number of ranks."""

from typing import NamedTuple

from psbd.backend import Array
from psbd.comm import Runs, runs_of
from psbd.halo.transport import Side, Transport


class Route(NamedTuple):
    """Messages that take consecutive runs of an array to some ranks. They arrive in the order of the senders."""

    transport: Transport
    sends: Runs
    receives: Runs

    @classmethod
    def to(cls, transport: Transport, sends: Runs) -> "Route":
        """Return the route of these sends. Each rank learns from its senders alone what it receives. Collective."""
        told = transport.comm.tell({rank: run.stop - run.start for rank, run in sends})
        return cls(transport, sends, runs_of(told))

    @property
    def arrivals(self) -> int:
        return self.receives[-1][1].stop if self.receives else 0

    def reversed(self) -> "Route":
        return Route(self.transport, self.receives, self.sends)

    def carry(self, *arrays: Array) -> list[Array]:
        """Send contiguous device arrays, side by side, and return what arrives of each. Collective."""
        transport = self.transport
        results = [transport.backend.xp.empty(self.arrivals, array.dtype) for array in arrays]
        pairs = zip(arrays, results, strict=True) if self.sends or self.receives else ()
        transfers = [transport.transfer(Side(array, self.sends), Side(out, self.receives)) for array, out in pairs]
        transport.comm.checkpoint()
        for transfer in transfers:
            transfer.begin()
        for transfer in transfers:
            transfer.end()
        return results


class Plan:
    """The pattern of a halo exchange: a route for a rank's entries at `send_positions`, which arrive as ghosts."""

    def __init__(self, route: Route, send_positions: Array) -> None:
        self.route, self.send_positions, self.ghost_count = route, send_positions, route.arrivals
        self.transport, self.sends, self.receives = route

    @classmethod
    def asking(cls, transport: Transport, receives: Runs, positions: Array) -> "Plan":
        """Return the plan in which ghost k is entry `positions[k]`, an int32, of its run's rank. Collective."""
        requests = Route.to(transport, receives)
        return cls(requests.reversed(), requests.carry(positions)[0] if transport.comm.size > 1 else positions)

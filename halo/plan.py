"""Who sends which entries to whom."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.halo.transport import Transport, runs_of


class Plan:
    """The pattern of a halo exchange. Its arrays grow with the halo, never with the global size. Collective.

    Ghost k is entry `positions[k]` of rank `owners[k]`. `owners` is sorted, so each message lands in place.
    """

    def __init__(self, transport: Transport, owners: NDArray[Any], positions: NDArray[Any]) -> None:
        comm = transport.comm
        self.transport = transport
        self.received = np.bincount(owners, minlength=comm.size)  # entries from each rank
        self.sent = comm.alltoall(self.received)
        self.ghost_count = owners.size
        self.send_positions = transport.backend.asarray(
            comm.alltoallv(positions.astype(np.int32), self.received, self.sent)
        )
        self.sends = runs_of(self.sent)  # of `send_positions`
        self.receives = runs_of(self.received)  # of the ghosts

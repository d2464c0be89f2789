"""Who sends which entries to whom."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Backend
from psbd.comm import Communicator


class Plan:
    """The pattern of a halo exchange. Its arrays grow with the halo, never with the global size. Collective.

    Ghost k is entry `positions[k]` of rank `owners[k]`. `owners` is sorted, so each message lands in place.
    """

    def __init__(self, comm: Communicator, backend: Backend, owners: NDArray[Any], positions: NDArray[Any]) -> None:
        received = np.bincount(owners, minlength=comm.size)
        sent = comm.swap_counts(received)
        self.comm = comm
        self.backend = backend
        self.ghost_count = owners.size
        self.send_positions = backend.asarray(comm.swap(positions.astype(np.int32), received, sent))
        self.sends = _runs(sent)  # neighbour -> its part of `send_positions`
        self.receives = _runs(received)  # neighbour -> its part of the ghosts


def _runs(counts: NDArray[np.int64]) -> dict[int, slice]:
    stops = np.cumsum(counts)
    return {int(rank): slice(stops[rank] - counts[rank], stops[rank]) for rank in np.flatnonzero(counts)}

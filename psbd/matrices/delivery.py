"""Questions to other ranks and their answers, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.comm import Communicator
from psbd.vectors.index_maps import Indices


class Delivery:
    """A way from each of a rank's items to a given rank, and back. Making and using one is collective."""

    def __init__(self, comm: Communicator, ranks: NDArray[Any]) -> None:
        ranks = ranks.astype(np.min_scalar_type(comm.size))  # short keys sort fastest
        self.comm, self.order, self.sent = comm, np.argsort(ranks, kind="stable"), np.bincount(ranks, None, comm.size)
        self.received = comm.alltoall(self.sent)

    @classmethod
    def to_owners(cls, comm: Communicator, starts: Indices, indices: NDArray[Any]) -> "Delivery":
        """`starts` has each rank's first index."""
        return cls(comm, np.searchsorted(starts, indices, side="right") - 1)

    def forth(self, values: NDArray[Any]) -> NDArray[Any]:
        """Send a value for each item, and return those that arrive, in the order of the senders."""
        return self.comm.alltoallv(values.take(self.order), self.sent, self.received)

    def back(self, answers: NDArray[Any], out: NDArray[Any]) -> None:
        """Answer each arrival, and put the answer to each own item into `out`."""
        out[self.order] = self.comm.alltoallv(answers, self.received, self.sent)

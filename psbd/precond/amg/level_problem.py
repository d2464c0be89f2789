"""The level that a set-up is working on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from psbd.backend import Array
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.precond.amg.scaling import UnitDiagonal
from psbd.precond.amg.systems.components import Components
from psbd.precond.amg.systems.node_graph import Nodes

if TYPE_CHECKING:
    from psbd.precond.amg.coarsening import Coarsening


@dataclass
class LevelProblem:
    """A level's matrix, and what its coarsening must know of it. The Galerkin product makes it the next level's."""

    A: DistributedCSR
    mass: Array = None  # the squared norm of each unknown's basis function on the finest level, where it is None for 1
    depth: int = 0
    near_nullspace: Array = None  # with a column for each vector, once the matrix is scaled
    block_size: int = 1
    nodes: Nodes | None = None  # if they have several unknowns, and are coarsened as a whole
    components: Components | None = None  # if each is coarsened on its own, so that P must not mix them
    scaling: UnitDiagonal | None = None  # which has given A its unit diagonal
    radius: float = 0.0  # bounds the eigenvalues of A
    counted: tuple[int, int] | None = None  # the entries and the ranks with uneven rows, once they are known
    settled: "Coarsening | None" = None  # what a finer level has chosen for all below it

    def entries(self) -> int:
        """Return those of A on all ranks."""
        return self._counts()[0]

    def is_uneven(self) -> bool:
        """Return whether some rank has rows that are far longer than the rest."""
        return self._counts()[1] > 0

    def _counts(self) -> tuple[int, int]:
        if self.counted is None:
            csr = self.A.csr
            entries, uneven = self.A.ctx.comm.totals(np.array([csr.nnz, csr.is_uneven], np.int64)).tolist()
            self.counted = entries, uneven
        return self.counted

    def within_components(self) -> DistributedCSR:
        """Return A, with zeros between different components."""
        return self.components.decoupled(self.A) if self.components else self.A

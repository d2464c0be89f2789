"""One rank's rows of a distributed matrix, and their product."""

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array, DType
from psbd.formats import Format, Operator
from psbd.fusion import Buffer, Value
from psbd.halo import Exchange, Plan


class Blocks(Operator):
    """The rows split in two: `owned` has the columns of this rank, and `ghost` those of other ranks.

    Row k of `ghost` is the local row `boundary_rows[k]`, and its column k is the global column `ghost_columns[k]`.
    A product is collective.
    """

    def __init__(
        self, owned: Format, ghost: Format, boundary_rows: Array, ghost_columns: NDArray[np.int64], plan: Plan
    ) -> None:
        super().__init__(owned.backend, owned.shape, owned.dtype)
        self.owned = owned
        self.ghost = ghost
        self.boundary_rows = boundary_rows
        self.ghost_columns = ghost_columns
        self.plan = plan
        self._exchanges: dict[DType, Exchange] = {}

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        if not (self.plan.sends or self.plan.receives):
            self.owned.record(x, out, alpha, plus)
            return
        if x.dtype not in self._exchanges:
            self._exchanges[x.dtype] = Exchange(self.plan, x.dtype)
        program, exchange = x.program, self._exchanges[x.dtype]
        exchange.begin(program, x)
        self.owned.record(x, out, alpha, plus)
        ghosts = exchange.end(program)
        out[program.constant(self.boundary_rows)] += self.ghost.product(ghosts, out, alpha)

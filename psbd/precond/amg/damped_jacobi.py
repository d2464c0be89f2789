"""The smoother for convection: Jacobi's steps, each row damped on its own. It needs no eigenvalues."""

from dataclasses import dataclass

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.precond.amg.smoothers import LevelMatrix, Smoother, Smoothing
from psbd.precond.amg.storage import vector_to_storage
from psbd.precond.relaxation import Relaxation, Weight
from psbd.utils.dtypes import real_type

# A row's weight is this over the sum of its magnitudes, which is 2 in an M-matrix whose rows sum to zero
_OF_ALL, _OF_FINE = 1.45, 2.3


@dataclass(frozen=True)
class JacobiSmoother(Smoother):
    """With a C/F splitting, the step next to the coarse correction is for the F points alone."""

    weights: tuple[Array, ...]  # for all rows, and with a splitting also for the F points

    @classmethod
    def of(cls, A: DistributedCSR, mode: Array, degree: int, labels: Array = None) -> "JacobiSmoother":
        """`labels` are negative for the F points. Collective."""
        xp, size = A.ctx.backend.xp, A.csr.shape[0]
        splitting = xp.empty(0, np.int32) if labels is None else labels
        of_all, of_fine = xp.empty(size), xp.empty(splitting.size)
        A.csr.each_row(_weigh, A.csr.values, A.columns.extended(mode), splitting.size, splitting, of_all, of_fine)
        return cls(degree, (of_all,) if labels is None else (of_all, of_fine))

    @property
    def name(self) -> str:
        return "jacobi" if len(self.weights) == 1 else "fc-jacobi"

    def set_up(self, level: LevelMatrix, earlier: Smoothing | None) -> Smoothing:
        dtype, targets = real_type(level.A.dtype), earlier.weights if earlier else [None] * len(self.weights)
        stored = [vector_to_storage(new, dtype, old) for new, old in zip(self.weights, targets, strict=True)]
        of_all, *of_fine = map(Weight, stored)
        return Smoothing(Relaxation(level.A, [of_all] * self.degree + of_fine), stored)


@RowKernel
def _weigh(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    mode: Array,
    has_labels: int,
    labels: Array,
    of_all: Array,
    of_fine: Array,
) -> None:
    """The sum is taken against the mode, so that the units of the unknowns do not matter."""
    diagonal, total = 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        diagonal += values[k].real if columns[k] == i else 0.0
        total += abs(values[k] * mode[columns[k]])
    diagonal, total = team_sum(diagonal), team_sum(total)
    inverse = abs(mode[i]) / total if total > 0.0 else 1.0
    of_all[i] = diagonal * min(1.0, _OF_ALL * inverse)
    if has_labels:
        of_fine[i] = diagonal * min(1.0, _OF_FINE * inverse) if labels[i] < 0 else 0.0

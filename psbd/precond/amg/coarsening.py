"""What a coarsening is, and the Galerkin product that follows from it. All is collective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import Transposition
from psbd.precond.amg.scaling import UnitDiagonal
from psbd.utils.dtypes import DType


@dataclass
class LevelProblem:
    """A level's matrix, and what its coarsening must know of it. The Galerkin product makes it the next level's."""

    A: DistributedCSR
    mass: Array  # the squared norm that each unknown's basis function has on the finest level
    depth: int = 0
    near_nullspace: Array = None  # with a column for each vector
    block_size: int = 1
    scaling: UnitDiagonal | None = None  # which has given A its unit diagonal
    radius: float = 0.0  # bounds the eigenvalues of A


class Transfers(NamedTuple):
    P: DistributedCSR
    R: DistributedCSR | None  # None for the conjugate transpose of P
    near_nullspace: Array  # of the next level


class GalerkinProduct:
    """R A P by two SpGEMMs. A later call reuses the patterns of the first. `width` is that of `SpGEMM`, for P."""

    def __init__(self, backend: Backend, width: int = 1) -> None:
        # Unsorted rows would come in an order that varies on a GPU, and so would the cycle's rounding.
        self.AP, self._RAP = SpGEMM(sort=False, width=width), SpGEMM(sort=backend.asynchronous, width=width)
        self._transposition: Transposition | None = None

    def __call__(self, problem: LevelProblem, transfers: Transfers) -> DistributedCSR:
        """Make the problem that of the next level, and return R."""
        P, R, problem.near_nullspace = transfers
        problem.scaling = None
        if R is None and self._transposition is None:
            self._transposition = Transposition(P)
        problem.A = self.AP(problem.A, P)  # frees A, before the memory peaks
        if R is None:
            assert self._transposition
            R = self._transposition(P.csr.values)
        finer, problem.mass = R.columns.extended(problem.mass), R.ctx.backend.xp.empty(R.csr.shape[0])
        R.csr.each_row(_masses, R.csr.values, finer, problem.mass)
        del finer
        problem.A = self._RAP(R, problem.A)
        problem.depth, problem.block_size = problem.depth + 1, problem.near_nullspace.shape[1]
        return R


class Coarsener(ABC):
    """What a coarsening has worked out for one level. New values reuse it."""

    covered: int  # the rows that it interpolates to. The others are left to the smoother
    galerkin_product: GalerkinProduct

    @abstractmethod
    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        """Return P and R for the present values, rounded to `dtype`. Their patterns must stay the same."""


class Coarsening(ABC):
    """A way to choose multigrid's next level."""

    @abstractmethod
    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        """Look at a matrix with a unit diagonal. Return None if it will not coarsen."""


@RowKernel
def _masses(i: int, offsets: Array, columns: Array, values: Array, mass: Array, out: Array) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += (values[k] * values[k].conjugate()).real * mass[columns[k]]
    out[i] = team_sum(total)

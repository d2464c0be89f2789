"""What a coarsening is, and the Galerkin product that follows from it. All is collective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.formats import CSR
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import SpGEMM
from psbd.matrices.algebra.transposition import Transposed, TransposedSpGEMM, Transposition
from psbd.precond.amg.scaling import UnitDiagonal
from psbd.utils.dtypes import DType


@dataclass
class LevelProblem:
    """A level's matrix, and what its coarsening must know of it. The Galerkin product makes it the next level's."""

    A: DistributedCSR
    mass: Array = None  # the squared norm of each unknown's basis function on the finest level, where it is None for 1
    depth: int = 0
    near_nullspace: Array = None  # with a column for each vector, once the matrix is scaled
    block_size: int = 1
    scaling: UnitDiagonal | None = None  # which has given A its unit diagonal
    radius: float = 0.0  # bounds the eigenvalues of A


class Transfers(NamedTuple):
    P: DistributedCSR
    R: DistributedCSR | None  # None for the conjugate transpose of P
    near_nullspace: Array  # of the next level, or None for a constant


class GalerkinProduct:
    """R A P by two SpGEMMs, for any values on the same patterns. `width` is that of `SpGEMM`, for P."""

    def __init__(self, width: int = 1, has_own_restriction: bool = False) -> None:
        self._AP = SpGEMM(sort=has_own_restriction, width=width)  # whose rows then travel, and must keep their order
        self._RAP, self._PAP = SpGEMM(width=width), TransposedSpGEMM(width)
        self._transposition: Transposition | None = None

    def __call__(self, problem: LevelProblem, transfers: Transfers) -> DistributedCSR | Transposed:
        """Make the problem that of the next level, and return R. Each matrix is freed as soon as it has been used."""
        P, R, problem.near_nullspace = transfers
        problem.scaling, problem.depth, mass = None, problem.depth + 1, problem.mass
        problem.block_size = 1 if problem.near_nullspace is None else problem.near_nullspace.shape[1]
        product = self._AP.loose(problem.A, P)
        del problem.A
        if R is not None:
            problem.mass = _coarse_masses(R.csr, None if mass is None else R.columns.extended(mass))
            problem.A = self._RAP(R, product.packed())
            return R
        self._transposition = self._transposition or Transposition(P)
        T = self._transposition(P.csr.values)
        problem.mass = T.totals(_coarse_masses(T.csr, mass))
        del mass
        product = self._PAP.loose(T, product)
        problem.A = self._PAP.summed(T, product)
        return T


class Coarsener(ABC):
    """What a coarsening has worked out for one level. New values reuse it."""

    galerkin_product: GalerkinProduct
    overcorrection = 1.0  # the factor by which a V cycle for CG should lengthen the next level's correction

    @property
    @abstractmethod
    def covered(self) -> int:
        """How many rows it interpolates to. The others are left to the smoother."""

    @abstractmethod
    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        """Return P and R for the present values, rounded to `dtype`. Their patterns must stay the same."""


class Coarsening(ABC):
    """A way to choose multigrid's next level."""

    needs_only_the_matrix = False  # so that a rank which holds a whole level can go on alone

    @abstractmethod
    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        """Look at a matrix with a unit diagonal. Return None if it will not coarsen."""


def _coarse_masses(R: CSR, mass: Array) -> Array:
    xp = R.backend.xp
    finer, result = xp.empty(0) if mass is None else mass, xp.empty(R.shape[0])
    R.each_row(_masses, R.values, finer.size, finer, result)
    return result


@RowKernel
def _masses(i: int, offsets: Array, columns: Array, values: Array, has_mass: int, mass: Array, out: Array) -> None:
    total = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        total += (values[k] * values[k].conjugate()).real * (mass[columns[k]] if has_mass else 1.0)
    out[i] = team_sum(total)

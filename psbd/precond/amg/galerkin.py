"""The Galerkin product R A P, which gives the next level. All is collective."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum
from psbd.formats import CSR
from psbd.formats.spgemm import FillError
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.spgemm import LooseProduct, SpGEMM
from psbd.matrices.algebra.transposition import Transposed, TransposedSpGEMM, Transposition
from psbd.precond.amg.fill import LevelLimits
from psbd.precond.amg.level_problem import LevelProblem

_WIDEST_RUN = 8  # columns that a product takes together, which a GPU thread holds in registers


def run_width(modes: int) -> int:
    """Return the `width` of products with P, whose rows have the columns of all of an aggregate's modes or of none."""
    return max(width for width in range(1, _WIDEST_RUN + 1) if modes % width == 0)


class Transfers(NamedTuple):
    P: DistributedCSR
    R: DistributedCSR | None  # None for the conjugate transpose of Q
    near_nullspace: Array  # of the next level, or None for a constant
    Q: DistributedCSR | None = None  # None for P


class GalerkinProduct:
    """R A P by two SpGEMMs, for any values on the same patterns.

    `width` and `depth` are those of `SpGEMM`, for P's blocks. A `sparsification` is applied to the product.
    """

    def __init__(
        self,
        width: int = 1,
        has_own_restriction: bool = False,
        sparsification: Callable[[DistributedCSR], DistributedCSR] | None = None,
        depth: int = 1,
    ) -> None:
        self._sparsification = sparsification
        is_sorted = has_own_restriction or depth > 1  # its rows then travel or are read together, in one order
        self._AP = SpGEMM(is_sorted, width, depth)
        self._RAP, self._PAP = SpGEMM(width=width), TransposedSpGEMM(width, depth)
        self._transposition: Transposition | None = None

    def __call__(
        self, problem: LevelProblem, transfers: Transfers, limits: LevelLimits | None = None
    ) -> DistributedCSR | Transposed:
        """Make the problem that of the next level, and return R. Each matrix is freed as soon as it has been used.

        All ranks raise `FillError` if one would pass the `limits`. The problem is then of no use.
        """
        P, R, problem.near_nullspace, Q = transfers
        problem.scaling, problem.counted, problem.depth, mass = None, None, problem.depth + 1, problem.mass
        problem.block_size = 1 if problem.near_nullspace is None else problem.near_nullspace.shape[1]
        AP = RAP = None
        with suppress(FillError):
            AP = self._AP.loose(problem.A, P, limits.AP if limits else None)
        del problem.A
        restriction: DistributedCSR | Transposed
        if R is not None:
            restriction, right = R, _agreed(AP, P, limits).packed()
            del AP
            problem.mass = _coarse_masses(R.csr, None if mass is None else R.columns.extended(mass))
            with suppress(FillError):
                RAP = self._RAP.loose(R, right, limits.RAP if limits else None)
            del right
            problem.A = _agreed(RAP, P, limits).packed()
        else:
            self._transposition = self._transposition or Transposition(Q or P)
            restriction = T = self._transposition((Q or P).csr.values)
            problem.mass = T.totals(_coarse_masses(T.csr, mass))
            del mass
            with suppress(FillError):
                RAP = AP and self._PAP.loose(T, AP, limits.RAP if limits else None)
            del AP
            problem.A = self._PAP.summed(T, _agreed(RAP, P, limits))
        if self._sparsification:
            problem.A = self._sparsification(problem.A)
        if limits and problem.entries() > limits.entries:
            raise FillError
        problem.components = problem.components and problem.components.coarse(restriction)
        return restriction


def _agreed(product: LooseProduct | None, P: DistributedCSR, limits: LevelLimits | None) -> LooseProduct:
    """Return a rank's part of a product, if all ranks have kept theirs within the limits."""
    if limits and P.ctx.comm.max(product is None):
        raise FillError
    assert product
    return product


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

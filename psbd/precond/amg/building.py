"""Builds a hierarchy level by level, and builds it again on the same patterns for new values."""

import numpy as np

from psbd.backend import Array
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks
from psbd.precond.amg import coarsest, near_nullspace
from psbd.precond.amg.coarsening import Coarsener, Coarsening, LevelProblem
from psbd.precond.amg.cycle import Cycle, Level
from psbd.precond.amg.scaling import NO_ENERGY, UnitDiagonal
from psbd.precond.amg.smoothers import LevelMatrix, Smoother, set_up_on_level
from psbd.precond.amg.storage import blank, to_storage, vector_to_storage
from psbd.precond.base import Inverse, Preconditioner
from psbd.precond.spectrum import Lanczos, Spectrum
from psbd.utils.dtypes import DType, is_single, real_type, single_type, widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions

# Single precision needs a diagonal between the first two, and eigenvalues above the third once that is scaled to 1.
_SMALL, _LARGE, _LEAST_EIGENVALUE = 1e-14, 1e14, 1e-8
_OVERFLOWING = 1e100  # a row's sum over its diagonal
_FEW_ROWS = 500_000  # of a level whose estimate takes little memory, and on a GPU longer to record than to run


class _NeedsDoubleError(Exception):
    """Raised on all ranks, as soon as single precision proves unsafe."""


class HierarchyBuilder:
    """Calling it returns the cycle for the matrix's present values. Collective.

    On each level it scales the matrix to a unit diagonal, sets the smoother up, asks the coarsening for P and R, and
    takes the Galerkin product. That is all in double precision. New values are written into the arrays of the earlier
    cycle, which is then returned again, so that its recordings stay valid.

    A `coarse_solver` of None stands for the dense inverse.
    """

    def __init__(
        self,
        A: Blocks,
        coarsening: Coarsening,
        smoother: Smoother,
        coarse_solver: Preconditioner | None,
        *,
        cycle: str,
        coarsest: int,
        may_be_single: bool,
        definite: bool,
    ) -> None:
        self._A, self._near_nullspace = A, A.near_nullspace
        self._coarsening, self._smoother, self._coarse_solver = coarsening, smoother, coarse_solver
        self._kind, self._coarsest, self._definite = cycle, coarsest, definite
        self._may_be_single = may_be_single and A.row_desc.size > coarsest
        self._noise = max(2e-14, float(np.finfo(A.dtype).eps) / 4)  # what rounding makes of an eigenvalue of zero

        self._cycle: Cycle | None = None
        self._coarseners: list[Coarsener | None] = []  # for each level so far; None if it would not coarsen
        self._tight: set[int] = set()  # the levels whose largest row sum was as good as an estimate
        self._lanczos: dict[int, Lanczos] = {}
        self._is_singular = False  # whether a level of the latest build has a null space

    def __call__(self) -> Cycle:
        try:
            with self._A.ctx.comm.guard(), np.errstate(all="ignore"):
                cycle = self._cycle = self._build_in_least_precision()
                cycle.is_singular = self._is_singular
                return cycle
        except Exception as error:
            self._coarseners, self._cycle = [], None  # the ranks may differ in how far they got
            if not isinstance(error, MemoryError):
                raise
            cause = str(error)
        raise MemoryError(
            f"amg ran out of memory on device '{self._A.ctx.device}' ({cause}). Its set-up needs about five times the "
            "matrix in CSR: use more ranks, or a lighter preconditioner"
        )

    def _build_in_least_precision(self) -> Cycle:
        """A hierarchy that has once needed double precision stays in it."""
        earlier, self._cycle = self._cycle, None
        if self._may_be_single and (earlier is None or is_single(earlier.levels[0].A.dtype)):
            try:
                return self._build(single_type(self._A.dtype), earlier)
            except _NeedsDoubleError:
                earlier = None
        return self._build(widened(self._A.dtype), earlier)

    def _build(self, dtype: DType, earlier: Cycle | None) -> Cycle:
        self._is_singular, levels = False, []
        problem = LevelProblem(
            DistributedCSR.of(self._A, widened(dtype)), mass=self._A.backend.xp.ones(self._A.shape[0])
        )
        while True:
            old = earlier.levels[problem.depth] if earlier else None
            level, row_sums, bound = self._scaled_level(problem, dtype, old)
            levels.append(level)
            if problem.A.row_desc.size <= self._coarsest:
                self._add_coarse_solver(level, problem, old)
                break
            spectrum = self._spectrum(level.A, problem.depth, bound)
            problem.radius = spectrum.radius
            if self._renew_coarsener(problem):
                earlier = old = None
            coarsener = self._coarseners[problem.depth]
            if coarsener is None and self._coarse_solver:
                self._add_coarse_solver(level, problem, old)
                break
            matrix = LevelMatrix(level.A, spectrum, row_sums, self._definite)
            level.smoothing = self._smoother.set_up(matrix, old.smoothing if old else None)
            level.solver_name = self._smoother.name
            del matrix, row_sums
            if coarsener is None:
                break
            self._add_transfers(level, coarsener, problem, old)

        has_own_set_ups = self._coarse_solver or any(level.smoothing and level.smoothing.inverse for level in levels)
        return earlier if earlier and not has_own_set_ups else Cycle(levels, self._kind)

    def _scaled_level(self, problem: LevelProblem, dtype: DType, old: Level | None) -> tuple[Level, Array, float]:
        """Scale the problem in place. Return its bare level, its rows' sums of magnitudes, and the largest of those."""
        A, is_finest = problem.A, problem.depth == 0
        if is_finest:
            scaling = UnitDiagonal.finest(A, self._definite)
            is_in_range = scaling.least > _SMALL and scaling.most < _LARGE
        else:
            scaling = UnitDiagonal.coarse(A, problem.mass, self._noise)
            is_in_range = scaling.least > _LEAST_EIGENVALUE
            self._is_singular |= scaling.most == NO_ENERGY
        problem.scaling, row_sums = scaling, scaling.apply(A)
        bound = max(reductions.maximum(A.ctx, row_sums), 1.0)
        if not bound < _OVERFLOWING:
            raise InputError(f"amg finds entries on level {problem.depth} too large against their diagonal: use ilu")
        _require_safe(dtype, is_in_range and bound < _LARGE)

        if old:
            target: Blocks | None = old.A
        else:
            target = blank(self._A, dtype) if is_finest else None  # the finest level keeps the matrix's format
        stored = to_storage(A, dtype, target, is_often_used=True)
        if is_finest:
            given = self._near_nullspace
            problem.near_nullspace, problem.block_size = near_nullspace.finest(given, stored, scaling.right, row_sums)
        else:
            problem.near_nullspace = near_nullspace.scaled(problem.near_nullspace, scaling.right)
            problem.mass = problem.mass * scaling.right**2
        left = vector_to_storage(scaling.left, dtype if is_finest else real_type(dtype), old.left if old else None)
        right = vector_to_storage(scaling.right, real_type(dtype), old.right if old else None)
        return Level(stored, left, right), row_sums, bound

    def _add_coarse_solver(self, level: Level, problem: LevelProblem, old: Level | None) -> None:
        earlier = old.coarse_solver if old else None
        if self._coarse_solver:
            assert earlier is None or isinstance(earlier, Inverse)
            level.coarse_solver = set_up_on_level(self._coarse_solver, level.A, self._definite, earlier)
            level.solver_name = self._coarse_solver.name
            return
        assert earlier is None or isinstance(earlier, Blocks)
        dense, least_eigenvalue, is_singular = coarsest.inverse(problem.A, problem.mass, self._noise, self._definite)
        self._is_singular |= is_singular
        _require_safe(level.A.dtype, least_eigenvalue > _LEAST_EIGENVALUE)
        level.coarse_solver, level.solver_name = to_storage(dense, level.A.dtype, earlier), "direct"

    def _add_transfers(self, level: Level, coarsener: Coarsener, problem: LevelProblem, old: Level | None) -> None:
        """Give the level its P and R, and make the problem that of the next level."""
        dtype = level.A.dtype
        transfers = coarsener.transfers(problem, dtype)
        R = coarsener.galerkin_product(problem, transfers)
        level.P = to_storage(transfers.P, dtype, old.P if old else None)
        level.R = to_storage(R, dtype, old.R if old else None)
        level.is_R_the_adjoint = transfers.R is None

    def _renew_coarsener(self, problem: LevelProblem) -> bool:
        """Analyse a level if that is due, and return whether the patterns from here down are new.

        An earlier analysis is kept, unless it left out many rows that new values couple, as a longer time step does.
        """
        depth, rows = problem.depth, problem.A.row_desc.size
        if depth == len(self._coarseners):
            self._coarseners.append(self._coarsening.analyse(problem))
            return True
        kept = self._coarseners[depth]
        covered = kept.covered if kept else 0
        if covered >= 0.9 * rows:
            return False
        fresh = self._coarsening.analyse(problem)
        if fresh is None or fresh.covered <= covered + 0.05 * rows:
            return False
        self._coarseners[depth:] = [fresh]
        return True

    def _spectrum(self, A: Blocks, depth: int, bound: float) -> Spectrum:
        if self._definite and depth in self._tight:  # the bound is always safe
            return Spectrum(bound)
        lanczos = self._lanczos.pop(depth, None)
        if lanczos is None or lanczos.A is not A:
            lanczos = Lanczos(A, A.row_desc, A.dtype)
        if A.shape[0] <= _FEW_ROWS:
            self._lanczos[depth] = lanczos
        spectrum = lanczos.estimate(bound)
        if spectrum.radius == bound:
            self._tight.add(depth)
        return spectrum


def _require_safe(dtype: DType, is_single_enough: bool) -> None:
    if is_single(dtype) and not is_single_enough:
        raise _NeedsDoubleError

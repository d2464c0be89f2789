"""Builds a hierarchy level by level, and builds it again on the same aggregates for new values."""

import itertools
import math
from contextlib import suppress

import numpy as np

from psbd.backend import Array
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.blocks import Blocks
from psbd.precond.amg import coarsest, near_nullspace
from psbd.precond.amg.coarsening import Coarsening, LevelProblem
from psbd.precond.amg.cycle import Cycle, Level
from psbd.precond.amg.scaling import NO_ENERGY, UnitDiagonal
from psbd.precond.amg.settings import Settings
from psbd.precond.amg.spectrum import Lanczos, Spectrum
from psbd.precond.amg.storage import blank, to_storage, vector_to_storage
from psbd.utils.dtypes import DType, real_type, single_type, widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions

# Single precision needs a diagonal between the first two, and eigenvalues above the third once that is scaled to 1.
_SMALL, _LARGE, _LEAST_EIGENVALUE = 1e-14, 1e14, 1e-8
_OVERFLOWING = 1e100  # a row's sum over its diagonal
_FEW_ROWS = 500_000  # of a level whose estimate takes little memory, and on a GPU longer to record than to run
_SMOOTHED = 8  # the largest eigenvalue over the least that Chebyshev damps


class _NeedsDoubleError(Exception):
    """Raised on all ranks, as soon as single precision proves unsafe."""


class HierarchyBuilder:
    """Calling it returns the cycle for the matrix's present values. Collective.

    The set-up is in double precision. New values are written into the cycle's arrays, so its recordings stay valid.
    """

    def __init__(self, A: Blocks, settings: Settings, definite: bool) -> None:
        self._A, self._modes, self._settings, self._definite = A, A.near_nullspace, settings, definite
        self._coarsenings: list[Coarsening | None] = []
        self._tight: set[int] = set()  # the levels whose largest row sum was as good as an estimate
        self._lanczos: dict[int, Lanczos] = {}
        self._cycle: Cycle | None = None
        self._is_singular = False  # whether a level of the latest build has a null space
        self._wide = widened(A.dtype)
        self._noise = max(2e-14, float(np.finfo(A.dtype).eps) / 4)  # what rounding makes of an eigenvalue of zero

    def __call__(self) -> Cycle:
        A, single = self._A, single_type(self._wide)
        may_be_single = self._settings.precision == "auto" and A.row_desc.size > self._settings.coarsest
        earlier, self._cycle = self._cycle, None
        try:
            with A.ctx.comm.guard(), np.errstate(all="ignore"):
                if may_be_single and (earlier is None or earlier.levels[0].A.dtype == single):
                    with suppress(_NeedsDoubleError):
                        self._cycle = self._build(single, earlier)
                    earlier = None
                cycle = self._cycle = self._cycle or self._build(self._wide, earlier)
                cycle.is_singular = self._is_singular
                return cycle
        except Exception as error:
            self._coarsenings = []  # they may differ in how far they got
            if not isinstance(error, MemoryError):
                raise
            cause = str(error)
        raise MemoryError(
            f"amg ran out of memory on device '{A.ctx.device}' ({cause}). Its set-up needs about five times the matrix "
            "in CSR: use more ranks, or a lighter preconditioner"
        )

    def _build(self, dtype: DType, earlier: Cycle | None) -> Cycle:
        xp, levels, self._is_singular = self._A.backend.xp, [], False
        problem = LevelProblem(DistributedCSR.of(self._A, self._wide), None, 1, xp.ones(self._A.shape[0]))
        for depth in itertools.count():
            old = earlier.levels[depth] if earlier else None
            level, radius = self._level(problem, depth, dtype, old)
            levels.append(level)
            if level.inverse:
                break
            if self._aggregates_anew(problem, depth):
                earlier = old = None
            if not (coarsening := self._coarsenings[depth]):
                break
            P, R = coarsening.galerkin_product(problem, radius, dtype)
            levels[-1] = level._replace(P=to_storage(P, dtype, old and old.P), R=to_storage(R, dtype, old and old.R))
            del P, R
        return earlier or Cycle(levels, self._settings)

    def _aggregates_anew(self, problem: LevelProblem, depth: int) -> bool:
        """Aggregates are kept, unless they left out many rows that new values couple, as a longer time step does."""
        rows, is_first = problem.A.row_desc.size, depth == len(self._coarsenings)
        covered = kept.covered if not is_first and (kept := self._coarsenings[depth]) else 0
        if covered >= 0.9 * rows:
            return False
        fresh = Coarsening.of(problem, self._settings, depth)
        if is_new := is_first or (fresh is not None and fresh.covered > covered + 0.05 * rows):
            self._coarsenings[depth:] = [fresh]
        return is_new

    def _level(self, problem: LevelProblem, depth: int, dtype: DType, old: Level | None) -> tuple[Level, float]:
        """Scale the problem in place. Return its level, without the transfers, and its largest eigenvalue."""
        A, is_finest = problem.A, depth == 0
        scaling = (
            UnitDiagonal.finest(A, self._definite) if is_finest else UnitDiagonal.coarse(A, problem.mass, self._noise)
        )
        self._is_singular |= scaling.most == NO_ENERGY
        sums = scaling.apply(A)
        bound = max(reductions.maximum(A.ctx, sums), 1.0)
        if not bound < _OVERFLOWING:
            raise InputError(f"amg finds entries on level {depth} too large against their diagonal: use ilu")
        is_in_range = scaling.least > _SMALL and scaling.most < _LARGE
        self._require_safe(dtype, bound < _LARGE and (is_in_range if is_finest else scaling.least > _LEAST_EIGENVALUE))

        target = old.A if old else blank(self._A, dtype) if is_finest else None
        stored, inverse = to_storage(A, dtype, target, is_often_used=True), None
        if is_finest:
            problem.modes, problem.block_size = near_nullspace.finest(self._modes, stored, scaling.right, sums)
        else:
            problem.modes, problem.mass = (
                near_nullspace.scaled(problem.modes, scaling.right),
                problem.mass * scaling.right**2,
            )
        if A.row_desc.size <= self._settings.coarsest:
            dense, least, is_singular = coarsest.inverse(A, problem.mass, self._noise, self._definite)
            self._is_singular |= is_singular
            self._require_safe(dtype, least > _LEAST_EIGENVALUE)
            inverse, spectrum = to_storage(dense, dtype, old and old.inverse), Spectrum(bound)
        else:
            spectrum = self._spectrum(stored, depth, bound)

        real, steps = real_type(dtype), self._steps(spectrum, sums)
        right = vector_to_storage(scaling.right, real, old and old.right)
        left = vector_to_storage(scaling.left, dtype if is_finest else real, old and old.left)
        return Level(
            stored, left, right, vector_to_storage(steps, real, old and old.steps), inverse=inverse
        ), spectrum.radius

    def _spectrum(self, A: Blocks, depth: int, bound: float) -> Spectrum:
        if self._definite and depth in self._tight:  # the bound is always safe
            return Spectrum(bound)
        kept = self._lanczos.pop(depth, None)
        lanczos = kept if kept and kept.A is A else Lanczos(A)
        if A.shape[0] <= _FEW_ROWS:
            self._lanczos[depth] = lanczos
        if (spectrum := lanczos.estimate(bound)).radius == bound:
            self._tight.add(depth)
        return spectrum

    def _require_safe(self, dtype: DType, is_single_enough: bool) -> None:
        if dtype != self._wide and not is_single_enough:
            raise _NeedsDoubleError

    def _steps(self, spectrum: Spectrum, sums: Array) -> Array:
        """Chebyshev's polynomial is a product of steps, the inverses of its roots.

        With convection, a step above 1 / skew would amplify smooth errors.
        """
        xp, degree, (high, skew) = self._A.backend.xp, int(self._settings.degree), spectrum
        longest = 1 / skew if skew and not self._definite else math.inf
        if self._settings.smoother == "l1-jacobi":
            return xp.minimum(xp.where(sums > 0, 1 / sums, 0), longest)
        cosines, low = np.cos(math.pi * (np.arange(degree) + 0.5) / degree), high / _SMOOTHED
        return xp.asarray(np.minimum(2 / (high + low + (high - low) * cosines), longest))

"""Builds a hierarchy level by level, and builds it again on the same patterns for new values."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from psbd.formats.spgemm import FillError
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import Transposed
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns
from psbd.precond.amg import coarsest
from psbd.precond.amg.analyses import LevelAnalyses
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.cycle import Cycle, Level
from psbd.precond.amg.galerkin import run_width
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.level_scaling import LEAST_EIGENVALUE, LevelScaler
from psbd.precond.amg.scaling import NO_ENERGY, UnitDiagonal
from psbd.precond.amg.smoothers import LevelMatrix, PreconditionerSmoother, Smoother, set_up_on_level
from psbd.precond.amg.spectra import FEW_ROWS, LevelSpectra
from psbd.precond.amg.storage import (
    adjoint_of_restriction,
    blocks_to_storage,
    finest_to_storage,
    restriction_to_storage,
    to_storage,
    vector_to_storage,
)
from psbd.precond.amg.systems.system import System
from psbd.precond.base import Inverse, Preconditioner
from psbd.precond.hierarchy import Hierarchy, LevelSummary
from psbd.precond.spectrum import Spectrum
from psbd.utils import log
from psbd.utils.dtypes import DType, real_type, single_type, widened
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges


class Settings(NamedTuple):
    """`AMG`'s options, as the set-up uses them."""

    coarsening: Coarsening
    fallback: Coarsening  # for the levels on which the coarsening would pass its bound on the fill
    smoother: Smoother
    may_change_smoother: bool  # so that a coarsening for convection takes its own
    coarse_solver: Preconditioner | None  # None for the dense inverse
    cycle: str
    coarsest: int  # a level of up to so many rows is the last
    most_inverted: int  # and so is one of up to so many, if a GPU can invert it
    may_be_single: bool
    definite: bool
    find_system: Callable[[DistributedCSR], System]


class _RestartError(Exception):
    """Raised on all ranks that share a level, once the builder has noted what to do differently."""


class HierarchyBuilder:
    """Calling it returns the cycle for the matrix's present values. Collective.

    On each level it scales the matrix to a unit diagonal, asks the coarsening for P and R, takes the Galerkin product,
    and sets the smoother up. That is all in double precision. New values are written into the arrays of the earlier
    cycle, which is then returned again, so that its recordings stay valid.

    A level's matrix is freed during its Galerkin product. So if that would fill in, or if single precision proves
    unsafe, the build starts again from the finest level, on the analyses that it has.
    """

    def __init__(self, A: Blocks, settings: Settings) -> None:
        self._A, self._settings = A, settings
        # Another preconditioner may record sums, which a solver's program takes over all ranks.
        self._has_own_set_ups = bool(settings.coarse_solver) or isinstance(settings.smoother, PreconditionerSmoother)
        self._may_go_alone = settings.coarsening.needs_only_the_matrix and not self._has_own_set_ups
        self._noise = max(2e-14, float(np.finfo(A.dtype).eps) / 4)  # what rounding makes of an eigenvalue of zero
        self._is_singular = False  # whether a level of the latest build has a null space
        self._forget()

    def _forget(self) -> None:
        """Drop all that is kept for new values."""
        settings = self._settings
        self._cycle: Cycle | None = None
        self._is_single = settings.may_be_single and self._A.row_desc.size > settings.coarsest
        self._scale = LevelScaler(settings.find_system, settings.definite, self._noise, settings.most_inverted)
        self._analyses = LevelAnalyses(settings.coarsening, settings.fallback)
        self._spectra = LevelSpectra(settings.definite)

    def __call__(self) -> Cycle:
        try:
            with self._A.ctx.comm.guard(), np.errstate(all="ignore"):
                self._analyses.note_new_values()
                while True:
                    with suppress(_RestartError):
                        cycle = self._cycle = self._build()
                        return cycle
        except Exception as error:
            self._forget()  # the ranks may differ in how far they got
            if not isinstance(error, MemoryError):
                raise
            cause = str(error)
        raise MemoryError(
            f"amg ran out of memory on device '{self._A.ctx.device}' ({cause}). Its set-up needs about four times the "
            "matrix in CSR: use more ranks, or a lighter preconditioner"
        )

    @property
    def _dtype(self) -> DType:
        """Of the cycle."""
        return single_type(self._A.dtype) if self._is_single else widened(self._A.dtype)

    def _build(self) -> Cycle:
        old, self._cycle, self._is_singular = self._cycle, None, False
        levels: list[Level] = []
        problem = LevelProblem(DistributedCSR.of(self._A, widened(self._A.dtype)))
        old = self._add_levels(levels, problem, old)
        if levels[-1].P:
            old = self._add_levels_alone(levels, problem, old)
        cycle = old if old and not self._has_own_set_ups else Cycle(levels, _summarised(levels, self._settings.cycle))
        cycle.is_singular = self._is_singular
        return cycle

    def _add_levels(self, levels: list[Level], problem: LevelProblem, old: Cycle | None) -> Cycle | None:
        """Go on to the last level, or to one that a single rank can go on from. Return `old` if it still holds."""
        while True:
            level, is_new = self._next_level(problem, old.levels[problem.depth] if old else None)
            levels.append(level)
            old, desc = None if is_new else old, problem.A.row_desc
            if not level.P or (self._may_go_alone and desc.ctx.size > 1 and max(desc.counts) == desc.size):
                return old

    def _add_levels_alone(self, levels: list[Level], problem: LevelProblem, old: Cycle | None) -> Cycle | None:
        """The rank that holds the problem adds the remaining levels without a message. The others wait for its word."""
        ctx, csr, restarts = problem.A.ctx, problem.A.csr, False
        if csr.shape[0]:
            desc = Descriptor(Ranges(csr.shape[:1], ctx.alone))
            problem.A = DistributedCSR(csr, desc, Columns.owned(desc))
            del csr
            try:
                old = self._add_levels(levels, problem, old)
            except _RestartError:
                restarts = True
        word = ctx.comm.maxima(np.array([restarts, not self._is_single, old is None, self._is_singular], np.float64))
        restarts, is_double, is_new, self._is_singular = map(bool, word)
        self._is_single = not is_double
        if restarts:
            raise _RestartError
        return None if is_new else old

    def _next_level(self, problem: LevelProblem, old: Level | None) -> tuple[Level, bool]:
        """Return the problem's level, and whether its transfers have new patterns. Make the problem the next one's."""
        depth, rows = problem.depth, problem.A.row_desc.size
        log.tell(f"amg: level {depth} has {rows:,} rows")
        scaling, bound, suits_single = self._scale(problem, has_new_pattern=self._analyses.is_due(depth))
        self._require_double_unless(suits_single)
        self._is_singular |= scaling.most == NO_ENERGY
        A: Blocks | None
        A, fine = self._stored(problem, scaling, old)
        inverse = self._inverse_on_device(problem)
        if inverse is not None or rows <= self._last_rows(depth):
            return self._with_coarse_solver(_bare_level(A, scaling, depth, old), problem, inverse, old), False

        smoother, spectrum, is_new = self._analyse(problem, A, bound)
        old, coarsener = None if is_new else old, self._analyses.coarsener(depth)
        if coarsener is None:
            level = _bare_level(A, scaling, depth, old)
            if self._settings.coarse_solver:
                return self._with_coarse_solver(level, problem, None, old), is_new
        else:
            if rows > FEW_ROWS * A.ctx.size and not (depth or old or scaling.blocks):
                A, scaling = None, scaling.rounded(self._dtype)  # the memory peaks in the product. A is made again
                self._spectra.release(depth)
            P, R = self._coarsen(problem, coarsener, is_new)
            level = _bare_level(A or finest_to_storage(self._A, scaling, self._dtype, None), scaling, depth, old)
            coarse, level.coarsening = run_width(problem.block_size), self._analyses.name(depth)
            level.P = to_storage(P, self._dtype, old.P if old else None, block=(fine, coarse))
            level.R = restriction_to_storage(R, self._dtype, old.R if old else None, block=(coarse, fine))
            self._set_corrections(level, coarsener)
        matrix = LevelMatrix(level.A, spectrum, self._settings.definite)
        level.smoothing, level.solver_name = smoother.set_up(matrix, old.smoothing if old else None), smoother.name
        return level, is_new

    def _stored(self, problem: LevelProblem, scaling: UnitDiagonal, old: Level | None) -> tuple[Blocks, int]:
        """Return the level's matrix as the cycle holds it, and the rows of its dense blocks."""
        target = old.A if old else None
        if not (problem.depth or scaling.blocks):
            return finest_to_storage(self._A, scaling, self._dtype, target), 1
        size = run_width(problem.block_size)
        return to_storage(problem.A, self._dtype, target, is_often_used=True, block=(size, size)), size

    def _analyse(self, problem: LevelProblem, A: Blocks, bound: float) -> tuple[Smoother, Spectrum, bool]:
        """Return the level's smoother and spectrum, and whether its coarsener is new."""
        analyses, smoother, depth = self._analyses, self._settings.smoother, problem.depth
        if analyses.drop_if_outdated(problem) and depth == 0:  # the nodes and the modes may be outdated too
            self._forget()
            raise _RestartError
        coarsening = analyses.choose(problem)
        if analyses.is_due(depth):
            self._spectra.forget(depth)
        self._require_double_unless(not coarsening.needs_double)
        if coarsening.is_convective and self._settings.may_change_smoother:
            is_new = analyses.analyse(problem, coarsening)
            return coarsening.smoother(problem, analyses.coarsener(depth), smoother.degree), Spectrum(bound), is_new
        end = self._spectra.begin(A, depth, bound)
        is_new = analyses.analyse(problem, coarsening)  # while a GPU estimates
        spectrum = end()
        problem.radius = spectrum.radius
        return smoother, spectrum, is_new

    def _coarsen(
        self, problem: LevelProblem, coarsener: Coarsener, is_new: bool
    ) -> tuple[DistributedCSR, DistributedCSR | Transposed]:
        """Make the problem the next level's, and return P and R. A new coarsener is held to its bound on the fill."""
        depth, limits = problem.depth, self._analyses.limits(problem) if is_new else None
        transfers = coarsener.transfers(problem, self._dtype)
        with suppress(FillError):
            return transfers.P, coarsener.galerkin_product(problem, transfers, limits)
        self._analyses.give_way(depth)
        raise _RestartError

    def _set_corrections(self, level: Level, coarsener: Coarsener) -> None:
        is_V = self._settings.cycle == "V"
        level.corrections = coarsener.corrections if is_V else 1
        level.overcorrection = coarsener.overcorrection if is_V and self._settings.definite else 1.0
        if level.R and coarsener.has_two_prolongators:
            level.Q = partial(adjoint_of_restriction, level.R, level.A.row_desc)

    def _last_rows(self, depth: int) -> float:
        """Return the rows up to which a level is the last."""
        share = self._analyses.chosen(depth - 1).last_share if depth else 0
        return max(self._settings.coarsest, min(self._settings.most_inverted, share * self._A.row_desc.size))

    def _inverse_on_device(self, problem: LevelProblem) -> DistributedCSR | None:
        """A level that is refused here gets the host's inverse, which finds null spaces, or else further levels."""
        settings = self._settings
        is_open = problem.depth > 0 and self._analyses.is_due(problem.depth)  # once it has been coarsened, it stays so
        if settings.coarse_solver or not is_open or problem.A.row_desc.size > settings.most_inverted:
            return None
        least = max(100 * self._noise, LEAST_EIGENVALUE if self._is_single else 0)
        return coarsest.inverse_on_device(problem.A, problem.mass, least, settings.definite)

    def _with_coarse_solver(
        self, level: Level, problem: LevelProblem, dense: DistributedCSR | None, old: Level | None
    ) -> Level:
        """`dense` is the level's inverse, if a GPU has made it."""
        earlier, definite = old.coarse_solver if old else None, self._settings.definite
        if solver := self._settings.coarse_solver:
            assert earlier is None or isinstance(earlier, Inverse)
            level.coarse_solver, level.solver_name = set_up_on_level(solver, level.A, definite, earlier), solver.name
            return level
        assert earlier is None or isinstance(earlier, Blocks)
        if dense is None:
            dense, least, is_singular = coarsest.inverse(problem.A, problem.mass, self._noise, definite)
            self._is_singular |= is_singular
            self._require_double_unless(least > LEAST_EIGENVALUE)
        level.coarse_solver, level.solver_name = to_storage(dense, self._dtype, earlier), "direct"
        return level

    def _require_double_unless(self, is_single_safe: bool) -> None:
        """A hierarchy that has once needed double precision stays in it."""
        if self._is_single and not is_single_safe:
            log.tell("amg: single precision is not safe for this matrix, so it starts again in double")
            self._is_single = False
            raise _RestartError


def _bare_level(A: Blocks, scaling: UnitDiagonal, depth: int, old: Level | None) -> Level:
    """A coarse level has the same factors on both sides."""
    right = vector_to_storage(scaling.right, real_type(A.dtype), old.right if old else None)
    left = right if depth else vector_to_storage(scaling.left, A.dtype, old.left if old else None)
    return Level(A, left, right, blocks_to_storage(scaling.blocks, A.dtype, old.blocks if old else None))


def _summarised(levels: list[Level], kind: str) -> Hierarchy:
    """A rank that has rows of the last level knows all levels, and tells the others. Collective."""
    ctx = levels[0].A.ctx
    shared = [level for level in levels if level.A.ctx.comm is ctx.comm]
    nonzeros = np.array([level.A.diag.nnz + level.A.offdiag.nnz for level in levels], np.int64)
    nonzeros[: len(shared)] = ctx.comm.totals(nonzeros[: len(shared)])
    summaries = []
    for level, count in zip(levels, nonzeros.tolist(), strict=True):
        desc = level.A.row_desc
        ranks = len(desc.counts) - desc.counts.count(0)
        summaries.append(LevelSummary(desc.size, count, ranks, level.A.diag.name, level.solver_name, level.coarsening))
    hierarchy = Hierarchy.of(summaries, kind, levels[0].A.dtype.name, levels[-1].coarse_solver is not None)
    last = shared[-1].P.col_desc if shared[-1].P else shared[-1].A.row_desc
    return ctx.comm.broadcast(hierarchy, int(np.argmax(last.counts)))

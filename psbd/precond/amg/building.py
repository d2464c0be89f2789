"""Builds a hierarchy level by level, and builds it again on the same patterns for new values."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from psbd.formats.spgemm import FillError
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import Transposed
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns
from psbd.precond.amg import coarsest, near_nullspace, relaxed_mode
from psbd.precond.amg.analyses import LevelAnalyses
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.cycle import Cycle, Level
from psbd.precond.amg.fill import LevelLimits
from psbd.precond.amg.galerkin import run_width
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.scaling import NO_ENERGY, BlockFactors, UnitDiagonal
from psbd.precond.amg.smoothers import LevelMatrix, PreconditionerSmoother, Smoother, set_up_on_level
from psbd.precond.amg.storage import (
    adjoint_of_restriction,
    blocks_to_storage,
    finest_to_storage,
    restriction_to_storage,
    to_storage,
    vector_to_storage,
)
from psbd.precond.amg.systems.block_scaling import BlockScaling
from psbd.precond.amg.systems.node_graph import Nodes
from psbd.precond.amg.systems.system import System
from psbd.precond.base import Inverse, Preconditioner
from psbd.precond.hierarchy import Hierarchy, LevelSummary
from psbd.precond.spectrum import Lanczos, Spectrum
from psbd.utils import log
from psbd.utils.dtypes import DType, is_single, real_type, single_type, widened
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Ranges

# Single precision needs a diagonal between the first two, and eigenvalues above the third once that is scaled to 1.
_SMALL, _LARGE, _LEAST_EIGENVALUE = 1e-14, 1e14, 1e-8
_OVERFLOWING = 1e100  # a row's sum over its diagonal
_FEW_ROWS = 500_000  # of a level whose estimate takes little memory, and on a GPU longer to record than to run


class _NeedsDoubleError(Exception):
    """Raised on all ranks, as soon as single precision proves unsafe."""


class HierarchyBuilder:
    """Calling it returns the cycle for the matrix's present values. Collective.

    On each level it scales the matrix to a unit diagonal, asks the coarsening for P and R, takes the Galerkin product,
    and sets the smoother up. That is all in double precision. New values are written into the arrays of the earlier
    cycle, which is then returned again, so that its recordings stay valid.

    A `coarse_solver` of None stands for the dense inverse. A level of up to `coarsest` rows is the last, and so is one
    of up to `most_inverted` if a GPU can invert it. The `fallback` takes the levels on which the coarsening would pass
    its bound on the fill. With `may_change_smoother`, a coarsening that has its own smoother takes that.
    """

    def __init__(
        self,
        A: Blocks,
        coarsening: Coarsening,
        smoother: Smoother,
        coarse_solver: Preconditioner | None,
        *,
        fallback: Coarsening,
        may_change_smoother: bool,
        cycle: str,
        coarsest: int,
        most_inverted: int,
        may_be_single: bool,
        definite: bool,
        find_system: Callable[[DistributedCSR], System],
    ) -> None:
        self._A, self._find_system = A, find_system
        self._system: System | None = None
        self._coarsening, self._smoother, self._coarse_solver = coarsening, smoother, coarse_solver
        self._kind, self._coarsest, self._definite = cycle, coarsest, definite
        self._most_inverted, self._may_change_smoother = most_inverted, may_change_smoother
        # Another preconditioner may record sums, which a solver's program takes over all ranks.
        self._has_own_set_ups = bool(coarse_solver) or isinstance(smoother, PreconditionerSmoother)
        self._may_go_alone = coarsening.needs_only_the_matrix and not self._has_own_set_ups
        self._may_be_single = may_be_single and A.row_desc.size > coarsest
        self._noise = max(2e-14, float(np.finfo(A.dtype).eps) / 4)  # what rounding makes of an eigenvalue of zero

        self._cycle: Cycle | None = None
        self._analyses = LevelAnalyses(coarsening, fallback)
        self._relaxes = False  # whether each level must find its near-null vector
        self._tight: set[int] = set()  # the levels whose bound was as good as an estimate
        self._block_scalings: dict[int, BlockScaling] = {}
        self._lanczos: dict[int, Lanczos] = {}
        self._is_singular = False  # whether a level of the latest build has a null space

    def __call__(self) -> Cycle:
        try:
            with self._A.ctx.comm.guard(), np.errstate(all="ignore"):
                cycle = self._cycle = self._build_in_least_precision()
                cycle.is_singular = self._is_singular
                return cycle
        except Exception as error:
            self._analyses.coarseners, self._cycle = [], None  # the ranks may differ in how far they got
            if not isinstance(error, MemoryError):
                raise
            cause = str(error)
        raise MemoryError(
            f"amg ran out of memory on device '{self._A.ctx.device}' ({cause}). Its set-up needs about four times the "
            "matrix in CSR: use more ranks, or a lighter preconditioner"
        )

    def _build_in_least_precision(self) -> Cycle:
        """A hierarchy that has once needed double precision stays in it."""
        earlier, self._cycle = self._cycle, None
        if self._may_be_single and (earlier is None or is_single(earlier.levels[0].A.dtype)):
            try:
                return self._build(single_type(self._A.dtype), earlier)
            except _NeedsDoubleError:
                log.tell("amg: single precision is not safe for this matrix, so it starts again in double")
                earlier = None
        return self._build(widened(self._A.dtype), earlier)

    def _build(self, dtype: DType, earlier: Cycle | None) -> Cycle:
        self._is_singular = False
        levels: list[Level] = []
        problem = LevelProblem(DistributedCSR.of(self._A, widened(dtype)))
        earlier = self._add_levels(levels, problem, dtype, earlier)
        if levels[-1].P:
            earlier = self._add_levels_alone(levels, problem, dtype, earlier)
        return earlier if earlier and not self._has_own_set_ups else Cycle(levels, _summarised(levels, self._kind))

    def _add_levels(self, levels: list[Level], problem: LevelProblem, dtype: DType, old: Cycle | None) -> Cycle | None:
        """Go on to the last level, or to one that a single rank can go on from. Return `old` if it still holds."""
        while True:
            level, is_new = self._next_level(problem, dtype, old.levels[problem.depth] if old else None)
            levels.append(level)
            old, desc = None if is_new else old, problem.A.row_desc
            if not level.P or (self._may_go_alone and desc.ctx.size > 1 and max(desc.counts) == desc.size):
                return old

    def _add_levels_alone(
        self, levels: list[Level], problem: LevelProblem, dtype: DType, old: Cycle | None
    ) -> Cycle | None:
        """The rank that holds the problem adds the remaining levels without a message. The others wait for its word."""
        ctx, csr, needs_double = problem.A.ctx, problem.A.csr, False
        if csr.shape[0]:
            desc = Descriptor(Ranges(csr.shape[:1], ctx.alone))
            problem.A = DistributedCSR(csr, desc, Columns.owned(desc))
            del csr
            try:
                old = self._add_levels(levels, problem, dtype, old)
            except _NeedsDoubleError:
                needs_double = True
        word = ctx.comm.maxima(np.array([needs_double, old is None, self._is_singular], np.float64))
        needs_double, is_new, self._is_singular = map(bool, word)
        _require_safe(dtype, not needs_double)
        return None if is_new else old

    def _next_level(self, problem: LevelProblem, dtype: DType, old: Level | None) -> tuple[Level, bool]:
        """Return the problem's level, and whether its transfers have new patterns. Make the problem the next one's."""
        log.tell(f"amg: level {problem.depth} has {problem.A.row_desc.size:,} rows")
        depth, (scaling, bound) = problem.depth, self._scale(problem, dtype)
        A: Blocks | None
        fine = run_width(problem.block_size) if depth or scaling.blocks else 1  # the rows of a dense block
        if depth or scaling.blocks:
            A = to_storage(problem.A, dtype, old.A if old else None, is_often_used=True, block=(fine, fine))
        else:
            A = finest_to_storage(self._A, scaling, dtype, old.A if old else None)
        inverse = self._inverse_on_device(problem, dtype)
        if inverse is not None or A.row_desc.size <= self._last_rows(depth):
            return self._with_coarse_solver(_bare_level(A, scaling, depth, old), problem, inverse, old), False

        coarsening, smoother = self._analyses.choose(problem), self._smoother
        _require_safe(dtype, not coarsening.needs_double)
        if coarsening.has_own_smoother and self._may_change_smoother:
            spectrum, is_new = Spectrum(bound), self._analyses.renew(problem)
            smoother = coarsening.smoother(problem, self._analyses.coarseners[depth], smoother.degree)
        else:
            spectrum, is_new = self._spectrum(A, problem, bound)
        old = None if is_new else old
        is_large = A.row_desc.size > _FEW_ROWS * A.ctx.size
        if is_large and self._analyses.coarseners[depth] and not (depth or old or scaling.blocks):
            A, scaling = None, scaling.rounded(dtype)  # the memory peaks in the Galerkin product. A is made again
            self._lanczos.pop(depth, None)
        transfers = self._coarsen(problem, dtype, is_new)
        level = _bare_level(A or finest_to_storage(self._A, scaling, dtype, None), scaling, depth, old)
        if transfers and (coarsener := self._analyses.coarseners[depth]):
            coarse = run_width(problem.block_size)
            level.P = to_storage(transfers[0], dtype, old.P if old else None, block=(fine, coarse))
            level.R = restriction_to_storage(transfers[1], dtype, old.R if old else None, block=(coarse, fine))
            if coarsener.has_two_prolongators:
                level.Q = partial(adjoint_of_restriction, level.R, level.A.row_desc)
            level.corrections = coarsener.corrections if self._kind == "V" else 1
            level.overcorrection = coarsener.overcorrection if self._definite and self._kind == "V" else 1.0
        elif self._coarse_solver:
            return self._with_coarse_solver(level, problem, None, old), is_new
        matrix = LevelMatrix(level.A, spectrum, self._definite)
        level.smoothing = smoother.set_up(matrix, old.smoothing if old else None)
        level.solver_name = smoother.name
        if level.P:
            level.coarsening = self._analyses.name(depth)
        return level, is_new

    def _last_rows(self, depth: int) -> float:
        """Return the rows up to which a level is the last."""
        share = self._analyses.chosen[depth - 1].last_share if depth else 0
        return max(self._coarsest, min(self._most_inverted, share * self._A.row_desc.size))

    def _coarsen(
        self, problem: LevelProblem, dtype: DType, is_new: bool
    ) -> tuple[DistributedCSR, DistributedCSR | Transposed] | None:
        """Make the problem the next level's, and return P and R. A new coarsener is held to its bound on the fill."""
        depth, radius, analyses = problem.depth, problem.radius, self._analyses
        if (coarsener := analyses.coarseners[depth]) is None:
            return None
        limits = analyses.limits(problem) if is_new else None
        before = replace(problem) if depth and limits else None  # the finest level is too large to keep
        with suppress(FillError):
            return _through(coarsener, problem, dtype, limits)
        coarsener = analyses.coarseners[depth] = None  # to free its patterns
        if before is None:
            before = LevelProblem(DistributedCSR.of(self._A, widened(dtype)), radius=radius, settled=problem.settled)
            self._scale(before, dtype)
        vars(problem).update(vars(before))
        del before
        analyses.take_sparser(problem)
        return self._coarsen(problem, dtype, is_new)

    def _scale(self, problem: LevelProblem, dtype: DType) -> tuple[UnitDiagonal, float]:
        """Scale the problem in place. Return the scaling, and a bound on the eigenvalues."""
        A, is_finest = problem.A, problem.depth == 0
        system = self._system = self._system or self._find_system(A)
        if not self._coarsening.takes_several_modes:
            system = system.with_one_mode()
        if is_finest:
            scaling = UnitDiagonal.finest(A, self._definite)
            is_in_range = scaling.least > _SMALL and scaling.most < _LARGE
        else:
            scaling, problem.mass = UnitDiagonal.coarse(A, problem.mass, self._noise)
            is_in_range = scaling.least > _LEAST_EIGENVALUE
            self._is_singular |= scaling.most == NO_ENERGY
        problem.scaling, row_sums = scaling, scaling.apply(A)
        if not row_sums.largest < _OVERFLOWING:
            raise InputError(f"amg finds entries on level {problem.depth} too large against their diagonal: use ilu")
        _require_safe(dtype, is_in_range and row_sums.largest < _LARGE)
        if is_finest:
            problem.near_nullspace = near_nullspace.finest(system, A, scaling, row_sums.of_each)
            problem.nodes, problem.components = system.nodes, None if system.nodes else system.components
            problem.block_size = system.nodes.size if system.nodes else 1
            is_scalar = system.vectors is None and system.nodes is None and system.components is None
            self._relaxes = is_scalar and relaxed_mode.is_wrong(A, problem.near_nullspace, scaling, row_sums)
        else:
            problem.near_nullspace = near_nullspace.scaled(A.ctx, problem.near_nullspace, scaling.right, A.csr.dtype)
            problem.nodes = Nodes.coarse(A.row_desc, problem.block_size) if problem.block_size > 1 else None
        if self._relaxes:
            problem.near_nullspace = relaxed_mode.relaxed(A, problem.near_nullspace)
        if blocks := self._scale_blocks(problem):
            return scaling._replace(blocks=blocks), math.inf
        return scaling, row_sums.bound

    def _scale_blocks(self, problem: LevelProblem) -> BlockFactors | None:
        """A level that may be the last needs no smoother."""
        depth, nodes, is_small = problem.depth, problem.nodes, problem.A.row_desc.size <= self._most_inverted
        if nodes is None or nodes.slots is None or is_small:
            return None
        if self._analyses.is_due(depth):
            self._block_scalings[depth] = BlockScaling(nodes)
        return self._block_scalings[depth](problem)

    def _inverse_on_device(self, problem: LevelProblem, dtype: DType) -> DistributedCSR | None:
        """A level that is refused here gets the host's inverse, which finds null spaces, or else further levels."""
        is_open = problem.depth > 0 and self._analyses.is_due(problem.depth)  # once it has been coarsened, it stays so
        if self._coarse_solver or not is_open or problem.A.row_desc.size > self._most_inverted:
            return None
        least = max(100 * self._noise, _LEAST_EIGENVALUE if is_single(dtype) else 0)
        return coarsest.inverse_on_device(problem.A, problem.mass, least, self._definite)

    def _with_coarse_solver(
        self, level: Level, problem: LevelProblem, dense: DistributedCSR | None, old: Level | None
    ) -> Level:
        """`dense` is the level's inverse, if a GPU has made it."""
        earlier = old.coarse_solver if old else None
        if self._coarse_solver:
            assert earlier is None or isinstance(earlier, Inverse)
            level.coarse_solver = set_up_on_level(self._coarse_solver, level.A, self._definite, earlier)
            level.solver_name = self._coarse_solver.name
            return level
        assert earlier is None or isinstance(earlier, Blocks)
        if dense is None:
            dense, least, is_singular = coarsest.inverse(problem.A, problem.mass, self._noise, self._definite)
            self._is_singular |= is_singular
            _require_safe(level.A.dtype, least > _LEAST_EIGENVALUE)
        level.coarse_solver, level.solver_name = to_storage(dense, level.A.dtype, earlier), "direct"
        return level

    def _spectrum(self, A: Blocks, problem: LevelProblem, bound: float) -> tuple[Spectrum, bool]:
        """Return a level's spectrum, and whether its coarsener is new. That is renewed while a GPU estimates."""
        depth = problem.depth
        if self._definite and depth in self._tight:  # the bound is always safe
            spectrum, is_new = Spectrum(bound), self._analyses.renew(problem)
        else:
            lanczos = self._lanczos.pop(depth, None)
            if lanczos is None or lanczos.A is not A:
                lanczos = Lanczos(A, A.row_desc, A.dtype)
            if A.shape[0] <= _FEW_ROWS:
                self._lanczos[depth] = lanczos
            end = lanczos.begin(bound, may_be_tight=depth == 0)
            is_new = self._analyses.renew(problem)
            spectrum = end()
        if spectrum.radius == bound:
            self._tight.add(depth)
        problem.radius = spectrum.radius
        return spectrum, is_new


def _through(
    coarsener: Coarsener, problem: LevelProblem, dtype: DType, limits: LevelLimits | None
) -> tuple[DistributedCSR, DistributedCSR | Transposed]:
    transfers = coarsener.transfers(problem, dtype)
    return transfers.P, coarsener.galerkin_product(problem, transfers, limits)


def _bare_level(A: Blocks, scaling: UnitDiagonal, depth: int, old: Level | None) -> Level:
    real = real_type(A.dtype)
    left = vector_to_storage(scaling.left, real if depth else A.dtype, old.left if old else None)
    right = vector_to_storage(scaling.right, real, old.right if old else None)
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


def _require_safe(dtype: DType, is_single_enough: bool) -> None:
    if is_single(dtype) and not is_single_enough:
        raise _NeedsDoubleError

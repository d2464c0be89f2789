"""The first step on each level: a unit diagonal, and the nodes and modes that go with it. All is collective."""

import math
from collections.abc import Callable
from typing import NamedTuple

from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.precond.amg import near_nullspace, relaxed_mode
from psbd.precond.amg.level_problem import LevelProblem
from psbd.precond.amg.scaling import BlockFactors, RowSums, UnitDiagonal
from psbd.precond.amg.systems.block_scaling import BlockScaling
from psbd.precond.amg.systems.node_graph import Nodes
from psbd.precond.amg.systems.system import System
from psbd.utils.errors import InputError

# Single precision needs a diagonal between the first two, and eigenvalues above the third once that is scaled to 1.
_SMALL, _LARGE, LEAST_EIGENVALUE = 1e-14, 1e14, 1e-8
_OVERFLOWING = 1e100  # a row's sum over its diagonal


class Scaled(NamedTuple):
    scaling: UnitDiagonal
    bound: float  # on the eigenvalues
    suits_single: bool  # precision


class LevelScaler:
    """Scales the levels of a hierarchy in turn. New values keep the finest level's `System`, and the blocks' patterns.

    `noise` is what rounding makes of an eigenvalue of zero. A level of up to `last_rows` may need no smoother, so its
    blocks are not scaled.
    """

    def __init__(
        self, find_system: Callable[[DistributedCSR], System], definite: bool, noise: float, last_rows: int
    ) -> None:
        self._find_system, self._definite, self._noise, self._last_rows = find_system, definite, noise, last_rows
        self._system: System | None = None
        self._relaxes = False  # whether each level must find its near-null vector
        self._block_scalings: dict[int, BlockScaling] = {}

    def __call__(self, problem: LevelProblem, has_new_pattern: bool) -> Scaled:
        """Change the problem in place."""
        scaling, row_sums, is_in_range = self._coarse(problem) if problem.depth else self._finest(problem)
        problem.scaling, suits_single = scaling, is_in_range and row_sums.largest < _LARGE
        if self._relaxes:
            problem.near_nullspace = relaxed_mode.relaxed(problem.A, problem.near_nullspace)
        if blocks := self._scale_blocks(problem, has_new_pattern):
            return Scaled(scaling._replace(blocks=blocks), math.inf, suits_single)
        return Scaled(scaling, row_sums.bound, suits_single)

    def _finest(self, problem: LevelProblem) -> tuple[UnitDiagonal, RowSums, bool]:
        A = problem.A
        system = self._system = self._system or self._find_system(A)
        scaling = UnitDiagonal.finest(A, self._definite)
        row_sums = _applied(scaling, problem)
        problem.near_nullspace = near_nullspace.finest(system, A, scaling, row_sums.of_each)
        if system.nodes:
            problem.nodes, problem.block_size = system.nodes, system.nodes.size
        else:
            problem.components = system.components
        self._relaxes = system.is_scalar and relaxed_mode.is_wrong(A, problem.near_nullspace, scaling, row_sums)
        return scaling, row_sums, scaling.least > _SMALL and scaling.most < _LARGE

    def _coarse(self, problem: LevelProblem) -> tuple[UnitDiagonal, RowSums, bool]:
        A = problem.A
        scaling, problem.mass = UnitDiagonal.coarse(A, problem.mass, self._noise)
        row_sums = _applied(scaling, problem)
        problem.near_nullspace = near_nullspace.scaled(A.ctx, problem.near_nullspace, scaling.right, A.csr.dtype)
        problem.nodes = Nodes.coarse(A.row_desc, problem.block_size) if problem.block_size > 1 else None
        return scaling, row_sums, scaling.least > LEAST_EIGENVALUE

    def _scale_blocks(self, problem: LevelProblem, has_new_pattern: bool) -> BlockFactors | None:
        nodes = problem.nodes
        if nodes is None or nodes.slots is None or problem.A.row_desc.size <= self._last_rows:
            return None
        if has_new_pattern:
            self._block_scalings[problem.depth] = BlockScaling(nodes)
        return self._block_scalings[problem.depth](problem)


def _applied(scaling: UnitDiagonal, problem: LevelProblem) -> RowSums:
    row_sums = scaling.apply(problem.A)
    if not row_sums.largest < _OVERFLOWING:
        raise InputError(f"amg finds entries on level {problem.depth} too large against their diagonal: use ilu")
    return row_sums

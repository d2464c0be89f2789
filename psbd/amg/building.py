"""Builds a hierarchy level by level, and builds it again on the same aggregates for new values."""

import itertools
import math

import numpy as np

from psbd import reductions
from psbd.algebra.strips import Strip
from psbd.amg import coarsest, modes, storage
from psbd.amg.coarsening import Coarsening, Problem
from psbd.amg.cycle import Cycle, Level
from psbd.amg.report import Hierarchy, LevelSummary
from psbd.amg.scaling import Scaling
from psbd.amg.settings import Settings
from psbd.amg.spectrum import spectral_radius
from psbd.backend import Array, DType
from psbd.blocks import Blocks
from psbd.fusion import widened

# Single precision needs a diagonal between the first two, and eigenvalues above the third once that is scaled to 1.
_SMALL, _LARGE, _LEAST_EIGENVALUE = 1e-14, 1e14, 1e-8
_SMOOTHED = 8  # the largest eigenvalue over the least that Chebyshev damps


class Builder:
    """Calling it returns the cycle for the matrix's present values. Collective.

    The set-up is in double precision. New values are written into the cycle's arrays, so its recordings stay valid.
    """

    def __init__(self, A: Blocks, settings: Settings, definite: bool) -> None:
        self._A, self._modes, self._settings, self._definite = A, A.modes, settings, definite
        self._coarsenings: list[Coarsening | None] = []
        self._cycle: Cycle | None = None
        self._wide = widened(A.dtype)
        self._noise = max(2e-14, float(np.finfo(A.dtype).eps) / 4)  # what rounding makes of an eigenvalue of zero

    def __call__(self) -> Cycle:
        A, single = self._A, np.dtype(np.complex64 if self._wide.kind == "c" else np.float32)
        may_be_single = self._settings.precision == "auto" and A.row_desc.size > self._settings.coarsest
        earlier, self._cycle = self._cycle, None
        try:
            with A.ctx.comm.guard(), np.errstate(all="ignore"):
                if may_be_single and (earlier is None or earlier.levels[0].A.dtype == single):
                    self._cycle, earlier = self._build(single, earlier), None
                cycle = self._cycle = self._cycle or self._build(self._wide, earlier)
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

    def _build(self, dtype: DType, earlier: Cycle | None) -> Cycle | None:
        """Return None as soon as single precision proves unsafe."""
        settings, xp, is_single, levels = self._settings, self._A.backend.xp, dtype != self._wide, []
        A, problem = Strip.of(self._A, self._wide), None
        for depth in itertools.count():
            if problem is None:
                scaling = Scaling.finest(A, self._definite)
                is_safe = scaling.least > _SMALL and scaling.most < _LARGE
            else:
                scaling = Scaling.coarse(A, problem.mass, self._noise)
                is_safe = scaling.least > _LEAST_EIGENVALUE
            sums = scaling.apply(A)
            bound = max(reductions.largest(A.ctx, sums), 1.0)
            if is_single and not (is_safe and bound < _LARGE):
                return None
            old = earlier.levels[depth] if earlier else None
            held = _held(A, dtype, old.A if old else None if depth else storage.blank(self._A, dtype), True)
            if problem is None:
                problem = Problem(A, *modes.finest(self._modes, held, scaling.right, sums), xp.ones(A.csr.shape[0]))
            else:
                problem = problem._replace(
                    modes=modes.scaled(problem.modes, scaling.right), mass=problem.mass * scaling.right**2
                )

            is_direct = A.row_desc.size <= settings.coarsest
            radius = bound if is_direct else spectral_radius(held, bound)
            vectors = scaling.left, scaling.right, self._steps(radius, sums)
            level = Level(held, *_vectors(vectors, dtype, old and old[1:4]))
            del scaling, sums, vectors
            if is_direct:
                inverse, least = coarsest.inverse(A, problem.mass, self._noise, self._definite)
                if is_single and least < _LEAST_EIGENVALUE:
                    return None
                levels.append(level._replace(inverse=_held(inverse, dtype, old and old.inverse)))
                break
            if depth == len(self._coarsenings):
                self._coarsenings.append(Coarsening.of(problem, settings))
            if not (coarsening := self._coarsenings[depth]):
                levels.append(level)
                break

            P, coarse_modes = coarsening.prolongator(problem, radius, dtype)
            AP, mass = coarsening.right_product(A, P), problem.mass
            del A, problem  # the finest level's memory peaks in the next step
            R, A, mass = coarsening.left_product(P, AP, mass)
            del AP
            levels.append(level._replace(P=_held(P, dtype, old and old.P), R=_held(R, dtype, old and old.R)))
            problem = Problem(A, coarse_modes, coarse_modes.shape[1], mass)
            del P, R
        return earlier or Cycle(levels, Hierarchy(tuple(map(self._summary, levels)), dtype.name, settings))

    def _steps(self, radius: float, sums: Array) -> Array:
        """Chebyshev's polynomial is a product of steps, which are the inverses of its roots."""
        xp, degree = self._A.backend.xp, int(self._settings.degree)
        if self._settings.smoother == "l1-jacobi":
            return xp.where(sums > 0, 1 / sums, 0)
        cosines, low = np.cos(math.pi * (np.arange(degree) + 0.5) / degree), radius / _SMOOTHED
        return xp.asarray(2 / (radius + low + (radius - low) * cosines))

    def _summary(self, level: Level) -> LevelSummary:
        A, comm = level.A, self._A.ctx.comm
        holders = np.flatnonzero(A.row_desc.counts)
        format = comm.broadcast(A.owned.name, int(holders[0]) if holders.size else 0)
        solver = "direct" if level.inverse else self._settings.smoother
        return LevelSummary(A.row_desc.size, comm.sum(A.owned.nnz + A.ghost.nnz), holders.size, format, solver)


def _held(A: Strip, dtype: DType, target: Blocks | None, is_often_used: bool = False) -> Blocks:
    if target is None:
        return storage.stored(A, dtype, is_often_used)
    storage.store(A, target)
    return target


def _vectors(vectors: tuple[Array, ...], dtype: DType, targets: tuple[Array, ...] | None) -> list[Array]:
    """Return the row factors in `dtype`, and the other vectors in its real type."""
    xp_types = dtype, *[np.finfo(dtype).dtype] * 2
    if targets is None:
        return [vector.astype(kind) for vector, kind in zip(vectors, xp_types, strict=True)]
    for target, vector in zip(targets, vectors, strict=True):
        target[:] = vector
    return list(targets)

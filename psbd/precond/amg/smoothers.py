"""Multigrid's smoothers. Each makes the `Relaxation` of a level, for a matrix with a unit diagonal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.fusion import Buffer, Chain, Value, select
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Inverse, Preconditioner
from psbd.precond.relaxation import Relaxation, Weight, chebyshev_steps
from psbd.precond.spectrum import Lanczos, Spectrum
from psbd.utils.dtypes import real_type

_SMOOTHED = 8  # the largest eigenvalue over the least that Chebyshev damps


class LevelMatrix(NamedTuple):
    A: Blocks
    spectrum: Spectrum
    definite: bool  # whether the cycle must be

    @property
    def longest_step(self) -> float:
        """With convection, a step above 1 / skew would amplify smooth errors."""
        return 1 / self.spectrum.skew if self.spectrum.skew and not self.definite else math.inf


class Smoothing(NamedTuple):
    """A level's smoother, and what new values can reuse of it."""

    relaxation: Relaxation
    weights: Array
    inverse: Inverse | None = None  # with one, new values need a new recording


@dataclass(frozen=True)
class Smoother(ABC):
    degree: int  # steps before and after each correction

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def set_up(self, level: LevelMatrix, earlier: Smoothing | None) -> Smoothing:
        """`earlier` is that of the same level before its new values, which go into the same arrays. Collective."""

    @staticmethod
    def _stored(weights: Sequence[float], level: LevelMatrix, earlier: Smoothing | None) -> Array:
        """A launch for each of so few takes less time than their upload."""
        backend = level.A.backend
        stored = earlier.weights if earlier else backend.xp.empty(len(weights), real_type(level.A.dtype))
        for position, weight in enumerate(weights):
            _store(backend, 1, 1, position, float(weight), stored)
        return stored


class ChebyshevSmoother(Smoother):
    name = "chebyshev"

    def set_up(self, level: LevelMatrix, earlier: Smoothing | None) -> Smoothing:
        for_radius_one, radius = chebyshev_steps(1 / _SMOOTHED, 1.0, self.degree).tolist(), level.spectrum.radius
        steps = [min(step / radius, level.longest_step) for step in for_radius_one]
        weights = self._stored(steps, level, earlier)
        return Smoothing(Relaxation(level.A, [Weight(weights, k) for k in range(self.degree)]), weights)


class L1JacobiSmoother(Smoother):
    name = "l1-jacobi"

    def set_up(self, level: LevelMatrix, earlier: Smoothing | None) -> Smoothing:
        A, sums = level.A, row_totals(level.A)
        weights = earlier.weights if earlier else A.backend.xp.empty(sums.size, real_type(A.dtype))
        A.ctx.routines.run(_record_l1_weights, weights, sums, np.float64(level.longest_step))
        return Smoothing(Relaxation(level.A, [Weight(weights)] * self.degree), weights)


@dataclass(frozen=True)
class PreconditionerSmoother(Smoother):
    """Richardson's iteration with any preconditioner M, damped so that no eigenvalue of M A is above 4/3."""

    options: Preconditioner

    @property
    def name(self) -> str:
        return self.options.name

    def set_up(self, level: LevelMatrix, earlier: Smoothing | None) -> Smoothing:
        M = set_up_on_level(self.options, level.A, level.definite, earlier.inverse if earlier else None)
        radius = Lanczos(Chain(level.A, M), level.A.row_desc, level.A.dtype).estimate().radius
        weights = self._stored([min(1, 4 / 3 / radius)], level, earlier)
        return Smoothing(Relaxation(level.A, [Chain(M, Weight(weights, 0))] * self.degree), weights, M)


def _record_l1_weights(weights: Buffer, totals: Buffer, longest_step: Value) -> None:
    sums = totals.imag
    weights[:] = select(sums > 0.0, select(sums * longest_step > 1.0, 1.0 / sums, longest_step), 0.0)


def set_up_on_level(options: Preconditioner, A: Blocks, definite: bool, earlier: Inverse | None) -> Inverse:
    """Return a preconditioner for a level's matrix. `earlier` is the one for its earlier values. Collective."""
    if earlier is None:
        return options.set_up(Matrix(A), definite)
    earlier.refresh()
    return earlier


@RowKernel
def _store(i: int, position: int, weight: float, weights: Array) -> None:
    weights[position + i] = weight

"""Approximate inverses of the Schur complement S = C - D K⁻¹ G of [[K, G], [D, C]]. All is collective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import assign
from psbd.fusion import Chain, LinearMap, Scaling, Sum
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.matrices.traits import constant_energy, is_elliptic
from psbd.precond.amg.preconditioner import AMG
from psbd.precond.base import Preconditioner
from psbd.precond.fieldsplit.block_solver import BlockSolver, Negation, checked_operator, energy, stored
from psbd.precond.fieldsplit.local_part import LocalPart
from psbd.precond.fieldsplit.saddle import ReducedMatrix, Saddle
from psbd.precond.fieldsplit.skew import SkewExtraction, comes_from_scaling
from psbd.precond.fieldsplit.weights import loads, mobility, pseudo_inverse_diagonal
from psbd.precond.jacobi import Jacobi
from psbd.precond.relaxation import Weight
from psbd.utils import log
from psbd.vectors.subsets import Subset

_FEW = 0.2  # of the unknowns, as multipliers on a boundary or an interface constrain


def is_diagonal(A: Matrix) -> bool:
    return A.nnz == A.shape[0] and A.traits.has_full_diagonal


class Approximation(ABC):
    """`solver` inverts its matrix. `nested` is the default for one that is a saddle point in turn.

    New values go into the old arrays.
    """

    def __init__(self, fields: list[Subset], solver: BlockSolver, nested: Preconditioner) -> None:
        self.solver, self._nested, self._reduce = solver, nested, ReducedMatrix(fields)
        self.terms: Hashable = None  # changes when recordings become stale
        self._L: Matrix | None = None
        self._arrays: dict[str, Array] = {}

    @property
    def matrix(self) -> Matrix:
        assert self._L
        return self._L

    @abstractmethod
    def __call__(self, saddle: Saddle, K_inverse: Operator) -> LinearMap:
        """Return the approximate inverse for the present values."""

    def _default(self, L: Matrix) -> Preconditioner:
        """A multiplier that only constrains the pressure, as on its mean, leaves a zero on the diagonal."""
        is_saddle = not L.traits.has_full_diagonal and 0 < L.constraints.zeros < L.shape[0]
        return self._nested if is_saddle else AMG()

    def _store(self, rows: DistributedCSR) -> None:
        self._L = stored(rows, self._L, is_often_used=True)

    def _kept(self, name: str, array: Array) -> Array:
        if self._arrays.setdefault(name, array) is not array:
            assign(self._arrays[name], array)
        return self._arrays[name]


class FromDiagonal(Approximation):
    """S is taken as L = C - D diag(K)⁻¹ G, as in SIMPLE. For viscous flow, only the diagonal of that is like S."""

    def __call__(self, saddle: Saddle, K_inverse: Operator) -> LinearMap:
        def default(L: Matrix) -> Preconditioner:
            K = saddle.K
            is_viscous = L.traits.has_full_diagonal and is_elliptic(K.blocks, K.traits, constant_energy(K.blocks))
            return Jacobi() if is_viscous else self._default(L)

        self._store(self._reduce(saddle, pseudo_inverse_diagonal(saddle.K)))
        return self.solver(self.matrix, default)


class Commutator(Approximation):
    """The least-squares commutator (Elman and others, 2006): S⁻¹ is L⁻¹ (C - D Q K Q G) L⁻¹, with Q = diag(K)⁻¹."""

    def __call__(self, saddle: Saddle, K_inverse: Operator) -> LinearMap:
        K, G, D, C = saddle.K, saddle.G, saddle.D, saddle.C
        inverse = self._kept("inverse", pseudo_inverse_diagonal(K))
        self._store(self._reduce(saddle, inverse))
        L_inverse = self.solver(self.matrix, self._default)
        middle = Chain(G, Scaling(inverse), K, Scaling(inverse), D, Negation())
        return Chain(L_inverse, Sum(middle, C) if C.nnz else middle, L_inverse)


class Given(Approximation):
    """The user's matrix, times the real factor that gives it the energy of S for a random vector."""

    def __init__(self, fields: list[Subset], solver: BlockSolver, nested: Preconditioner, given: Matrix) -> None:
        super().__init__(fields, solver, nested)
        self._given, self._version = given, -1

    def __call__(self, saddle: Saddle, K_inverse: Operator) -> LinearMap:
        given, desc = self._given, saddle.C.row_desc
        if given.version != self._version:
            is_movable = given.shape == saddle.C.shape and given.row_desc.counts != desc.counts
            self._L, self._version = given.redistribute(desc) if is_movable else given, given.version
            checked_operator(self._L, saddle.C, "the matrix for the Schur complement")
        ratio = energy(self.matrix) / (energy(saddle.C - saddle.D @ (K_inverse @ saddle.G)) or math.inf)
        factor = ratio if 0 < abs(ratio) < math.inf else 1.0
        inverse = self.solver(self.matrix, self._default)
        self.solver.sign *= -1 if factor < 0 and self.solver.is_definite else 1
        return Chain(inverse, Weight(self._kept("factor", desc.ctx.backend.asarray(np.array([factor]))), 0))


class Automatic(Commutator):
    """S⁻¹ is taken as J + L⁻¹ - L⁻¹ D W N W G L⁻¹, with L = C - D W G for the `mobility` W.

    The diagonal J stands for viscosity, which decides the short waves. L stands for the long ones, which walls,
    friction or a time step decide. Those two terms are Cahouet and Chabard's (1988), found from the entries alone. The
    third is a commutator for N, the skew part of K, which stands for convection.

    If K is diagonal, L is exact. If C is a strong diffusion, as in poroelasticity, S is taken as C less a diagonal.
    Multipliers that constrain few unknowns get the plain commutator.
    """

    def __init__(self, fields: list[Subset], solver: BlockSolver, nested: Preconditioner) -> None:
        super().__init__(fields, solver, nested)
        self._skew = SkewExtraction()

    def __call__(self, saddle: Saddle, K_inverse: Operator) -> LinearMap:
        K, xp, inverse = saddle.K, saddle.K.ctx.backend.xp, pseudo_inverse_diagonal(saddle.K)
        if is_diagonal(K):
            self._store(self._reduce(saddle, inverse))
            return self._only_inverse("is exact, since the first block is diagonal")
        load, constrained = loads(saddle.G)
        if constrained < _FEW * K.shape[0]:
            self._tell("is the least-squares commutator, since few unknowns are constrained")
            return super().__call__(saddle, K_inverse)
        weights = self._kept("weights", mobility(K_inverse, load, inverse))
        N = None if self.solver.is_definite else self._skew.negated(K, saddle.rows[0, 0], weights)
        if N and comes_from_scaling(N, weights, inverse):
            N = None
        L = self._reduce(saddle, weights)
        local = LocalPart(saddle, K_inverse, L, inverse, weights)
        if local.is_below_diffusion(saddle.C):
            L = self._reduce(saddle, xp.zeros(weights.size, weights.dtype))
            local.subtract_from(L)
            self._store(L)
            return self._only_inverse("is the second block less a diagonal")
        self._store(L)
        local.write_inverse(self._arrays.setdefault("local", xp.empty(L.csr.shape[0], weights.dtype)))
        long_waves = self.solver(self.matrix, self._default)
        self._tell("has terms for " + ("viscosity, long waves and convection" if N else "viscosity and long waves"))
        if N:
            W = Scaling(weights)
            long_waves = Chain(Sum(Chain(), Chain(long_waves, saddle.G, W, N, W, saddle.D)), long_waves)
        return Sum(Scaling(self._arrays["local"]), long_waves)

    def _only_inverse(self, terms: str) -> LinearMap:
        self._tell(terms)
        return self.solver(self.matrix, self._default)

    def _tell(self, terms: str) -> None:
        if terms != self.terms:
            log.tell(f"fieldsplit: the Schur complement's approximation {terms}")
        self.terms = terms

"""What an operation is given, and how its result is checked."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from peers import Peer

import psbd


class Case(NamedTuple):
    """One operation. Its result must pass `check`, or else equal that of `expected` or `peer`, which run on rank 0."""

    name: str
    ours: Callable[[], Any]
    peer: Callable[[], Any] | None = None
    expected: Callable[[], Any] | None = None
    check: Callable[[Any], bool] | None = None
    baseline: tuple[str, Callable[[], Any]] | None = None  # another call of ours to compare with, and its name


class Operands(NamedTuple):
    """One matrix as SciPy's, as the peer's and as ours. Only rank 0 has the first two."""

    host: Any
    peer: Any
    ours: psbd.Matrix


class Inputs:
    """The operands of one size. `u` and `v` are the peer's whole arrays, and `x` and `y` the same as our vectors."""

    def __init__(self, ctx: psbd.Context, size: int, folder: Path) -> None:
        self.ctx, self.size, self.rows, self.folder = ctx, size, size**3, folder
        self.on_gpu, self.xp = ctx.device == "cuda", ctx.backend.xp
        self.peer_name, self.sparse, self.linalg = Peer.of(ctx)
        self.desc = psbd.Descriptor.block(self.rows, ctx)
        self.host_vector, other = np.random.default_rng(0).standard_normal((2, self.rows))
        self.u, self.v = self.xp.asarray(self.host_vector), self.xp.asarray(other)
        self.x, self.y = (psbd.Vector.from_global(array, self.desc) for array in (self.u, self.v))

    @cached_property
    def laplacian(self) -> Operands:
        return self._operands(_laplacian(self.size) if self.ctx.rank == 0 else None)

    @cached_property
    def general(self) -> Operands:
        """The Laplacian with each entry changed at random, so that it differs from its transpose."""
        S = self.laplacian.host
        if S is not None:
            S = S.copy()
            S.data *= np.random.default_rng(1).uniform(0.9, 1.1, S.nnz)
        return self._operands(S)

    def product(self) -> psbd.Vector:
        return self.laplacian.ours @ self.x

    def residual(self, x: Any) -> float:
        """Return |u - S x| / |u| for the Laplacian, by the peer's arithmetic. Collective."""
        x, norm = self._comparable(x), self.xp.linalg.norm
        return self.ctx.comm.max(0 if self.ctx.rank else float(norm(self.u - self.laplacian.peer @ x) / norm(self.u)))

    def is_right(self, case: Case) -> bool:
        """Collective."""
        result, expect = case.ours(), case.expected or case.peer
        if case.check:
            if case.peer and self.ctx.rank == 0:
                case.peer()
            return not self.ctx.comm.sum(not case.check(result))
        assert expect, f"{case.name} has no check"
        actual, is_right = self._comparable(result), True
        if self.ctx.rank == 0:
            if case.peer and case.expected:
                case.peer()
            expected = self._comparable(expect())
            is_right = actual.shape == expected.shape and abs(actual - expected).max() <= 1e-9 * abs(expected).max()
        return self.ctx.comm.broadcast(bool(is_right))

    def _comparable(self, result: Any) -> Any:
        """Return a result as the peer's array on rank 0. A matrix stands for its product with `v`."""
        if isinstance(result, psbd.Matrix):
            result = result @ (self.y if result.col_desc == self.desc else self.y.redistribute(result.col_desc))
        if isinstance(result, psbd.Vector | psbd.MultiVector):
            result = result.local if self.ctx.size == 1 else result.gather()
        elif hasattr(result, "tocsr"):
            result = self.sparse.csr_matrix(result) @ self.v
        return None if self.ctx.rank else self.xp.asarray(result)

    def _operands(self, S: Any) -> Operands:
        return Operands(S, None if S is None else self.sparse.csr_matrix(S), psbd.Matrix.from_global(S, self.ctx))


def _laplacian(n: int) -> Any:
    rows, steps = np.arange(n**3, dtype=np.int32), np.array([-n * n, -n, -1, 0, 1, n, n * n], np.int32)
    z, y, x = rows // n**2, rows // n % n, rows % n
    exists = np.stack([z > 0, y > 0, x > 0, x >= 0, x < n - 1, y < n - 1, z < n - 1], axis=1)
    values = np.broadcast_to(np.where(steps == 0, 6.0, -1.0), exists.shape)[exists]
    offsets = np.r_[0, np.cumsum(exists.sum(axis=1))].astype(np.int32)
    return scipy.sparse.csr_matrix((values, (rows[:, None] + steps)[exists], offsets), (n**3, n**3))

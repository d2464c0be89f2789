"""The skew part of a saddle point's first block, which stands for convection. All is collective."""

from dataclasses import dataclass, replace

from psbd.backend import Array
from psbd.fusion import Buffer, LinearMap, ProductMap, Value, Variable, as_value, select, squared_norm
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.algebra.transposition import Transposition
from psbd.matrices.matrix import Matrix
from psbd.matrices.traits import is_hermitian
from psbd.precond.amg.storage import restriction_to_storage
from psbd.utils.dtypes import widened
from psbd.vectors.random import hashed_random


@dataclass(eq=False)
class SkewPart(LinearMap):
    """`factor` (K - Kᴴ)."""

    K: Matrix
    transposed: ProductMap
    factor: float

    def applied_to(self, x: Value) -> Value:
        x, out = self.stored(x), self.temporary(x, self.K.result_size, widened(self.K.dtype))
        self.transposed.record(x, out, as_value(-self.factor))
        self.K.record(x, out, as_value(self.factor), out)
        return out

    def adjoint(self) -> LinearMap:
        return replace(self, factor=-self.factor)


class SkewExtraction:
    """Looks at K among the unknowns whose `weights` are not zero. That leaves out rows of the identity."""

    def __init__(self) -> None:
        self._transposition: Transposition | None = None
        self._transposed: ProductMap | None = None

    def negated(self, K: Matrix, rows: DistributedCSR, weights: Array) -> SkewPart | None:
        """Return (Kᴴ - K) / 2, or None if that is zero. `rows` are those of K. New values go into the old arrays."""

        def masked(x: Array) -> Array:
            out = K.ctx.backend.xp.empty(x.size, x.dtype)
            K.ctx.routines.run(_record_where_weighted, out, x, weights)
            return out

        def multiply(x: Array) -> Array:
            return masked(K.blocks.apply(masked(x)))

        if K.is_hermitian or is_hermitian(multiply, K.row_desc, K.dtype, K.blocks.diag.diagonal()):
            return None
        self._transposition = self._transposition or Transposition(rows)
        transposed = self._transposition(rows.csr.values)
        self._transposed = restriction_to_storage(transposed, K.dtype, self._transposed)
        return SkewPart(K, self._transposed, -0.5)


def comes_from_scaling(skew: SkewPart, weights: Array, inverse_diagonal: Array) -> bool:
    """Whether K is unsymmetric mainly since its rows were scaled.

    Convection leaves the sums of the columns as small as those of the rows, and a scaling that is not smooth does not.
    """
    K = skew.K

    def record(random: Buffer, weights: Buffer, inverse: Buffer) -> list[Variable]:
        x, product = (skew.temporary(weights, K.result_size, K.dtype, number) for number in (1, 2))
        sums = []
        for part, entries in ((K, 1.0), (skew.transposed, 1.0), (skew, random)):
            x[:] = select(abs(weights) > 0.0, entries, 0.0)
            part.record(x, product)
            sums.append(squared_norm(select(abs(weights) > 0.0, inverse * product, 0.0)))
        return sums

    arrays = hashed_random(K.row_desc, 8), weights, inverse_diagonal
    routine = K.ctx.new_routines().prepare(record, *arrays)
    with K.ctx.comm.in_step():
        of_rows, of_columns, of_random = routine(*arrays)
    return bool(of_columns - of_rows > 3 * of_random)


def _record_where_weighted(out: Buffer, x: Buffer, weights: Buffer) -> None:
    out[:] = select(abs(weights) > 0.0, x, 0.0)

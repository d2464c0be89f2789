"""The bound on multigrid's fill. In a graph without locality, interpolation makes the next level all but dense."""

from typing import NamedTuple

from psbd.formats.spgemm import Limit
from psbd.matrices.algebra.distributed_csr import DistributedCSR

_FEW = 50_000  # entries, which any level may have
_SMALL_SHARE = 0.1  # of the finest level's entries, which any level may have as well
_PRODUCT_GROWTH = 3.5  # of A P, over what the next level may have
_TERMS = 32  # of a product, for each mode and each entry that A P may have
_IMBALANCE = 3  # of a rank's part of a product, which has partial sums for other ranks


class FillBound(NamedTuple):
    """What a coarsener may spend, for one mode. With m modes on nodes of b unknowns it gets (m / b)² times as much."""

    growth: float  # the next level's entries over this one's
    complexity: float  # the entries of all levels so far, and of the next, over the finest one's


OF_AGGREGATION, OF_CLASSICAL, OF_AIR = FillBound(1.5, 4), FillBound(2.5, 6), FillBound(6, 16)


class LevelLimits(NamedTuple):
    """A `FillBound` on one level."""

    AP: Limit  # for this rank's part of the product
    RAP: Limit
    entries: float  # of the next level, on all ranks

    @classmethod
    def of(cls, bound: FillBound, A: DistributedCSR, sizes: list[float], modes: int, block_size: int) -> "LevelLimits":
        """`sizes` are the entries of the levels down to A, each over the square of its modes. Not collective."""
        most = min(bound.growth * sizes[-1], bound.complexity * sizes[0] - sum(sizes))
        most = max(most, _SMALL_SHARE * sizes[0]) * max(modes, block_size) ** 2
        ranks = sum(count > 0 for count in A.row_desc.counts)
        share = max(A.csr.nnz / max(1, sizes[-1] * block_size**2), 1 / ranks)
        own = max(_FEW, most * share * (_IMBALANCE if ranks > 1 else 1))
        of_product = _PRODUCT_GROWTH * max(_FEW, own / max(1, modes / block_size))
        terms = _TERMS * modes * of_product
        return cls(Limit(of_product, terms), Limit(own, terms), max(_FEW, most))

"""The null spaces of a singular matrix, and orthogonal projections onto them. All is collective."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.formats.elementwise import backend_of, ones
from psbd.fusion import Buffer, Value, select
from psbd.matrices.algebra.components import Components
from psbd.matrices.algebra.gram_schmidt import orthonormalise
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.blocks import Blocks
from psbd.utils.dtypes import widened
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.random import hashed_random

ROUNDING = 32  # epsilons of a row's size, which assembly may leave of a sum that should be zero


class Subspace:
    """The span of some vectors, each cut into its pieces on the components. The arrays are a rank's own entries."""

    def __init__(self, vectors: Iterable[Array], components: Components) -> None:
        """Orthonormalise the pieces. A piece that depends on the earlier ones is left out."""
        self.components, ctx = components, components.ctx
        basis = [given.astype(widened(given.dtype)) / (reductions.norm(ctx, given, np.inf) or 1) for given in vectors]
        for _ in range(min(2, len(basis))):  # a second pass removes the rounding errors of the first
            orthonormalise(basis, components.sums, lambda of_rows: of_rows)
        self.basis: list[Array] = [*basis[:1], *(vector for vector in basis[1:] if reductions.norm(ctx, vector, 2))]

    def projection(self, x: Array) -> Array:
        """Return the part of x that lies in the subspace, in double precision."""
        first, *others = (vector * self.components.sums(vector.conj() * x) for vector in self.basis)
        return sum(others, first)


class NullSpace(NamedTuple):
    """A x = 0 for x in `right`, and the range of A is orthogonal to `left`. None stands for one that is not known."""

    right: Subspace | None
    left: Subspace | None


def floating_rows(A: Blocks, components: Components, tolerance: float, mean_tolerance: float) -> Array:
    """Return 1 for the rows of each component whose rows all sum to zero, and 0 for the others.

    Rounding errors largely cancel, so their mean has a tighter bound. That tells them from a small shift.
    """
    sums, (sizes, is_anchor) = A.apply(ones(A.backend, A.shape[1])), (A.backend.xp.empty(A.shape[0]) for _ in range(2))
    A.ctx.local_routines.run(_record_anchors, sums, row_totals(A), np.float64(tolerance), sizes, is_anchor)
    is_free = components.sums(is_anchor) == 0
    is_balanced = abs(components.sums(sums)) <= mean_tolerance * components.sums(sizes)
    return kept(ones(A.backend, A.shape[0]), is_free & is_balanced)


def kept(vector: Array, is_kept: Array | bool) -> Array:
    """Return a vector with zero where `is_kept` is false. That may be one truth for all rows. Not collective."""
    if getattr(is_kept, "ndim", 0):
        return vector * is_kept
    return vector if is_kept else backend_of(vector).xp.zeros(vector.size, vector.dtype)


def orthogonal_pieces(
    vector: Array, components: Components, multiply: Callable[[Array], Array], desc: Descriptor, tolerance: float
) -> Array:
    """Return the pieces of a vector y for which A* y is zero within the tolerance, and zero in place of the others.

    It needs no adjoint: the sum y* A v is compared with its terms, for two random vectors v.
    """
    xp, run = desc.ctx.backend.xp, desc.ctx.local_routines.run
    defect = size = 0.0
    for seed in (4, 5):
        product = multiply(hashed_random(desc, seed))
        terms, squares = xp.empty(vector.size, np.result_type(vector.dtype, product.dtype)), xp.empty(vector.size)
        run(_record_terms, vector, product, terms)
        run(_record_normalising, terms, np.float64(reductions.norm(desc.ctx, terms, np.inf) or 1), squares)
        defect, size = defect + abs(components.sums(terms)) ** 2, size + components.sums(squares)
    return kept(vector, defect <= tolerance**2 * size)


def is_orthogonal_to_range(
    space: Subspace, multiply: Callable[[Array], Array], desc: Descriptor, tolerance: float
) -> bool:
    """Whether the adjoint maps a subspace to zero, within the tolerance."""
    for vector in space.basis:
        rest = vector - orthogonal_pieces(vector, space.components, multiply, desc, tolerance)
        if reductions.norm(desc.ctx, rest, 2):
            return False
    return True


def _record_anchors(sums: Buffer, totals: Buffer, tolerance: Value, sizes: Buffer, is_anchor: Buffer) -> None:
    sizes[:] = totals.imag
    is_anchor[:] = select(abs(sums) > tolerance * sizes, 1.0, 0.0)


def _record_terms(vector: Buffer, product: Buffer, terms: Buffer) -> None:
    terms[:] = vector.conj() * product


def _record_normalising(terms: Buffer, largest: Value, squares: Buffer) -> None:
    terms[:] = terms / largest
    squares[:] = terms.abs_squared()

"""What a user says of a matrix's null spaces and of its near null space, and the checks of that. All is collective."""

from typing import Any

import numpy as np

from psbd.matrices.algebra.components import Components, connected_components
from psbd.matrices.algebra.norms import row_totals
from psbd.matrices.algebra.nullspace import NullSpace, Subspace, floating_rows, is_orthogonal_to_range
from psbd.matrices.blocks import Blocks, NearNullSpace
from psbd.matrices.versioned import Versioned
from psbd.utils import checks
from psbd.utils.dtypes import DType, widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.multivector import MultiVector, one_or_several
from psbd.vectors.vector import Vector

_MOST_VECTORS = 32
_ADVICE = ". If new values have changed the null space, call set_nullspace again; set_nullspace([]) removes it"


class Declaration:
    """A matrix's null spaces as the user gave them. Vectors of None stand for the constants on each component."""

    def __init__(self, right: MultiVector | None, left: MultiVector | None) -> None:
        self.right, self.left = right, left
        self._checked: Versioned[NullSpace] = Versioned()

    @classmethod
    def of(cls, A: Blocks, right: Any, left: Any) -> "Declaration | None":
        """Check the arguments of `Matrix.set_nullspace`. An empty list gives None."""
        with A.ctx.comm.collective_errors():
            A.require_square("a null space")
            is_removal = isinstance(right, list | tuple) and not right
        if A.ctx.comm.same(is_removal, "whether the null space is empty"):
            return None
        declaration = cls(_copied(A, right, "the null space"), _copied(A, left, "the left null space"))
        declaration.checked(A)
        return declaration

    def checked(self, A: Blocks) -> NullSpace:
        """Return the null spaces, or raise if they are not those of the matrix's present values."""
        return self._checked.get(A.version, lambda: self._check(A))

    def moved_to(self, A: Blocks) -> "Declaration":
        """Return it for a matrix whose rows may be divided differently."""
        return Declaration(_moved(self.right, A.col_desc), _moved(self.left, A.row_desc))

    def _check(self, A: Blocks) -> NullSpace:
        with A.ctx.comm.guard(), np.errstate(all="ignore"):
            right = _constants(A) if self.right is None else _null_vectors(A, self.right)
            left = None if self.left is None else _spanned(self.left)
            if left and not is_orthogonal_to_range(left, A.apply, A.row_desc, declared_tolerance(A.dtype)):
                raise InputError(f"the adjoint does not map the vectors of `left` to zero{_ADVICE}")
        return NullSpace(right, left)


def declared_tolerance(dtype: DType) -> float:
    """Return how far from zero a null vector's product may be, against a row's size. A text file may have 7 digits."""
    return 1e-6 if dtype.char in "dD" else 2e-5


def checked_near_nullspace(A: Blocks, vectors: Any, block_size: int) -> NearNullSpace:
    """Check the arguments of `Matrix.set_near_nullspace`."""
    with A.ctx.comm.collective_errors():
        A.require_square("a near null space")
        block_size = checks.whole_number(block_size, "block_size", least=1, most=_MOST_VECTORS)
        if A.row_desc.size % block_size:
            raise InputError(f"the matrix's {A.row_desc.size} rows are no multiple of block_size {block_size}")
    A.ctx.comm.same(block_size, "block_size")
    return NearNullSpace(_copied(A, vectors, "the near null space"), block_size)


def pass_on_near_nullspace(source: Blocks, target: Blocks) -> None:
    """The rows of `target` may be divided differently."""
    if given := source.near_nullspace:
        target.near_nullspace = given._replace(vectors=_moved(given.vectors, target.col_desc))


def _copied(A: Blocks, vectors: Any, what: str) -> MultiVector | None:
    """Return a copy of a user's vectors, after checking them."""
    with A.ctx.comm.collective_errors():
        if vectors is not None:
            given = one_or_several(vectors, A.col_desc, what, "the matrix's columns")
            vectors = MultiVector.from_vectors([given] if isinstance(given, Vector) else list(given))
            if len(vectors) > _MOST_VECTORS:
                raise InputError(f"{what} may have {_MOST_VECTORS} vectors, not {len(vectors)}")
            if vectors.dtype.kind == "c" and A.dtype.kind != "c":
                raise InputError(f"{what} is complex, but the matrix is {A.dtype}")
            if checks.first_non_finite(vectors.local.T.ravel()) is not None:
                raise InputError(f"{what} holds NaN or infinity")
    A.ctx.comm.same(vectors and len(vectors), f"the number of vectors of {what}")
    if vectors is not None and not all(vector.norm() for vector in vectors):
        raise InputError(f"a vector of {what} is zero")
    return vectors


def _moved(vectors: MultiVector | None, desc: Descriptor) -> MultiVector | None:
    if vectors is None or vectors.desc == desc:
        return vectors
    return MultiVector.from_vectors([vector.redistribute(desc) for vector in vectors])


def _spanned(vectors: MultiVector) -> Subspace:
    return Subspace([vector.local for vector in vectors], Components(vectors.desc.ctx))


def _constants(A: Blocks) -> Subspace:
    components, tolerance = connected_components(A), declared_tolerance(A.dtype)
    constants = floating_rows(A, components, tolerance, tolerance)
    if A.row_desc.size and not reductions.norm(A.ctx, constants, 2):
        raise InputError(f"the constants are no null space, since the matrix's rows do not sum to zero{_ADVICE}")
    return Subspace([constants], components)


def _null_vectors(A: Blocks, vectors: MultiVector) -> Subspace:
    sizes = row_totals(A).imag
    for number, vector in enumerate(vectors):
        product = A.apply(vector.local.astype(widened(vector.dtype)) / vector.norm(np.inf))
        defect = reductions.norm(A.ctx, product / (sizes + (sizes == 0)), np.inf)
        if not defect <= declared_tolerance(A.dtype):
            raise InputError(
                f"the matrix does not map vector {number} of the null space, counting from 0, to zero: it leaves "
                f"{defect:.1e} of a row's size{_ADVICE}"
            )
    return _spanned(vectors)

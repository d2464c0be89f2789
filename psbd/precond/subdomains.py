"""Lets a rank solve for more than its own rows: in `Schwarz`, and in `LU` on several ranks."""

from psbd.formats.elementwise import filled
from psbd.fusion import Chain, LinearMap
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.matrix import Matrix
from psbd.utils.dtypes import real_type
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices


class Around:
    """Puts a rank's map between two others. While that stays the same object, so does the result."""

    def __init__(self, before: LinearMap, after: LinearMap) -> None:
        self._chain = Chain(before, Chain(), after)
        self._inner: LinearMap | None = None

    def __call__(self, inner: LinearMap) -> LinearMap:
        before, _, after = self._chain.maps
        if inner is not self._inner:  # in a chain of its own, it returns the same type on all ranks
            self._inner, self._chain = inner, Chain(before, Chain(inner), after)
        self._chain.is_singular, self._chain.is_costly = inner.is_singular, inner.is_costly
        return self._chain


def extension_to(A: Matrix, indices: Indices) -> Matrix:
    """Return the matrix that gives each rank the entries of a vector at its `indices`."""
    desc, backend = Descriptor.from_counts(indices.size, A.ctx), A.ctx.backend
    ones = filled(backend, indices.size, 1, real_type(A.dtype))
    return Matrix(
        assemble(Triplets(desc.map.owned_on_device(), backend.asarray(indices), ones), desc, A.col_desc, "csr")
    )

"""Several distributed vectors in one array."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.utils import checks
from psbd.utils.arrays import Shareable
from psbd.utils.copying import Data
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector, agreed_root


class MultiVector(Shareable, Data):
    """Vectors that are divided alike, as the columns of one array. Make one with a class method.

    A product reads the matrix once for eight of them, and a halo exchange sends one message for all.
    `X[k]` is vector k, not a copy.
    """

    __array_ufunc__ = None

    def __init__(self, local: Array, desc: Descriptor) -> None:
        self._local = local
        self.desc = desc

    @classmethod
    def zeros(cls, desc: Descriptor, count: int, dtype: Any = "float64") -> "MultiVector":
        """Return `count` vectors of zeros. Not collective."""
        xp = checks.instance(desc, Descriptor, "desc").ctx.backend.xp
        shape = desc.local_size, checks.whole_number(count, "the number of vectors", least=1)
        return cls(xp.zeros(shape, checks.scalar_type(dtype), order="F"), desc)

    @classmethod
    def from_vectors(cls, vectors: Sequence[Vector]) -> "MultiVector":
        """Copy vectors, into the type that holds them all. Not collective."""
        if not isinstance(vectors, Sequence) or not vectors:
            raise InputError("from_vectors needs a list of one or more vectors")
        first = checks.instance(vectors[0], Vector, "each item of a list")
        dtype = np.result_type(*{first.matching(vector).dtype for vector in vectors})
        result = cls.zeros(first.desc, len(vectors), dtype)
        for k, vector in enumerate(vectors):
            result[k] = vector
        return result

    @classmethod
    def from_local(cls, array: Any, desc: Descriptor, dtype: Any = None) -> "MultiVector":
        """Copy each rank's own rows of a two-dimensional array. Collective."""
        comm = checks.instance(desc, Descriptor, "desc").ctx.comm
        with comm.collective_errors():
            array = _two_dimensional(array)
        comm.same(array.shape[1], "the number of vectors")
        return cls.from_vectors([Vector.from_local(column, desc, dtype) for column in array.T])

    @classmethod
    def from_global(cls, array: Any, desc: Descriptor, dtype: Any = None, root: int = 0) -> "MultiVector":
        """Spread the root's two-dimensional array over the ranks; the others' `array` is ignored. Collective."""
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        root = agreed_root(root, ctx)
        with ctx.comm.collective_errors():
            columns = list(_two_dimensional(array).T) if ctx.rank == root else []
        count = ctx.comm.broadcast(len(columns), root)
        return cls.from_vectors([Vector.from_global(column, desc, dtype, root) for column in columns or [None] * count])

    @property
    def local(self) -> Array:
        """This rank's rows, with contiguous columns: a NumPy or CuPy array, not a copy."""
        return self._local

    @local.setter
    def local(self, array: Any) -> None:
        if array is not self._local:
            entries = checks.value_array(array, self.dtype)
            if entries.shape != self._local.shape:
                raise InputError(f"the array has shape {entries.shape}, but this rank holds {self._local.shape}")
            self._local[:] = self.desc.ctx.backend.asarray(entries)

    @property
    def dtype(self) -> DType:
        return self._local.dtype

    def copy(self) -> "MultiVector":
        return MultiVector(self._local.copy(order="F"), self.desc)

    def gather(self, root: int | None = 0) -> NDArray[Any] | None:
        """Return the whole array on `root`, and None elsewhere; or for None on all ranks. Collective."""
        columns: list[Any] = [vector.gather(root) for vector in self]
        return None if columns[0] is None else np.stack(columns, axis=1)

    def __len__(self) -> int:
        return self._local.shape[1]

    def __iter__(self) -> Iterator[Vector]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, k: int) -> Vector:
        if checks.whole_number(k, "the number of a vector", least=-len(self)) >= len(self):
            raise InputError(f"there is no vector {k} among {len(self)}")
        return Vector(self._local[:, k], self.desc)

    def __setitem__(self, k: int, vector: Vector) -> None:
        column = self[k]
        column.local = column.matching(vector)

    def __repr__(self) -> str:
        return f"<psbd.MultiVector: {len(self)} of {self.desc.size} {self.dtype} entries on {self.desc.ctx.device}>"


Vectors: TypeAlias = Vector | MultiVector


def one_or_several(x: object, desc: Descriptor, what: str, reference: str, may_copy: bool = True) -> Vectors:
    """Return a vector or a multivector that is divided as `desc` says. With `may_copy`, a list becomes one."""
    if may_copy and isinstance(x, list | tuple) and x and isinstance(x[0], Vector):
        x = MultiVector.from_vectors(x)
    if not isinstance(x, Vector | MultiVector):
        raise InputError(f"{what} must be a psbd.Vector or MultiVector, not {type(x).__name__}")
    desc.require_equal(x.desc, what, reference)
    return x


def wrapped(local: Array, desc: Descriptor) -> Vectors:
    """Return a local array of one or two dimensions as distributed vectors."""
    return Vector(local, desc) if local.ndim == 1 else MultiVector(desc.ctx.backend.xp.asfortranarray(local), desc)


def _two_dimensional(data: Any) -> Array:
    array = checks.numeric_array(data, "the entries")
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"the array must have a column for each vector, but has shape {array.shape}")
    return array

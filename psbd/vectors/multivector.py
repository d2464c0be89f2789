"""Several distributed vectors in one array."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from psbd.backend import Array, Backend
from psbd.formats import checked
from psbd.utils import checks
from psbd.utils.arrays import Shareable
from psbd.utils.copying import Data
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


class MultiVector(Shareable, Data):
    """Several vectors that are divided alike, as the columns of one array.

    Make one with `zeros`, `from_vectors`, `from_local` or `from_global`. Each method says whether it is collective.
    A product reads the matrix once for eight of the vectors, and a halo exchange sends one message for all.

    `X[k]` is vector k, not a copy, and `X[k] = x` copies x into it. `len` and iteration go over the vectors.

    Attributes
    ----------
    desc : Descriptor
        Which rank owns which row.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(3, psbd.Context())
    >>> X = psbd.MultiVector.zeros(desc, 2)
    >>> X[1] = psbd.Vector.from_global([1, 2, 3], desc)
    >>> X.gather(root=None)
    array([[0., 1.],
           [0., 2.],
           [0., 3.]])
    """

    __array_ufunc__ = None

    def __init__(self, local: Array, desc: Descriptor) -> None:
        self._local = local
        self.desc = desc

    @classmethod
    def zeros(cls, desc: Descriptor, count: int, dtype: DTypeLike = "float64") -> "MultiVector":
        """Return vectors of zeros. Not collective.

        Parameters
        ----------
        desc : Descriptor
            Divides the rows.
        count : int
            The number of vectors, at least 1.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128.
        """
        xp = checks.instance(desc, Descriptor, "desc").ctx.backend.xp
        shape = desc.local_size, checks.whole_number(count, "the number of vectors", least=1)
        return cls(xp.zeros(shape, checks.scalar_type(dtype), order="F"), desc)

    @classmethod
    def from_vectors(cls, vectors: Sequence[Vector]) -> "MultiVector":
        """Copy vectors, into the type that holds them all. Not collective.

        Parameters
        ----------
        vectors : sequence of Vector
            One or more, with equal descriptors.
        """
        if not isinstance(vectors, Sequence) or not vectors:
            raise InputError("from_vectors needs a list of one or more vectors")
        first = checks.instance(vectors[0], Vector, "each item of a list")
        dtype = np.result_type(*{first.matching(vector).dtype for vector in vectors})
        result = cls.zeros(first.desc, len(vectors), dtype)
        for k, vector in enumerate(vectors):
            result[k] = vector
        return result

    @classmethod
    def from_local(cls, array: Any, desc: Descriptor, dtype: DTypeLike | None = None) -> "MultiVector":
        """Copy each rank's own rows. Collective.

        Parameters
        ----------
        array : array_like
            A row for each index in `desc.owned`, and a column for each vector.
        desc : Descriptor
            Divides the rows.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128. The default holds every rank's data, and is float64 for integers.

        Raises
        ------
        InputError
            If a rank's array has the wrong shape, or the ranks' numbers of columns differ.
        """
        comm = checks.instance(desc, Descriptor, "desc").ctx.comm
        with comm.collective_errors():
            array = _two_dimensional(array)
        comm.same(array.shape[1], "the number of vectors")
        with comm.collective_errors():
            if array.shape[0] != desc.local_size:
                raise InputError(
                    f"the array has shape {array.shape}, but rank {comm.rank} owns {desc.local_size} entries"
                )
            own_type = checks.scalar_type_for(array.dtype, dtype)
        dtype = comm.common_type(own_type, array.size)
        with comm.collective_errors():
            return cls(_by_columns(desc.ctx.backend, array, dtype), desc)

    @classmethod
    def from_global(cls, array: Any, desc: Descriptor, dtype: DTypeLike | None = None, root: int = 0) -> "MultiVector":
        """Spread one rank's array over all ranks. Collective.

        Parameters
        ----------
        array : array_like
            On the root, `desc.size` rows and a column for each vector. The other ranks' is ignored, and may be None.
        desc : Descriptor
            Divides the rows.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128. The default is the array's, and float64 for integers.
        root : int, optional
            The rank that has the array.
        """
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        root = ctx.comm.agreed_root(root)
        if ctx.size == 1 and desc.map.is_consecutive:
            return cls.from_local(array, desc, dtype)
        with ctx.comm.collective_errors():
            columns = list(_two_dimensional(array).T) if ctx.rank == root else []
        count = ctx.comm.broadcast(len(columns), root)
        return cls.from_vectors([Vector.from_global(column, desc, dtype, root) for column in columns or [None] * count])

    @property
    def local(self) -> Array:
        """This rank's rows, with contiguous columns: a NumPy or CuPy array, not a copy.

        Assigning an array to it copies the values into the vectors' own memory.
        """
        return self._local

    @local.setter
    def local(self, array: Any) -> None:
        if array is not self._local:
            entries = checks.numeric_array(array, "the values")
            if entries.shape != self._local.shape:
                raise InputError(f"the array has shape {entries.shape}, but this rank holds {self._local.shape}")
            self._local[:] = _by_columns(self.desc.ctx.backend, entries, self.dtype)

    @property
    def dtype(self) -> DType:
        """The scalar type, which all the vectors share."""
        return self._local.dtype

    def copy(self) -> "MultiVector":
        """Return the same vectors in memory of their own. Not collective."""
        return MultiVector(self._local.copy(order="F"), self.desc)

    def gather(self, root: int | None = 0) -> NDArray[Any] | None:
        """Collect all the vectors on the host. Collective.

        Parameters
        ----------
        root : int or None, optional
            The rank that gets them, or None for all ranks.

        Returns
        -------
        numpy.ndarray or None
            `desc.size` rows, and a column for each vector. None on a rank that does not get them.
        """
        if self.desc.ctx.size == 1 and self.desc.map.is_consecutive:
            self.desc.ctx.comm.agreed_root(root, may_be_all=True)
            whole = self.desc.ctx.backend.to_host(self._local)
            return whole.copy(order="C") if whole is self._local else whole
        columns: list[Any] = [vector.gather(root) for vector in self]
        return None if columns[0] is None else np.stack(columns, axis=1)

    def __len__(self) -> int:
        return self._local.shape[1]

    def __iter__(self) -> Iterator[Vector]:
        return (Vector(column, self.desc) for column in self._local.T)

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


def _by_columns(backend: Backend, array: Array, dtype: DType) -> Array:
    """Return a copy on a device, with contiguous columns. An array from the host travels as it lies."""
    if not isinstance(array, backend.xp.ndarray) and array.flags.c_contiguous:
        array = checked.value_array(backend, array, dtype, "the entries")
        return backend.xp.asfortranarray(array)
    return checked.value_array(backend, array.T, dtype, "the entries").T


def _two_dimensional(data: Any) -> Array:
    array = checks.numeric_array(data, "the entries")
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"the array must have a column for each vector, but has shape {array.shape}")
    return array

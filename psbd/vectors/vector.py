"""The distributed vector."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from psbd.backend import Array
from psbd.formats import checked
from psbd.formats.elementwise import backend_of, cast, concatenated, copied, put, take
from psbd.formats.runs import positions_by_sign
from psbd.fusion import Buffer, Value
from psbd.utils import checks
from psbd.utils.arrays import Shareable
from psbd.utils.copying import Data
from psbd.utils.dtypes import DType, widened
from psbd.utils.errors import InputError
from psbd.vectors import reductions
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.subsets import Subset, stacked


class Vector(Shareable, Data):
    """A vector of which each rank holds the entries that it owns, on its device.

    Make one with `zeros`, `from_local`, `from_global`, `from_dlpack` or a `VectorBuilder`. Each method says whether it
    is collective.

    `+`, `-`, `*`, `/` and `abs` work entry by entry and are not collective. The other operand is a number, or a vector
    with an equal descriptor. As in NumPy, `+=` and its kin keep the vector's memory and its type. Any library's
    `from_dlpack(x)` shares this rank's entries.

    Attributes
    ----------
    desc : Descriptor
        Which rank owns which entry.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(4, psbd.Context())
    >>> x = psbd.Vector.from_local(desc.owned, desc)
    >>> (2 * x + 1).gather(root=None)
    array([1., 3., 5., 7.])
    >>> x.dot(x)
    14.0
    """

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operation to us

    def __init__(self, local: Array, desc: Descriptor) -> None:
        self._local = local
        self.desc = desc

    @classmethod
    def zeros(cls, desc: Descriptor, dtype: DTypeLike = "float64") -> "Vector":
        """Return a vector of zeros. Not collective.

        Parameters
        ----------
        desc : Descriptor
            Divides the entries.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128.
        """
        xp = checks.instance(desc, Descriptor, "desc").ctx.backend.xp
        return cls(xp.zeros(desc.local_size, checks.scalar_type(dtype)), desc)

    @classmethod
    def from_local(cls, array: Any, desc: Descriptor, dtype: DTypeLike | None = None) -> "Vector":
        """Copy each rank's own entries into a new vector. Collective.

        Parameters
        ----------
        array : array_like
            This rank's entries in the order of `desc.owned`, from NumPy, CuPy, PyTorch or JAX.
        desc : Descriptor
            Divides the entries.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128. The default holds every rank's data, and is float64 for integers.

        Raises
        ------
        InputError
            If a rank's array has the wrong length, or is complex while `dtype` is real.
        """
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        with ctx.comm.collective_errors():
            array = _entries(array, desc.local_size, f"rank {ctx.rank} owns")
            own_type = checks.scalar_type_for(array.dtype, dtype)
        dtype = ctx.comm.common_type(own_type, array.size)
        with ctx.comm.collective_errors():
            return cls(checked.value_array(ctx.backend, array, dtype, "the entries"), desc)

    @classmethod
    def from_dlpack(cls, array: Any, desc: Descriptor) -> "Vector":
        """Use each rank's array as its entries, without a copy. Collective.

        Parameters
        ----------
        array : array_like
            This rank's entries in the order of `desc.owned`, from NumPy, CuPy, PyTorch or JAX. A change to the vector
            changes the array, and the other way round.
        desc : Descriptor
            Divides the entries.

        Raises
        ------
        InputError
            If an array has the wrong length, the ranks' types differ, or an array cannot be shared, such as one on
            another device. `from_local` would copy that.
        """
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        with ctx.comm.collective_errors():
            local = _entries(array, desc.local_size, f"rank {ctx.rank} owns")
            if obstacle := checks.obstacle_to_sharing(local, ctx.device):
                raise InputError(f"the array cannot be shared, since {obstacle}: Vector.from_local would copy it")
        ctx.comm.same(local.dtype.name, "the array's dtype")
        return cls(local, desc)

    @classmethod
    def from_global(cls, array: Any, desc: Descriptor, dtype: DTypeLike | None = None, root: int = 0) -> "Vector":
        """Spread one rank's array over all ranks. Collective.

        Parameters
        ----------
        array : array_like
            On the root, all `desc.size` entries. The other ranks' is ignored, and may be None.
        desc : Descriptor
            Divides the entries.
        dtype : dtype_like, optional
            float32, float64, complex64 or complex128. The default is the array's, and float64 for integers.
        root : int, optional
            The rank that has the array.

        Raises
        ------
        InputError
            If the array has the wrong length, or is complex while `dtype` is real.
        """
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        root = ctx.comm.agreed_root(root)
        root_type: Any = None
        with ctx.comm.collective_errors():
            if ctx.rank == root:
                array = _entries(array, desc.size, "the descriptor has")
                root_type = checks.scalar_type_for(array.dtype, dtype)
                stays = ctx.size == 1 and desc.map.is_consecutive  # or else it is copied on its way
                backend = ctx.backend if stays else backend_of(array)
                array = checked.value_array(backend, array, root_type, "the entries", may_share=not stays)
        return cls(desc.scatter(array, ctx.comm.broadcast(root_type, root), root), desc)

    @classmethod
    def from_blocks(cls, blocks: Sequence["Vector"]) -> "Vector":
        """Join vectors, numbered as in `Matrix.from_blocks`. Each entry stays on its rank. Collective.

        Examples
        --------
        >>> import psbd
        >>> desc = psbd.Descriptor.block(2, psbd.Context())
        >>> x = psbd.Vector.from_local(desc.owned + 1, desc)
        >>> psbd.Vector.from_blocks([x, -x]).gather(root=None)
        array([ 1.,  2., -1., -2.])
        """
        if not (isinstance(blocks, list | tuple) and blocks):
            raise InputError("blocks must be a list of psbd.Vector, with at least one")
        first = checks.instance(blocks[0], Vector, "each block").desc
        with first.ctx.comm.collective_errors():
            for block in blocks:
                first.require_same_ranks(checks.instance(block, Vector, "each block").desc, "a block")
            dtype = np.result_type(*(block.dtype for block in blocks))
            local = concatenated([cast(block.local, dtype) for block in blocks])
        first.ctx.comm.same([block.size for block in blocks], "the blocks' sizes")
        return cls(local, stacked([block.desc for block in blocks]))

    @property
    def local(self) -> Array:
        """This rank's entries, in the order of `desc.owned`: a NumPy or CuPy array, not a copy.

        Assigning an array to it copies the values into the vector's own memory.
        """
        return self._local

    @local.setter
    def local(self, array: Any) -> None:
        if array is not self._local:
            entries = _entries(array, self.desc.local_size, f"rank {self.desc.ctx.rank} owns")
            checks.writable(self._local, "the vector")
            self._local[:] = checked.value_array(self.desc.ctx.backend, entries, self.dtype, "the entries")

    @property
    def dtype(self) -> DType:
        """The scalar type: float32, float64, complex64 or complex128."""
        return self._local.dtype

    @property
    def size(self) -> int:
        """The global number of entries."""
        return self.desc.size

    def copy(self) -> "Vector":
        """Return a vector with the same entries in memory of its own. Not collective."""
        return Vector(copied(self._local), self.desc)

    def gather(self, root: int | None = 0) -> NDArray[Any] | None:
        """Collect the whole vector on the host. Collective.

        Parameters
        ----------
        root : int or None, optional
            The rank that gets it, or None for all ranks.

        Returns
        -------
        numpy.ndarray or None
            The entries in the order of their global indices. None on a rank that does not get them.
        """
        ctx = self.desc.ctx
        if ctx.comm.agreed_root(root, may_be_all=True) is None:
            return ctx.comm.broadcast(self.desc.gather(self._local))
        whole = self.desc.gather(self._local, root or 0)
        return whole if ctx.rank == root else None

    def redistribute(self, desc: Descriptor) -> "Vector":
        """Return a new vector with the same entries, divided as `desc` says. Collective.

        Raises
        ------
        InputError
            If `desc` has another size, communicator or device.
        """
        ctx = self.desc.ctx
        with ctx.comm.collective_errors():
            self.desc.require_comparable(checks.instance(desc, Descriptor, "desc"), "desc", "the vector's entries")
        if desc == self.desc:
            return Vector(copied(self._local), desc)
        backend = ctx.backend
        with ctx.comm.guard():
            local, indices = backend.xp.empty(desc.local_size, self.dtype), self.desc.map.owned_on_device()
            positions = desc.map.to_local(indices)
            staying, leaving = positions_by_sign(backend, positions)
            put(local, *(array if staying is None else take(array, staying) for array in (positions, self._local)))
            if ctx.size > 1:
                indices, values = (backend.to_host(take(array, leaving)) for array in (indices, self._local))
                owners, positions = desc.map.locate(indices)
                arrived = ctx.comm.route(owners, [positions, values])
                put(local, *map(backend.asarray, arrived))
        return Vector(local, desc)

    def subvector(self, indices: Any) -> "Vector":
        """Return a copy of some entries, numbered anew as in `Matrix.submatrix`. Collective.

        Parameters
        ----------
        indices : array_like of int
            Global indices that this rank owns, each at most once.

        Examples
        --------
        >>> import psbd
        >>> desc = psbd.Descriptor.block(5, psbd.Context())
        >>> x, odd = psbd.Vector.from_local(desc.owned, desc), desc.owned[desc.owned % 2 == 1]
        >>> x.set_subvector(odd, 10 * x.subvector(odd))
        >>> x.gather(root=None)
        array([ 0., 10.,  2., 30.,  4.])
        """
        subset = Subset.listed(indices, self.desc, "index")
        return Vector(take(self._local, subset.positions), subset.desc)

    def set_subvector(self, indices: Any, values: "Vector") -> None:
        """Write the entries that `subvector(indices)` reads. `values` has as many on each rank. Collective."""
        subset, ctx = Subset.listed(indices, self.desc, "index"), self.desc.ctx
        with ctx.comm.collective_errors():
            self.desc.require_same_ranks(checks.instance(values, Vector, "values").desc, "values")
            entries = _entries(values.local, subset.positions.size, f"rank {ctx.rank} lists")
            entries = checks.converted(entries, self.dtype, "the values")
            checks.writable(self._local, "the vector")
        put(self._local, subset.positions, entries)

    def dot(self, other: "Vector") -> complex:
        """Return the sum of conj(self) * other, taken in double precision. Collective.

        Parameters
        ----------
        other : Vector
            With an equal descriptor.

        Returns
        -------
        float or complex
            A float if both vectors are real. `dots` takes several such products in one reduction.
        """
        return reductions.dot(self.desc.ctx, self._local, self.matching(other))

    def norm(self, order: float = 2) -> float:
        """Return the vector's norm, safe from overflow and underflow. Collective.

        Parameters
        ----------
        order : float, optional
            1, 2, or `math.inf` for the largest magnitude.
        """
        return reductions.norm(self.desc.ctx, self._local, order)

    def sum(self) -> complex:
        """Return the sum of all entries, taken in double precision. Collective."""
        return reductions.total(self.desc.ctx, self._local)

    def max(self) -> float:
        """Return the largest entry. Collective.

        Raises
        ------
        InputError
            If the vector is complex or has no entries.
        """
        if self.dtype.kind == "c" or not self.size:
            raise InputError("only a real vector that has entries has a largest and a smallest one")
        return reductions.maximum(self.desc.ctx, self._local)

    def min(self) -> float:
        """Return the smallest entry. Collective.

        Raises
        ------
        InputError
            If the vector is complex or has no entries.
        """
        return -(-self).max()

    def axpby(self, alpha: complex, x: "Vector", beta: complex = 1) -> "Vector":
        """Replace this vector by `alpha x + beta self`, in one pass. Not collective.

        Parameters
        ----------
        alpha : float or complex
            The factor of `x`.
        x : Vector
            With an equal descriptor. It may be this vector.
        beta : float or complex, optional
            The factor of this vector. With 0 its entries are not read, so a NaN among them does no harm.

        Returns
        -------
        Vector
            This vector.

        Raises
        ------
        InputError
            If the result is complex but this vector is real.
        """
        other, factors = self.matching(x), (checks.number(alpha, "alpha"), checks.number(beta, "beta"))
        self._require_holding(other.dtype.kind == "c" or any(factor.imag for factor in factors))
        ctx, wide = self.desc.ctx, widened(self.dtype)
        alpha, beta = (wide.type(factor if wide.kind == "c" else factor.real) for factor in factors)
        other = other.copy() if ctx.backend.xp.may_share_memory(other, self._local) else other
        ctx.local_routines.run(
            _record_axpby, checks.writable(self._local, "the vector"), alpha, other, beta if beta != 0 else None
        )
        return self

    def conj(self) -> "Vector":
        """Return the complex conjugate as a new vector. Not collective."""
        return Vector(self.desc.ctx.backend.xp.conjugate(self._local), self.desc)

    def __abs__(self) -> "Vector":
        return Vector(abs(self._local), self.desc)

    def __neg__(self) -> "Vector":
        return Vector(-self._local, self.desc)

    def __add__(self, other: "Vector | complex") -> "Vector":
        return self._elementwise(operator.add, other)

    def __sub__(self, other: "Vector | complex") -> "Vector":
        return self._elementwise(operator.sub, other)

    def __mul__(self, other: "Vector | complex") -> "Vector":
        return self._elementwise(operator.mul, other)

    def __truediv__(self, other: "Vector | complex") -> "Vector":
        return self._elementwise(operator.truediv, other)

    __radd__, __rmul__ = __add__, __mul__

    def __iadd__(self, other: "Vector | complex") -> "Vector":
        return self._in_place(operator.iadd, other)

    def __isub__(self, other: "Vector | complex") -> "Vector":
        return self._in_place(operator.isub, other)

    def __imul__(self, other: "Vector | complex") -> "Vector":
        return self._in_place(operator.imul, other)

    def __itruediv__(self, other: "Vector | complex") -> "Vector":
        return self._in_place(operator.itruediv, other)

    def __rsub__(self, other: complex) -> "Vector":
        return self._elementwise(lambda own, number: number - own, other)

    def __rtruediv__(self, other: complex) -> "Vector":
        return self._elementwise(lambda own, number: number / own, other)

    def __repr__(self) -> str:
        return f"<psbd.Vector: {self.size} {self.dtype} entries on {self.desc.ctx.device}>"

    def matching(self, other: "Vector") -> Array:
        """Return the local entries of another vector, and refuse one that is divided otherwise. Not collective."""
        checks.instance(other, Vector, "the second operand")
        self.desc.require_equal(other.desc, "the second vector", "the first one's entries")
        return other._local

    def _elementwise(self, operation: Callable[[Array, Any], Array], other: "Vector | complex") -> "Vector":
        with np.errstate(all="ignore"):  # as on a GPU, and so that no rank warns or raises alone
            return Vector(operation(self._local, self._operand(other)), self.desc)

    def _in_place(self, operation: Callable[[Array, Any], Array], other: "Vector | complex") -> "Vector":
        """As in NumPy, the vector keeps its memory and its type."""
        self._require_holding(np.iscomplexobj(self._operand(other)))
        checks.writable(self._local, "the vector")
        self._elementwise(operation, other)
        return self

    def _operand(self, other: "Vector | complex") -> Any:
        if isinstance(other, Vector):
            return self.matching(other)
        return checks.number(other, "an operand that is not a psbd.Vector")

    def _require_holding(self, is_result_complex: bool) -> None:
        if is_result_complex and self.dtype.kind != "c":
            raise InputError(f"the result is complex, but the vector is {self.dtype}")


def dots(*pairs: tuple[Vector, Vector]) -> NDArray[Any]:
    """Return several inner products from one reduction. Collective.

    Parameters
    ----------
    *pairs : tuple of Vector
        Pairs `(x, y)` with equal descriptors. Different pairs need only share a communicator and a device.

    Returns
    -------
    numpy.ndarray
        `x.dot(y)` for each pair.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(3, psbd.Context())
    >>> x = psbd.Vector.from_global([1, 2, 3], desc)
    >>> y = psbd.Vector.from_global([1, 0, -1], desc)
    >>> psbd.dots((x, x), (x, y)).tolist()
    [14.0, -2.0]
    """
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError("dots takes one or more pairs of vectors, as in dots((x, y), (r, r))")
    first = checks.instance(pairs[0][0], Vector, "the first operand").desc
    for x, _ in pairs:
        first.require_same_ranks(checks.instance(x, Vector, "the first operand").desc, "a pair", "the first")
    return reductions.dots(first.ctx, [(x.local, x.matching(y)) for x, y in pairs])


def _entries(data: Any, size: int, whose: str) -> Array:
    array = checks.numeric_array(data, "a vector's entries")
    if array.shape not in ((size,), (size, 1)):
        raise InputError(f"the array has shape {array.shape}, but {whose} {size} entries")
    return array.reshape(size)


def _record_axpby(y: Buffer, alpha: Value, x: Buffer, beta: Value | None) -> None:
    scaled = alpha * x.astype(np.promote_types(x.dtype, y.dtype))
    y[:] = scaled if beta is None else scaled + beta * y

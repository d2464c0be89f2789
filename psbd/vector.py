"""The distributed vector."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd import checks
from psbd.backend import Array, DType
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.fusion import Buffer, SafeNorm, Variable, dot


class Vector:
    """A vector of which each rank holds the entries that it owns, on its device. Make one with a class method."""

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operation to us

    def __init__(self, local: Array, desc: Descriptor) -> None:
        self._local = local
        self.desc = desc

    @classmethod
    def zeros(cls, desc: Descriptor, dtype: Any = "float64") -> "Vector":
        """Return a vector of zeros. Not collective."""
        xp = checks.instance(desc, Descriptor, "desc").ctx.backend.xp
        return cls(xp.zeros(desc.local_size, checks.scalar_type(dtype)), desc)

    @classmethod
    def from_local(cls, array: Any, desc: Descriptor, dtype: Any = None) -> "Vector":
        """Copy each rank's own entries, from NumPy or CuPy. The default type holds every rank's data. Collective."""
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        with ctx.comm.agreement():
            array = _entries(array, desc.local_size, f"rank {ctx.rank} owns")
            own_type = checks.scalar_type_for(array.dtype) if dtype is None else checks.scalar_type(dtype)
        dtype = common_type(ctx.comm.allgather((own_type, array.size)))
        with ctx.comm.agreement():
            return cls(ctx.backend.asarray(checks.converted(array, dtype, "the entries")), desc)

    @classmethod
    def from_global(cls, array: Any, desc: Descriptor, dtype: Any = None) -> "Vector":
        """Spread rank 0's NumPy or CuPy array over the ranks; the others' `array` is ignored. Collective."""
        ctx = checks.instance(desc, Descriptor, "desc").ctx
        with ctx.comm.agreement():
            if ctx.rank == 0:
                array = _entries(array, desc.size, "the descriptor has")
                dtype = checks.scalar_type_for(array.dtype) if dtype is None else checks.scalar_type(dtype)
                array = checks.converted(array, dtype, "the entries")
        local = desc.scatter(array, ctx.comm.broadcast(dtype))
        return cls(local.copy(), desc)  # a view would keep the global array alive

    @property
    def local(self) -> Array:
        """This rank's entries, in the order of `desc.owned`: a NumPy or CuPy array, not a copy."""
        return self._local

    @local.setter
    def local(self, array: Any) -> None:
        if array is not self._local:
            entries = _entries(array, self.desc.local_size, f"rank {self.desc.ctx.rank} owns")
            self._local[:] = self.desc.ctx.backend.asarray(checks.converted(entries, self.dtype, "the entries"))

    @property
    def dtype(self) -> DType:
        return self._local.dtype

    @property
    def size(self) -> int:
        """The global number of entries."""
        return self.desc.size

    def copy(self) -> "Vector":
        return Vector(self._local.copy(), self.desc)

    def gather(self) -> NDArray[Any] | None:
        """Return the whole vector as a NumPy array on rank 0, and None elsewhere. Collective."""
        whole = self.desc.gather(self._local)
        return whole if self.desc.ctx.rank == 0 else None

    def dot(self, other: "Vector") -> complex:
        """Return the sum of conj(self) * other, taken in double precision: a float if both are real. Collective."""
        return self.desc.ctx.routines.run(_record_dot, self._local, self._matching(other))[0]

    def norm(self) -> float:
        """Return the 2-norm, safe from overflow and underflow. Collective."""
        return SafeNorm.of(*self.desc.ctx.routines.run(_record_norm, self._local))

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(self._local + self._matching(other), self.desc)

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(self._local - self._matching(other), self.desc)

    def __neg__(self) -> "Vector":
        return Vector(-self._local, self.desc)

    def __mul__(self, factor: complex) -> "Vector":
        return Vector(self._local * _plain_number(factor), self.desc)

    __rmul__ = __mul__

    def __truediv__(self, divisor: complex) -> "Vector":
        return Vector(self._local / _plain_number(divisor), self.desc)

    def __repr__(self) -> str:
        return f"<psbd.Vector: {self.size} {self.dtype} entries on {self.desc.ctx.device}>"

    def _matching(self, other: "Vector") -> Array:
        checks.instance(other, Vector, "the second operand")
        self.desc.require_equal(other.desc, "the second vector", "the first one's entries")
        return other._local


def common_type(parts: list[tuple[DType, int]]) -> DType:
    """Return the type that holds every rank's part, given as (type, size). An empty part, such as `[]`, has no say."""
    return np.result_type(*({dtype for dtype, size in parts if size} or {dtype for dtype, _ in parts}))


def _entries(data: Any, size: int, whose: str) -> Array:
    array = checks.numeric_array(data, "a vector's entries")
    if array.shape not in ((size,), (size, 1)):
        raise InputError(f"the array has shape {array.shape}, but {whose} {size} entries")
    return array.reshape(size)


def _plain_number(number: complex) -> complex:
    """Return a Python number, which leaves an array's precision as it is."""
    if not isinstance(number, numbers.Complex):
        raise InputError(f"a vector can be scaled only by a number, not by {type(number).__name__}")
    return float(number) if isinstance(number, numbers.Real) else complex(number)


def _record_dot(x: Buffer, y: Buffer) -> list[Variable]:
    return [dot(x, y)]


def _record_norm(x: Buffer) -> list[Variable]:
    return SafeNorm(x).sums

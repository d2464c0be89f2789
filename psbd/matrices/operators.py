"""Linear maps that users give as functions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from psbd.backend import Array, Phase
from psbd.fusion import Buffer, Value
from psbd.matrices.matrix import Matrix
from psbd.matrices.matvec import ArrayProducts
from psbd.utils import checks
from psbd.utils.copying import Handle
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector

Function: TypeAlias = Callable[[Vector], Any]


class LinearOperator(ArrayProducts, Handle):
    """A square linear map on the vectors of a descriptor, to solve with or to precondition with. Collective.

    `function(x)` is called on all ranks with a `Vector`, which it may keep or change. It returns a `Vector`, or this
    rank's entries as an array. `adjoint` applies the conjugate transpose, which only BiCG needs. An exception that
    either raises on one rank is raised on all.
    """

    __array_ufunc__ = None
    version = 0

    def __init__(
        self, desc: Descriptor, function: Function, dtype: Any = "float64", adjoint: Function | None = None
    ) -> None:
        self.ctx = checks.instance(desc, Descriptor, "desc").ctx
        with self.ctx.comm.collective_errors():
            self.dtype = checks.scalar_type(dtype)
            if not callable(function) or not (adjoint is None or callable(adjoint)):
                raise InputError("an operator and its adjoint must be functions that take a psbd.Vector")
        self.ctx.comm.same((self.dtype, adjoint is None), "an operator's dtype, and whether it has an adjoint,")
        self.row_desc = self.col_desc = desc
        self.shape = desc.size, desc.size
        self.routines = self.ctx.new_routines()
        self._function, self._adjoint = function, adjoint

    @property
    def H(self) -> "LinearOperator":
        """The conjugate transpose."""
        if self._adjoint is None:
            raise InputError("BiCG needs the adjoint of a function: give LinearOperator one, or take another method")
        return LinearOperator(self.row_desc, self._adjoint, self.dtype, self._function)

    def __matmul__(self, x: Vector) -> Vector:
        self.col_desc.require_equal(checks.instance(x, Vector, "x").desc, "x", "the operator's vectors")
        return Vector(_applied(self._function, x.copy()).copy(), self.row_desc)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        """Record `out = alpha A x + plus`, where `plus` does not read `out`."""
        function, desc, source, target = self._function, self.row_desc, x.cell, out.cell

        def run() -> None:
            target.data[:] = _applied(function, Vector(source.data.copy(), desc), must_be_real=target.dtype.kind != "c")

        x.program.add_function(run, Phase.PRODUCT)
        out.version += 1
        if alpha is not None:
            out[:] = alpha * out
        if plus is not None:
            out += plus

    def __repr__(self) -> str:
        return f"<psbd.LinearOperator: {self.shape[0]} x {self.shape[1]}, {self.dtype} on {self.ctx.device}>"


Linear: TypeAlias = Matrix | LinearOperator


def _applied(function: Function, x: Vector, must_be_real: bool = False) -> Array:
    """Return this rank's entries of the function's result. What it raises on any rank is raised on all."""
    what, desc = "the result of an operator's function", x.desc
    with desc.ctx.comm.users_code():
        returned = function(x)
        if isinstance(returned, Vector):
            desc.require_equal(returned.desc, what, "its vectors")
            returned = returned.local
        array = checks.numeric_array(returned, what)
        if array.shape != (desc.local_size,):
            raise InputError(f"{what} has shape {array.shape}, but rank {desc.ctx.rank} owns {desc.local_size} entries")
        if must_be_real and array.dtype.kind == "c":
            raise InputError(f"{what} is complex, but the system is real: give the operator or b a complex dtype")
        return desc.ctx.backend.asarray(array.astype(checks.scalar_type_for(array.dtype), copy=False))

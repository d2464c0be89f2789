"""A user's function as an operator."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

from psbd.backend import Array
from psbd.formats.elementwise import cast
from psbd.fusion import Buffer, Value, axpy
from psbd.matrices.operators import ProductOperator
from psbd.utils import checks
from psbd.utils.copying import Handle
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector

Function: TypeAlias = Callable[[Vector], Any]


class LinearOperator(ProductOperator, Handle):
    """A square operator that is given as a function, to solve with or to precondition with. Collective.

    On a GPU the function runs in stream order, outside any graph. An exception that it raises on one rank is raised on
    all.

    Parameters
    ----------
    desc : Descriptor
        How its vectors are divided among the ranks.
    function : callable
        Is called on all ranks with a `Vector`, which it may keep or change. It returns a `Vector`, or this rank's
        entries as an array.
    dtype : dtype, default float64
        A complex one makes the system complex.
    adjoint : callable, optional
        Applies the conjugate transpose, which only BiCG and transposed solves need.
    definite : bool, default False
        Promises that it is Hermitian and definite, so that as a preconditioner it can serve CG.
    variable : bool, default True
        False promises that it is linear and the same at every call, so that it needs no flexible method.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> shifted = psbd.LinearOperator(A.row_desc, lambda x: A @ x + 0.1 * x)
    >>> psbd.solve(shifted, b).method
    'cg'
    """

    name = "function"

    def __init__(
        self,
        desc: Descriptor,
        function: Function,
        dtype: Any = "float64",
        adjoint: Function | None = None,
        *,
        definite: bool = False,
        variable: bool = True,
    ) -> None:
        comm = checks.instance(desc, Descriptor, "desc").ctx.comm
        with comm.collective_errors():
            super().__init__(desc, desc, checks.scalar_type(dtype))
            if not callable(function) or not (adjoint is None or callable(adjoint)):
                raise InputError("an operator and its adjoint must be functions that take a psbd.Vector")
        self._function, self._adjoint = function, adjoint
        self._definite, self._variable = bool(definite), bool(variable)
        settings = self.dtype, adjoint is None, self._definite, self._variable
        comm.same(settings, "an operator's dtype and properties, and whether it has an adjoint,")

    @property
    def is_definite(self) -> bool:
        return self._definite

    @property
    def is_variable(self) -> bool:
        return self._variable

    def adjoint(self) -> "LinearOperator":
        if self._adjoint is None:
            raise InputError("BiCG and transposed solves need the adjoint of a function: give LinearOperator one")
        properties = {"definite": self._definite, "variable": self._variable}
        return LinearOperator(self.row_desc, self._adjoint, self.dtype, self._function, **properties)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        out[:] = axpy(alpha, self.call(x, out.dtype), plus)

    def call(self, x: Buffer, dtype: DType) -> Buffer:
        """Record the call, and return the function's own result. See `Program.call_on_host` for its limits."""
        function, desc = self._function, self.row_desc

        def on_array(array: Array) -> Array:
            return _applied(function, Vector(array, desc), dtype)

        return x.program.call_on_host(on_array, x, desc.local_size, dtype)

    def _multiply(self, x: Vector) -> Vector:
        return Vector(_applied(self._function, x.copy()).copy(), self.row_desc)


def _applied(function: Function, x: Vector, dtype: DType | None = None) -> Array:
    """Return this rank's entries of the function's result, in an array that kernels can read.

    What it raises on any rank is raised on all.
    """
    what, desc, ctx = "the result of an operator's function", x.desc, x.desc.ctx
    with ctx.comm.users_code() if ctx.size > 1 else nullcontext():
        returned = function(x)
        if isinstance(returned, Vector):
            desc.require_equal(returned.desc, what, "its vectors")
            array = returned.local
        else:
            array = checks.numeric_array(returned, what)
        if array.shape != (desc.local_size,):
            raise InputError(f"{what} has shape {array.shape}, but rank {ctx.rank} owns {desc.local_size} entries")
        if dtype is None:
            dtype = checks.scalar_type_for(array.dtype)
        elif array.dtype.kind == "c" and dtype.kind != "c":
            raise InputError(f"{what} is complex, but the system is real: give the operator or b a complex dtype")
        array = ctx.backend.asarray(array)
        return cast(array, dtype, copy=ctx.device == "cpu" and not array.flags.behaved)

"""The one protocol of matrices, preconditioners, users' functions and solvers, and their sums and products."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.fusion import Buffer, Input, LinearMap, ProductMap, Routines, Temporary, Value
from psbd.matrices.blocks import require_square
from psbd.matrices.traits import Traits, is_hermitian
from psbd.matrices.versioned import Versioned
from psbd.utils import arrays, checks
from psbd.utils.copying import Distributed
from psbd.utils.dtypes import COMPLEX128, FLOAT64, DType, is_single
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector
from psbd.vectors.whole_arrays import as_array, as_vectors, require_one_rank, whole_array


class Operator(LinearMap, Distributed):
    """A map between distributed vectors: a matrix, a function, a preconditioner that is set up, or a solver.

    Any operator can be the A of a solve or its preconditioner. `A @ x` applies one. `A + B`, `A - B`, `a * A` and
    `A @ B` give another, which applies its parts in turn; only for two matrices do they compute entries. All of that is
    collective. To write your own, implement `applied_to`; see also `LinearOperator`, which needs only a function.

    Parameters
    ----------
    row_desc, col_desc : Descriptor
        How the results are divided among the ranks, and how the operands are.
    dtype : dtype
        One of the four scalar types.

    Attributes
    ----------
    name : str
        What a result calls it as a preconditioner.
    shape : tuple of int
        The global sizes.
    version : int
        Grows whenever its values change.
    is_hermitian, is_definite : bool
        What it looks like. Reading them is collective. `auto` takes CG only with a definite preconditioner.
    is_variable : bool
        Whether it may give different results for one vector, as an inner solve does. `auto` then takes a flexible
        method.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> M = psbd.Jacobi().set_up(A)
    >>> two_steps = 2 * M - M @ A @ M
    >>> psbd.solve(A, b, "cg", two_steps).converged
    True
    """

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operation to us
    name = "operator"

    def __init__(self, row_desc: Descriptor, col_desc: Descriptor, dtype: Any) -> None:
        self.row_desc, self.col_desc, self.ctx = row_desc, col_desc, row_desc.ctx
        self.shape = row_desc.size, col_desc.size
        self.dtype: DType = np.dtype(dtype)
        self._routines: Versioned[Routines] = Versioned()

    @property
    def version(self) -> int:
        return 0

    @property
    def recording_version(self) -> int:
        """Grows when `refresh` has made earlier recordings stale. New values in the same arrays do not."""
        return 0

    def refresh(self) -> None:
        """Bring a set-up up to date with the values that it was made from. It precedes each recording. Collective."""

    @property
    def traits(self) -> Traits:
        """What two products tell of it. Without entries, the diagonal counts as positive. Collective."""
        self.require_square("a test for symmetry")
        return Traits(is_hermitian(self.probe, self.row_desc, self.dtype), True, True)

    @property
    def is_hermitian(self) -> bool:
        return self.shape[0] == self.shape[1] and self.traits.is_hermitian

    @property
    def is_definite(self) -> bool:
        return False

    @property
    def is_variable(self) -> bool:
        return False

    @property
    def routines(self) -> Routines:
        """The short programs that use this operator, as of its latest `refresh`."""
        return self._routines.get(self.recording_version, self.ctx.new_routines)

    def adjoint(self) -> "Operator":
        """Return the conjugate transpose. Collective."""
        raise InputError(f"BiCG and transposed solves need an adjoint, which this {self.name} does not have")

    @property
    def H(self) -> "Operator":
        """The conjugate transpose. Collective."""
        return self.adjoint()

    def require_square(self, what: str) -> None:
        """Refuse an operator whose operands and results are not divided alike. Not collective."""
        require_square(self.row_desc, self.col_desc, what)

    def __matmul__(self, x: Any) -> Any:
        if isinstance(x, Operator):
            return Composition(self, x)
        self.col_desc.require_equal(checks.instance(x, Vector, "x").desc, "x", f"the {self.name}'s columns")
        return self._multiply(x)

    def __add__(self, other: "Operator") -> "Operator":
        return Combination([(1.0, self), (1.0, other)])

    def __sub__(self, other: "Operator") -> "Operator":
        return Combination([(1.0, self), (-1.0, other)])

    def __mul__(self, factor: complex) -> "Operator":
        return Combination([(factor, self)])

    def __rmul__(self, factor: complex) -> "Operator":
        return self * factor

    def __neg__(self) -> "Operator":
        return self * -1

    def matvec(self, x: Any) -> Any:
        """Return the product with an array, as a `LinearOperator` of SciPy or CuPy does. It needs one rank.

        Parameters
        ----------
        x : array
            Of NumPy, CuPy, PyTorch or JAX, with the shape (n,), or (n, k) for k vectors. The result is of its kind.
        """
        array = whole_array(x, self.col_desc, "x")
        columns = [as_array(self @ column) for column in as_vectors(array, self.col_desc)]
        return arrays.like(x, columns[0] if array.ndim == 1 else self.ctx.backend.xp.stack(columns, axis=1))

    def rmatvec(self, x: Any) -> Any:
        """Return `matvec` for the conjugate transpose."""
        require_one_rank(self.row_desc, "x")  # before the transpose is built, which is collective
        return self.H.matvec(x)

    matmat, rmatmat = matvec, rmatvec

    def __repr__(self) -> str:
        return f"<psbd.{type(self).__name__}: {self.shape[0]} x {self.shape[1]}, {self.dtype} on {self.ctx.device}>"

    def _multiply(self, x: Vector) -> Vector:
        """Run the recording. It is given a vector of moderate size, since it may use single precision."""
        self.refresh()
        given = x.local.astype(np.promote_types(self.dtype, x.dtype), copy=False)
        exponent = math.frexp(x.norm(math.inf))[1]
        scale = 2.0 ** max(-1000, min(exponent, 1000)) if abs(exponent) > 20 and not is_single(given.dtype) else 1
        out = self.ctx.backend.xp.empty(self.row_desc.local_size, given.dtype)
        self.ctx.comm.checkpoint()
        self.routines.run(self.record, given if scale == 1 else given / scale, out)
        if scale != 1:
            out *= scale
        return Vector(out, self.row_desc)

    def probe(self, x: Array) -> Array:
        """Return the product with a rank's entries, in the operator's own type, as a user's function may need."""
        return (self @ Vector(x.astype(self.dtype), self.col_desc)).local


class ProductOperator(Operator, ProductMap):
    """An operator that implements `record`."""

    @property
    def result_size(self) -> int:
        return self.row_desc.local_size


class _Compound(ProductOperator):
    """An operator that is made of others, and follows their values."""

    def __init__(self, parts: Sequence[Operator], row_desc: Descriptor, col_desc: Descriptor, dtype: DType) -> None:
        super().__init__(row_desc, col_desc, dtype)
        self._parts = parts

    @property
    def version(self) -> int:
        return sum(part.version for part in self._parts)

    @property
    def recording_version(self) -> int:
        return sum(part.recording_version for part in self._parts)

    @property
    def is_variable(self) -> bool:
        return any(part.is_variable for part in self._parts)

    def refresh(self) -> None:
        for part in self._parts:
            part.refresh()

    def _own_copy(self, x: Buffer) -> Buffer:
        """A temporary may be that of a part, which is about to write it again."""
        if not isinstance(x, Temporary):
            return x
        copy = self.temporary(x, self.col_desc.local_size, x.dtype, number=2)
        copy[:] = x
        return copy


class Combination(_Compound):
    """A sum of operators, each times a number."""

    name = "sum"

    def __init__(self, terms: Sequence[tuple[complex, Operator]]) -> None:
        first = terms[0][1]
        with first.ctx.comm.collective_errors():
            self._terms = [(checks.number(factor, "an operator's factor"), part) for factor, part in terms]
            for _, part in terms:
                checks.instance(part, Operator, "the second operand")  # type: ignore[type-abstract]
                first.row_desc.require_equal(part.row_desc, "a column of the second operator", "the first one's rows")
                first.col_desc.require_equal(part.col_desc, "a row of the second operator", "the first one's columns")
        first.ctx.comm.same([factor for factor, _ in self._terms], "an operator's factor")
        dtype = np.result_type(*(np.result_type(factor, part.dtype) for factor, part in self._terms))
        super().__init__([part for _, part in terms], first.row_desc, first.col_desc, dtype)

    @property
    def is_definite(self) -> bool:
        is_positive = all(isinstance(factor, numbers.Real) and factor > 0 for factor, _ in self._terms)
        return is_positive and all(part.is_definite for part in self._parts)

    def adjoint(self) -> Operator:
        return Combination([(factor.conjugate(), part.H) for factor, part in self._terms])

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        x = self._own_copy(x)
        for factor, part in self._terms:
            weight = Input(COMPLEX128 if isinstance(factor, complex) else FLOAT64, factor)
            part.record(x, out, weight if alpha is None else alpha * weight, plus)
            plus = out

    def _multiply(self, x: Vector) -> Vector:
        first, *others = (factor * (part @ x) for factor, part in self._terms)
        return sum(others, first)


class Composition(_Compound):
    """`left` applied to the result of `right`."""

    name = "product"

    def __init__(self, left: Operator, right: Operator) -> None:
        left.col_desc.require_equal(right.row_desc, "a column of the second operator", "the first one's columns")
        super().__init__([left, right], left.row_desc, right.col_desc, np.promote_types(left.dtype, right.dtype))

    def adjoint(self) -> Operator:
        left, right = self._parts
        return Composition(right.H, left.H)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        left, right = self._parts
        between = self.temporary(x, right.row_desc.local_size, self.dtype, number=1)
        right.record(self._own_copy(x), between)
        left.record(between, out, alpha, plus)

    def _multiply(self, x: Vector) -> Vector:
        left, right = self._parts
        return left @ (right @ x)

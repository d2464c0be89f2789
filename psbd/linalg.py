"""Solvers with the arguments of `scipy.sparse.linalg` and `cupyx.scipy.sparse.linalg`.

`spsolve` and `splu` factorise a matrix. The others iterate.

For those, A and M are matrices or linear operators, and the calling process solves on its own. M may also be a
name such as "amg", or options such as `psbd.ILU(fill=1)`. Each call returns `(x, info)`, where x is the kind of array
that b is. `info` is 0 only if |b - A x| <= max(rtol |b|, atol) for the residual recomputed from x. If the rows of a
matrix differ much in size, that must also hold with each row divided by its size, as in `psbd.solve`. `info` is the
number of iterations if they were used up or no longer helped, and negative after a failure: see `FAILURES`.

With a `psbd.Matrix` and a `psbd.Vector` the calls are collective, and x is a `Vector`.
"""

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.krylov import CG, GMRES, MINRES, BiCGSTAB, Method, Reason
from psbd.krylov.progress import Observer
from psbd.matrices.builder import MatrixBuilder
from psbd.matrices.linear_operator import LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.solvers.factorised import Factorised
from psbd.solvers.foreign import adopted_matrix, adopted_preconditioner, device_for
from psbd.solvers.options import Limits
from psbd.solvers.result import Result
from psbd.solvers.solver import Solver
from psbd.utils import arrays, checks
from psbd.utils.dtypes import widened
from psbd.utils.errors import PAST_THE_ENTRY, InputError
from psbd.vectors.vector import Vector
from psbd.vectors.whole_arrays import as_array, as_vectors, whole_array

__all__ = ["FAILURES", "Factorised", "bicgstab", "cg", "gmres", "minres", "splu", "spsolve"]

FAILURES = {Reason.BREAKDOWN: -1, Reason.INDEFINITE: -2, Reason.DIVERGED: -3}

Callback = Callable[[Any], object] | None


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    device: str = "auto",
) -> tuple[Any, int]:
    """Solve a Hermitian definite system by conjugate gradients.

    Parameters
    ----------
    A : sparse matrix, array or linear operator
        Of SciPy, CuPy or psbd.
    b, x0 : array or Vector
        The right-hand side, and the first guess, by default zero. `x0="Mb"` stands for the product of M and b.
    rtol, atol : float
        It has converged once |b - A x| <= max(rtol |b|, atol).
    maxiter : int, optional
        By default 10 times the number of rows.
    M : matrix, linear operator, str or Preconditioner, optional
        The approximate inverse of A, or a name such as "amg".
    callback : callable, optional
        Is given the iterate after each iteration.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    x : array or Vector
        Of the kind that b is.
    info : int
        0 if it has converged, the number of iterations if they did not suffice, and one of `FAILURES` otherwise.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> S = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    >>> x, info = psbd.linalg.cg(S, S @ np.ones(50), rtol=1e-10, M="jacobi")
    >>> info, np.allclose(x, 1)
    (0, True)
    """
    return _System(A, b, x0, M, callback, device).iterate(CG(), _limits(rtol, maxiter, atol))


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    device: str = "auto",
) -> tuple[Any, int]:
    """Solve any nonsingular system by BiCGSTAB. The arguments are those of `cg`.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> S = sp.diags_array([-2.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    >>> x, info = psbd.linalg.bicgstab(S, S @ np.ones(50), rtol=1e-10, M="ilu")
    >>> info, np.allclose(x, 1)
    (0, True)
    """
    return _System(A, b, x0, M, callback, device).iterate(BiCGSTAB(), _limits(rtol, maxiter, atol))


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    shift: float = 0.0,
    tol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    check: bool = False,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    show: bool = False,
    device: str = "auto",
) -> tuple[Any, int]:
    """Solve (A - shift I) x = b by MINRES, for a Hermitian A and a definite M.

    The results and the other parameters are those of `cg`, but `maxiter` is 5 times the number of rows by default.

    Parameters
    ----------
    shift : float, default 0
    tol : float, optional
        CuPy's name for `rtol`.
    check : bool, default False
        Whether to refuse an A or M that is not Hermitian.
    show : bool, default False
        Whether to print the outcome.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> S = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    >>> x, info = psbd.linalg.minres(S, S @ np.ones(50) - 1, shift=1, rtol=1e-10)
    >>> info, np.allclose(x, 1)
    (0, True)
    """
    system = _System(A, b, x0, M, callback, device)
    system.shift(shift)
    for name, operand in (("A", system.A), ("M", system.M)) if check else ():
        if isinstance(operand, Operator) and not operand.is_hermitian:
            raise InputError(f"minres needs a symmetric or Hermitian {name}, but this one is neither")
    answer = system.iterate(MINRES(), _limits(rtol if tol is None else tol, maxiter, atol), per_row=5)
    if show and system.A.ctx.rank == 0:
        print(system.result.message)
    return answer


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: str | None = None,
    device: str = "auto",
) -> tuple[Any, int]:
    """Solve any nonsingular system by restarted GMRES. The results and the other parameters are those of `cg`.

    Parameters
    ----------
    restart : int, default 20
        The iterations of a cycle.
    maxiter : int, optional
        The most cycles, by default 10 times the number of rows.
    callback_type : {"x", "pr_norm", "legacy"}, optional
        With "x", `callback` is given the iterate after each cycle. With "pr_norm" it is given the relative residual
        after each iteration. The default, "legacy", is the same but makes `maxiter` count iterations.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> S = sp.diags_array([-2.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    >>> x, info = psbd.linalg.gmres(S, S @ np.ones(50), rtol=1e-10, restart=30)
    >>> info, np.allclose(x, 1)
    (0, True)
    """
    system = _System(A, b, x0, M, callback, device)
    with system.A.ctx.comm.collective_errors():
        method, limits = GMRES(20 if restart is None else restart), _limits(rtol, maxiter, atol).checked()
        kind = "legacy" if callback_type is None else callback_type
        checks.known_name(kind, ("x", "pr_norm", "legacy"), "callback_type")
    system.A.ctx.comm.same((kind, limits), "callback_type, the tolerances and maxiter")
    if callback is not None and callback_type is None:
        message = "gmres is called without specifying `callback_type`. As in SciPy, it is 'legacy' for now: name one"
        warnings.warn(message, DeprecationWarning, stacklevel=PAST_THE_ENTRY + 1)
    kind = "none" if callback is None else kind
    most, cycles = limits.over(Limits(maxiter=10 * system.A.shape[0])).maxiter, 0

    def after_iteration(_: int, residual: float) -> None:
        assert callback is not None
        callback(np.float64(residual))

    def after_cycle(x: Array) -> bool:
        nonlocal cycles
        cycles += 1
        if kind == "x":
            system.report(x.copy())
        return cycles == most

    estimate = after_iteration if kind in ("pr_norm", "legacy") else None
    if kind == "legacy":
        return system.solve(method, limits._replace(maxiter=most), Observer(estimate))
    x, info = system.solve(
        method, limits._replace(maxiter=most * int(method.restart)), Observer(estimate, None, after_cycle)
    )
    return x, max(1, cycles) if info > 0 else info


def splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
    *,
    device: str = "auto",
) -> Factorised:
    """Factorise a square matrix by `psbd.LU`, for any number of solves.

    Parameters
    ----------
    A : sparse matrix or array
        Of SciPy or CuPy, or psbd's on one rank. Only that of psbd is followed when its values change.
    permc_spec, diag_pivot_thresh, relax, panel_size, options
        SuperLU's settings, which are ignored.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Raises
    ------
    InputError
        If the factors do not fit the device's memory.

    Examples
    --------
    >>> import numpy as np, scipy.sparse as sp
    >>> from psbd.linalg import splu
    >>> lu = splu(sp.diags_array([1.0, 2.0, 4.0]))
    >>> lu.solve(np.ones((3, 2))).round(12).tolist()
    [[1.0, 1.0], [0.5, 0.5], [0.25, 0.25]]
    """
    return Factorised(adopted_matrix(A, None, device))


def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True, *, device: str = "auto") -> Any:
    """Solve by a factorisation, to the accuracy of the rounding.

    Parameters
    ----------
    A : sparse matrix or array
        Of SciPy, CuPy or psbd.
    b : array, sparse matrix or Vector
        One right-hand side, or one in each column.
    permc_spec, use_umfpack
        SciPy's settings, which are ignored.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    array, sparse matrix or Vector
        Of the kind that b is. For one right-hand side an array has the shape (n,). A `Vector` is solved for
        collectively, to the default tolerance of `psbd.solve`.

    Raises
    ------
    ConvergenceError
        If the matrix is singular, and no solution was found. SciPy would warn, and return NaN.

    Examples
    --------
    >>> import numpy as np, scipy.sparse as sp
    >>> from psbd.linalg import spsolve
    >>> spsolve(sp.diags_array([1.0, 2.0, 4.0]), np.ones(3)).round(12).tolist()
    [1.0, 0.5, 0.25]
    """
    if isinstance(b, Vector):
        return Solver(A, "auto", "lu", device=device).solve(b).x
    is_sparse = hasattr(b, "toarray")
    sides = b.toarray() if is_sparse else b
    x = splu(A, device=device_for(A, sides, device)).solve(sides)
    if x.ndim == 1 or x.shape[1] == 1:
        return x.reshape(-1)
    return type(b)(x) if is_sparse else x


def _limits(rtol: Any, maxiter: Any, atol: Any) -> Limits:
    """Take what SciPy and CuPy take: infinity, a float as `maxiter`, and the 0-d arrays that norms are on a GPU."""
    rtol, maxiter, atol = (
        limit.item() if getattr(limit, "ndim", None) == 0 else limit for limit in (rtol, maxiter, atol)
    )
    if isinstance(maxiter, float) and maxiter >= 0:
        maxiter = math.ceil(min(maxiter, 2**53))
    rtol, atol = (sys.float_info.max if tolerance == math.inf else tolerance for tolerance in (rtol, atol))
    return Limits(rtol, maxiter, checks.magnitude(atol, "atol"))


class _System:
    """The arguments of one call, as our own objects."""

    result: Result

    def __init__(self, A: Any, b: Any, x0: Any, M: Any, callback: Callback, device: str) -> None:
        self.A = adopted_matrix(A, M, device_for(A, b, device))
        self._given, self._callback = b, callback
        with self.A.ctx.comm.collective_errors():
            self.A.require_square("a solve")
            if not (callback is None or callable(callback)):
                raise InputError(f"callback must be a function, not {type(callback).__name__}")
            self.M = adopted_preconditioner(M, self.A)
            self._b = self._vector(b, "b")
            self._x0 = None if x0 is None or isinstance(x0, str) else self._vector(x0, "x0")
            if isinstance(x0, str) and (x0 != "Mb" or not (M is None or isinstance(self.M, Operator))):
                raise InputError(f"x0 must be an array, or 'Mb' if M is a matrix or an operator, not {x0!r}")
        if self.A.ctx.comm.same(isinstance(x0, str), "whether x0 is 'Mb'"):
            self._x0 = self._b if M is None else self.M @ self._b
        self._is_single = arrays.lacks_double(b) or np.promote_types(self.A.dtype, self._b.dtype).char in "fF"

    def shift(self, shift: Any) -> None:
        """Subtract a multiple of the identity from A."""
        A, desc = self.A, self.A.row_desc
        with A.ctx.comm.collective_errors():
            if (shift := checks.number(shift, "shift")).imag or not np.isfinite(shift):
                raise InputError(f"shift must be a finite real number, not {shift}")
        if not (shift := A.ctx.comm.same(shift.real, "shift")):
            return
        if isinstance(A, Matrix):  # in double precision, since rounding the diagonal would give another system
            diagonal = MatrixBuilder(desc, widened(A.dtype))
            diagonal.add(desc.owned, desc.owned, np.full(desc.local_size, shift))
            self.A = A - diagonal.assemble()
        else:
            self.A = LinearOperator(desc, lambda x: A @ x - shift * x, A.dtype)

    def report(self, x: Array) -> None:
        """Give an array that nothing else uses to the callback."""
        assert self._callback is not None
        self._callback(self._returned(Vector(x, self.A.col_desc)))

    def iterate(self, method: Method, limits: Limits, per_row: int = 10) -> tuple[Any, int]:
        """Solve with a callback that is given each iterate."""
        limits = limits.over(Limits(maxiter=per_row * self.A.shape[0]))
        return self.solve(method, limits, Observer(iterate=None if self._callback is None else self.report))

    def solve(self, method: Method, limits: Limits, observer: Observer) -> tuple[Any, int]:
        solver = Solver(self.A, method, self.M)
        (self.result,) = solver.run(self._b, self._x0, limits, observer, self._is_single, needs_plain=True)
        info = 0 if self.result.converged else FAILURES.get(self.result.reason, max(1, self.result.iterations))
        return self._returned(self.result.x), info

    def _vector(self, data: Any, what: str) -> Vector:
        desc = self.A.row_desc
        if not isinstance(data, Vector):
            return as_vectors(whole_array(data, desc, what, may_be_several=False), desc)[0]
        desc.require_equal(data.desc, what, "the matrix's rows")
        return data

    def _returned(self, x: Vector) -> Any:
        return x if isinstance(self._given, Vector) else arrays.like(self._given, as_array(x))

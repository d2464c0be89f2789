"""A sparse solve that JAX can compile, differentiate and map."""

from collections import deque
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from jax.experimental.buffer_callback import buffer_callback

from psbd.backend import Array
from psbd.gradients.buffers import borrowed
from psbd.gradients.kept import Options, solve_rows
from psbd.gradients.patterns import Form, require_system
from psbd.solvers.options import Limits
from psbd.solvers.solver import MethodLike, PreconditionerLike
from psbd.utils.errors import ConvergenceError, InputError

__all__ = ["solve"]

_latest_failure: deque[Exception] = deque(maxlen=1)  # of which XLA passes on only the text


def solve(
    A: sparse.JAXSparse,
    b: jax.Array,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    *,
    check: bool = True,
    criterion: str | None = None,
    verbose: bool = False,
) -> jax.Array:
    """Solve A x = b where the arrays are, with derivatives for b and for the values of A. Not collective.

    It works under `jit`, `grad`, `jvp` and `vmap`. A backward pass is one adjoint solve on the same set-up. That is
    kept, and only refreshed while the pattern stays.

    Parameters
    ----------
    A : BCOO, BCSR, COO, CSR or CSC
        A square matrix of `jax.experimental.sparse`. Duplicates are added, and padding is ignored.
    b : Array
        With the shape (n,) or (n, k).
    method, preconditioner, rtol, maxiter, criterion, verbose
        As for `psbd.solve`. They hold for the adjoint solve too, and cannot be traced.
    check : bool, default True
        With False, a solve that fails gives NaN, and so do the gradients that depend on it.

    Returns
    -------
    Array
        With b's shape, in the type that holds A and b.

    Raises
    ------
    ConvergenceError
        If the solve fails. Under a transformation that becomes a `jax.errors.JaxRuntimeError` with the same message,
        at the latest when the result is read.
    InputError
        If the arguments do not fit.

    Examples
    --------
    >>> import jax, jax.numpy as jnp, psbd.jax
    >>> from jax.experimental.sparse import BCOO
    >>> def loss(values):
    ...     A = BCOO((values, jnp.array([[0, 0], [1, 1]])), shape=(2, 2))
    ...     return psbd.jax.solve(A, jnp.ones(2)).sum()
    >>> jax.jit(jax.grad(loss))(jnp.array([2.0, 4.0])).round(4).tolist()
    [-0.25, -0.0625]
    """
    options = Options(method, preconditioner, Limits(rtol, maxiter, criterion=criterion), check, verbose)
    format, indices = _indices_of(A)
    if not isinstance(b, jax.Array | np.ndarray):
        raise InputError(f"b must be an array of JAX or NumPy, not {type(b).__name__}")
    require_system(tuple(A.shape), b.shape)
    try:
        x = _solve(Form(format, A.shape[0], may_be_padded=True), options, indices, A.data, b)
        return x if isinstance(x, jax.core.Tracer) else x.block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if _latest_failure and str(_latest_failure[0]) in str(error):
            raise _latest_failure.pop() from None
        raise


def _indices_of(A: Any) -> tuple[str, tuple[jax.Array, ...]]:
    if isinstance(A, sparse.BCOO | sparse.BCSR):
        if A.n_batch or A.n_dense:
            raise InputError(
                f"A has {A.n_batch} batch and {A.n_dense} dense dimensions: map over a batch with jax.vmap"
            )
        return ("coo", (A.indices,)) if isinstance(A, sparse.BCOO) else ("csr", (A.indptr, A.indices))
    if isinstance(A, sparse.CSR | sparse.CSC):
        return "csr" if isinstance(A, sparse.CSR) else "csc", (A.indptr, A.indices)
    if isinstance(A, sparse.COO):
        return "coo", (A.row, A.col)
    raise InputError(f"A must be a matrix of jax.experimental.sparse, such as a BCOO, not {type(A).__name__}")


@partial(jax.jit, static_argnums=(0, 1))
def _solve(form: Form, options: Options, indices: tuple[jax.Array, ...], values: jax.Array, b: jax.Array) -> jax.Array:
    """JAX derives all derivatives from the product and the two solves. Each right-hand side is a row here."""
    indices = jax.lax.optimization_barrier(indices)  # or XLA would fold constant ones, for seconds
    first, second = indices[0].T if len(indices) == 1 else indices
    first, second = (each if each.dtype in (np.int32, np.int64) else each.astype(int) for each in (first, second))
    values = values.astype(
        jnp.promote_types(values.dtype, np.float32) if jnp.issubdtype(values, jnp.inexact) else float
    )
    B = (b[None] if b.ndim == 1 else b.T).astype(jnp.promote_types(values.dtype, b.dtype))

    def product(X: jax.Array) -> jax.Array:
        major = first
        if form.format != "coo":
            major = jnp.zeros(second.size, second.dtype).at[first[1:]].add(1, mode="drop").cumsum()
        rows, columns = (second, major) if form.format == "csc" else (major, second)
        terms = values * X.at[:, columns].get(mode="fill", fill_value=0)
        return jnp.zeros_like(X).at[:, rows].add(terms, mode="drop")

    def solved(transpose: str, _: Any, B: jax.Array) -> jax.Array:
        callback, result = partial(_on_buffers, form, options, transpose), jax.ShapeDtypeStruct(B.shape, B.dtype)
        return buffer_callback(callback, result, vmap_method="expand_dims")(first, second, values, B)

    X = jax.lax.custom_linear_solve(product, B, partial(solved, "N"), partial(solved, "T"))
    return X[0] if b.ndim == 1 else X.T


def _on_buffers(form: Form, options: Options, transpose: str, context: Any, *buffers: Any) -> None:
    with borrowed(buffers, lambda: context.stream) as (X, *matrix, B):
        try:
            _solve_batch(form, matrix, B, X, transpose, options)
        except (ConvergenceError, InputError) as error:
            _latest_failure.append(error)
            raise


def _solve_batch(form: Form, matrix: list[Array], B: Array, X: Array, transpose: str, options: Options) -> None:
    """Each `vmap` has put an axis in front, of length 1 where an array is not mapped. One call serves each matrix."""
    groups: dict[tuple[tuple[int, ...], ...], list[tuple[int, ...]]] = {}
    for position in np.ndindex(X.shape[:-1]):
        groups.setdefault(tuple(_within(array, position) for array in matrix), []).append(position)
    for places, positions in groups.items():
        own = [array[place] for array, place in zip(matrix, places, strict=True)]
        sides = [B[_within(B, position)] for position in positions]
        solve_rows(form, own, sides, [X[position] for position in positions], transpose, options)


def _within(array: Array, position: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(k % length for k, length in zip(position, array.shape[:-1], strict=False))

"""The solvers that `psbd.torch` and `psbd.jax` keep from call to call, for the latest few patterns.

A call names its matrix in full, and that is compared with what is kept, entry by entry. So forward and backward passes
may come in any order, and a solver that has been dropped is only set up again.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from threading import RLock
from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.current import CURRENT
from psbd.context import Context
from psbd.formats.elementwise import copied, first_non_finite, read, take
from psbd.gradients.patterns import Form
from psbd.matrices.algebra.values import Updater
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.matrix import Matrix
from psbd.solvers.foreign import own_context
from psbd.solvers.options import Limits, checked_method, checked_preconditioner
from psbd.solvers.solver import Solver
from psbd.utils import arrays, checks, log
from psbd.utils.errors import ConvergenceError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


class Options:
    """The checked options of a call. Equal ones let JAX reuse what it has compiled."""

    def __init__(self, method: Any, preconditioner: Any, limits: Limits, check: bool, verbose: bool) -> None:
        self.method, self.preconditioner = checked_method(method), checked_preconditioner(preconditioner)
        self.limits, self.check, self.verbose = limits.checked(), bool(check), bool(verbose)
        self.set_up = _identity(self.method), _identity(self.preconditioner)
        self._all = self.set_up, self.limits, self.check, self.verbose

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and self._all == other._all

    def __hash__(self) -> int:
        return hash(self._all)


class _Kept:
    """A solver, with copies of the arrays that its matrix was last given as."""

    def __init__(self, ctx: Context, form: Form, indices: Sequence[Array], values: Array, options: Options) -> None:
        self._form, self._indices, self._values = form, [copied(array) for array in indices], copied(values)
        self._options = options  # which holds the objects whose ids are in the key
        rows, columns, self._places = form.entries(ctx.backend, *indices)
        desc = Descriptor.block(form.size, ctx)
        self._A = Matrix(assemble(Triplets(rows, columns, copied(self._stored(values))), desc, desc, "auto"))
        del rows, columns
        self._updater: Updater | None = None
        self.solver = Solver(self._A, options.method, options.preconditioner)

    def solver_for(self, indices: Sequence[Array], values: Array) -> Solver | None:
        """Return the solver, once it has these values, or None if it is for another pattern."""
        ctx = self._A.ctx
        *in_indices, in_values = _differences(ctx, (*indices, values), (*self._indices, self._values))
        if any(in_indices):
            return None
        if not in_values:
            return self.solver
        if self._updater is None:
            rows, columns, _ = self._form.entries(ctx.backend, *self._indices)
            self._updater = self._A.updater(rows, columns)
        self._updater.set(self._stored(values))
        ctx.backend.copy(self._values, values)
        return self.solver

    def _stored(self, values: Array) -> Array:
        return values if self._places is None else take(values, self._places)


_kept: list[tuple[object, _Kept]] = []  # the latest last
_most = 4
_lock = RLock()  # both libraries call from threads of their own


def keep_solvers(count: int) -> int:
    """Set how many solvers `psbd.torch` and `psbd.jax` keep together, and drop any others. Not collective.

    Each serves one pattern with one method and preconditioner. The one that was used longest ago goes first.

    Parameters
    ----------
    count : int
        At first 4. With 0, each solve is set up anew, also that of a backward pass.

    Returns
    -------
    int
        The earlier count.

    Examples
    --------
    >>> import psbd
    >>> psbd.keep_solvers(psbd.keep_solvers(0))  # frees them all
    0
    """
    global _most
    with _lock:
        earlier, _most = _most, checks.whole_number(count, "count")
        _drop_beyond(_most)
    return earlier


def solve_rows(
    form: Form, matrix: Sequence[Array], B: Sequence[Array], X: Sequence[Array], transpose: str, options: Options
) -> None:
    """Solve for each array of B, into that of X. `matrix` is the indices and the values.

    All arrays are contiguous and on one device. Without `options.check`, an x that is not found is all NaN.
    """
    if len(B) and form.size:
        with _lock, log.telling(options.verbose):
            CURRENT.restoring(None, _solve_rows, (form, matrix, B, X, transpose, options), {})


def _solve_rows(
    form: Form, matrix: Sequence[Array], B: Sequence[Array], X: Sequence[Array], transpose: str, options: Options
) -> None:
    *indices, values = matrix
    gpu = arrays.gpu_of(X[0])
    ctx = own_context("cpu" if gpu is None else f"cuda:{gpu}")
    wanted, solved = list(range(len(B))), set()
    if not options.check:
        wanted = [k for k in wanted if first_non_finite(B[k]) is None]
        if first_non_finite(values) is not None:
            wanted = []
    if not wanted:
        form.entries(ctx.backend, *indices)  # which checks them, for the gradients
    else:
        solver, limits = _solver(ctx, form, indices, values, options), options.limits
        sides = [Vector(B[k], solver.A.row_desc) for k in wanted]
        results = solver.solve(
            sides, limits.rtol, limits.maxiter, check=False, criterion=limits.criterion, transpose=transpose
        )
        for k, result in zip(wanted, results, strict=True):
            if result.converged:
                ctx.backend.copy(X[k], result.x.local)
                solved.add(k)
            elif options.check:
                which = f"right-hand side {k}, counting from 0: " if len(B) > 1 else ""
                whose = "" if transpose == "N" else "the adjoint solve of a gradient: "
                raise ConvergenceError(whose + which + result.message, result, results)
    for k in set(range(len(X))) - solved:
        X[k].fill(complex(np.nan, np.nan) if X[k].dtype.kind == "c" else np.nan)


def _solver(ctx: Context, form: Form, indices: Sequence[Array], values: Array, options: Options) -> Solver:
    key = ctx.backend, form, options.set_up, [(array.shape, array.dtype) for array in (*indices, values)]
    for position in reversed(range(len(_kept))):
        if _kept[position][0] == key and (solver := _kept[position][1].solver_for(indices, values)):
            _kept.append(_kept.pop(position))
            return solver
    _drop_beyond(_most - 1)
    kept = _Kept(ctx, form, indices, values, options)
    if _most:
        _kept.append((key, kept))
    return kept.solver


def _drop_beyond(count: int) -> None:
    del _kept[: max(0, len(_kept) - max(0, count))]


def _identity(option: Any) -> Hashable:
    """Options may hold arrays, which count as the same only if they are one object."""
    if dataclasses.is_dataclass(option):
        return id(type(option)), _identity([getattr(option, field.name) for field in dataclasses.fields(option)])
    if isinstance(option, list | tuple):
        return tuple(map(_identity, option))
    return option if isinstance(option, str | int | float | None) else (id(option),)


def _differences(ctx: Context, given: Sequence[Array], kept: Sequence[Array]) -> list[int]:
    """Return for each array whether it differs from the kept one, with one wait for the device."""
    found = ctx.backend.xp.zeros(len(given), np.int64)
    for number, (first, second) in enumerate(zip(given, kept, strict=True)):
        _find_difference(ctx.backend, first.size, 1, first, second, number, found)
    return read(found)


@RowKernel
def _find_difference(k: int, first: Array, second: Array, number: int, found: Array) -> None:
    if first[k].real != second[k].real or first[k].imag != second[k].imag:
        found[number] = 1

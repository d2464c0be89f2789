"""Norms and inner products of the ranks' local arrays, in double precision. All are collective."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd import fusion
from psbd.backend import Array, Phase
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import raise_to
from psbd.context import Context
from psbd.fusion import Buffer, SafeNorm, Variable
from psbd.utils.dtypes import widened
from psbd.utils.errors import InputError


def dot(ctx: Context, x: Array, y: Array) -> complex:
    return summed(ctx, _record_dot, x, y)[0]


def dots(ctx: Context, pairs: Sequence[tuple[Array, Array]]) -> NDArray[Any]:
    """Return the inner products of any number of pairs, with one wait for the device and one all-reduce."""
    dtype = widened(np.result_type(*{array.dtype for pair in pairs for array in pair}))
    local = ctx.backend.xp.empty(len(pairs), dtype)
    for k, (x, y) in enumerate(pairs):
        ctx.local_routines.run(_record_stored_dot, x, y, local[k : k + 1])
    with ctx.backend.phase(Phase.REDUCTIONS):
        return ctx.comm.totals(ctx.backend.to_host(local))


def total(ctx: Context, x: Array) -> complex:
    return summed(ctx, _record_sum, x)[0]


def maximum(ctx: Context, x: Array) -> float:
    """Return the largest of all real entries: NaN if there is one, and minus infinity if there are none."""
    return ctx.comm.max(float(x.max()) if x.size else -math.inf)


def norm(ctx: Context, x: Array, order: float) -> float:
    """Return the 1-, 2- or maximum norm. None of them overflows unless its result does."""
    if order == 2:
        return SafeNorm.of(*summed(ctx, _record_two_norm, x))
    if order == 1:
        return summed(ctx, _record_one_norm, x)[0]
    if order == math.inf:
        found = ctx.backend.xp.zeros(2)
        _note_largest(ctx.backend, x.size, 1, ctx.backend.xp.ascontiguousarray(x), found)
        largest, has_nan = ctx.backend.peek(found).tolist()
        return ctx.comm.max(math.nan if has_nan else largest)
    raise InputError(f"the order of a vector's norm must be 1, 2 or math.inf, not {order!r}")


def summed(ctx: Context, record: Callable[..., list[Variable]], *arguments: Any) -> list[Any]:
    """Run a routine that takes sums over the ranks. Under a guard, a rank that has failed to prepare it is noticed."""
    routine = ctx.routines.prepare(record, *arguments)
    with ctx.comm.in_step():
        return routine(*arguments)


@RowKernel
def _note_largest(i: int, x: Array, found: Array) -> None:
    size = abs(x[i])
    if size >= 0.0:
        raise_to(found, 0, size)
    else:
        found[1] = 1.0


def _record_dot(x: Buffer, y: Buffer) -> list[Variable]:
    return [fusion.dot(x, y)]


def _record_stored_dot(x: Buffer, y: Buffer, out: Buffer) -> None:
    out[0] = fusion.dot(x, y)


def _record_sum(x: Buffer) -> list[Variable]:
    return [x.program.sum(x)]


def _record_one_norm(x: Buffer) -> list[Variable]:
    return [x.program.sum(abs(x.wide()))]


def _record_two_norm(x: Buffer) -> list[Variable]:
    return SafeNorm(x).sums

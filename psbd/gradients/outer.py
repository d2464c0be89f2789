"""The gradient for a matrix, the sum of -λ xᴴ over some pairs of λ and x, at the entries that are wanted."""

from collections.abc import Iterable, Sequence

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share
from psbd.formats import Format
from psbd.formats.elementwise import backend_of, conjugated, copied, filled
from psbd.formats.lanes import STRETCH, in_stretches
from psbd.formats.runs import run_at
from psbd.formats.scaling import scale_into
from psbd.utils.dtypes import DType


def outer_on_pattern(block: Format, pairs: Sequence[tuple[Array, Array]], dtype: DType) -> Array:
    """Return it as values for a block, in that one's own format. A term is diag(λ) (-1 on the pattern) diag(x̄)."""
    pattern, total = block.with_values(filled(block.backend, block.values.size, -1.0, "float32")), None
    for adjoint, x in pairs:
        term = block.blank(dtype)
        scale_into(term, pattern, adjoint, conjugated(copied(x)) if x.dtype.kind == "c" else x)
        if total is None:
            total = term.values
        else:
            total += term.values
    return total


def add_outer(out: Array, rows: Array, columns: Array, pairs: Iterable[tuple[Array, Array]]) -> None:
    """Add it to `out`, for entries whose indices in λ and in x are given. Those must be in range."""
    for adjoint, x in pairs:
        _add_outer(backend_of(out), out.size, 1, rows, columns, adjoint, x, out)


def add_outer_in_runs(
    out: Array, offsets: Array, indices: Array, is_by_rows: bool, pairs: Iterable[tuple[Array, Array]]
) -> None:
    """`add_outer` for the entries of compressed rows or columns."""
    for adjoint, x in pairs:
        arguments = offsets, offsets.size - 1, indices, int(is_by_rows), adjoint, x, out
        _add_outer_in_runs(backend_of(out), *in_stretches(out.size), *arguments)


@RowKernel
def _add_outer_in_runs(
    t: int, offsets: Array, count: int, indices: Array, is_by_rows: int, adjoint: Array, x: Array, out: Array
) -> None:
    run = 0
    for k in share(t * STRETCH, min(t * STRETCH + STRETCH, offsets[count])):
        run = run_at(offsets, count, run, k)
        out[k] -= adjoint[run if is_by_rows else indices[k]] * x[indices[k] if is_by_rows else run].conjugate()


@RowKernel
def _add_outer(k: int, rows: Array, columns: Array, adjoint: Array, x: Array, out: Array) -> None:
    out[k] -= adjoint[rows[k]] * x[columns[k]].conjugate()

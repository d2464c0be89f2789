"""The gradient for a matrix, the sum of -λ xᴴ over some pairs of λ and x, at the entries that are wanted."""

from collections.abc import Iterable, Sequence

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats import Format
from psbd.formats.elementwise import backend_of, conjugated, copied, filled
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


@RowKernel
def _add_outer(k: int, rows: Array, columns: Array, adjoint: Array, x: Array, out: Array) -> None:
    out[k] -= adjoint[rows[k]] * x[columns[k]].conjugate()

"""Measures a matrix for `psbd info`. Each rank looks at its own rows. All functions are collective."""

from typing import Any

import numpy as np

from psbd import formats
from psbd.matrices.matrix import Matrix

_ROUNDING = 100  # epsilons
_MOST_PADDING = 4  # stored values a nonzero, up to which a format is built to be measured
_ALWAYS_BUILT = 1 << 20  # stored values


def row_lengths(A: Matrix, own: Any) -> dict[str, Any]:
    """`own` is `A.local_rows()`, here and below."""
    lengths = np.diff(own.indptr)
    ends = [int(lengths.min()), int(lengths.max())] if lengths.size else []
    ends = [end for pair in A.ctx.comm.allgather(ends) for end in pair] or [0]
    return {"min": min(ends), "mean": A.nnz / max(1, A.shape[0]), "max": max(ends)}


def symmetry(A: Matrix, own: Any) -> dict[str, bool] | None:
    """Compare each row with its column. They count as equal if they differ by rounding, against their own size."""
    if A.shape[0] != A.shape[1]:
        return None
    comm, transpose = A.ctx.comm, A.transpose(format="csr")
    with comm.collective_errors():
        mirror = transpose.local_rows()
        del transpose
        same_pattern = np.array_equal(own.indptr, mirror.indptr) and np.array_equal(own.indices, mirror.indices)
        tolerance = _ROUNDING * float(np.finfo(A.dtype).eps)
        own, mirror = (S.astype(np.promote_types(A.dtype, np.float64)) / 4 for S in (own, mirror))  # no overflow
        allowed = _row_sums(tolerance * own) + _row_sums(tolerance * mirror)

        def equals(other: Any) -> bool:
            return bool((_row_sums(own - other) <= allowed).all())

        symmetric = equals(mirror)
        found = {
            "symmetric": symmetric,
            "hermitian": equals(mirror.conj()) if A.dtype.kind == "c" else symmetric,
            "skew_symmetric": equals(-mirror),
            "pattern": same_pattern,
        }
    return {kind: not comm.sum(not holds) for kind, holds in found.items()}


def diagonal(A: Matrix, own: Any) -> dict[str, Any] | None:
    """Count the diagonal's entries by sign, and the rows that it dominates. A missing entry is a zero."""
    if A.shape[0] != A.shape[1]:
        return None
    comm = A.ctx.comm
    with comm.collective_errors(), np.errstate(over="ignore"):
        entries = own.astype(np.promote_types(A.dtype, np.float64)).tocoo()
        on_it = entries.col == A.row_desc.owned[entries.row]
        values = np.zeros(own.shape[0], entries.dtype)
        values[entries.row[on_it]] = entries.data[on_it]
        sizes, rest = abs(values), np.bincount(entries.row[~on_it], abs(entries.data[~on_it]), values.size)
        kinds = {
            "positive": (values.real > 0) & (values.imag == 0),
            "negative": (values.real < 0) & (values.imag == 0),
            "zero": values == 0,
            "complex": values.imag != 0,
            "dominant_rows": (sizes > 0) & (sizes >= rest * (1 - _ROUNDING * float(np.finfo(A.dtype).eps))),
        }
    return {
        **{kind: comm.sum(int(found.sum())) for kind, found in kinds.items()},
        "min_magnitude": -comm.max(-float(sizes.min(initial=np.inf))) if A.shape[0] else 0.0,
        "max_magnitude": comm.max(float(sizes.max(initial=0))),
    }


def storage(A: Matrix) -> dict[str, Any]:
    """Return the values and bytes that each format would store on all ranks. `A` is in CSR.

    A format that would be mostly padding is not built, and its bytes are those of its values alone.
    """
    comm, ghost, parts = A.ctx.comm, A.blocks.offdiag, {}
    with comm.collective_errors():
        owned = A.blocks.diag.to_csr()
        for name, kind in formats.FORMATS.items():
            entries = kind.allocation(owned)
            size = entries * A.dtype.itemsize
            is_built = entries <= max(_MOST_PADDING * owned.nnz, _ALWAYS_BUILT)
            is_built = is_built and 8 * size < A.ctx.backend.free_memory()
            parts[name] = entries + ghost.nnz, (kind.from_csr(owned).nbytes if is_built else size), is_built
    return {
        "stored_entries": {name: comm.sum(entries) for name, (entries, _, _) in parts.items()},
        "bytes": {name: comm.sum(size + ghost.nbytes) for name, (_, size, _) in parts.items()},
        "bytes_are_lower_bounds": [name for name, (_, _, is_built) in parts.items() if comm.sum(not is_built)],
    }


def halo(A: Matrix) -> dict[str, Any]:
    """Return what one product sends, and how evenly the entries are divided."""
    comm, ghosts, neighbours = A.ctx.comm, A.halo.indices.size, len(A.halo.plan.receives)
    most = comm.max(A.blocks.diag.nnz + A.blocks.offdiag.nnz)
    return {
        "halo_entries": comm.sum(ghosts),
        "halo": {
            "bytes": comm.sum(ghosts) * A.dtype.itemsize,
            "messages": comm.sum(neighbours),
            "max_entries": int(comm.max(ghosts)),
            "max_neighbours": int(comm.max(neighbours)),
        },
        "imbalance": most * comm.size / A.nnz if A.nnz else 1.0,
    }


def _row_sums(S: Any) -> Any:
    with np.errstate(over="ignore"):
        return abs(S).sum(axis=1)

"""Time y = A x on one GPU beside cuSPARSE CSR, in float64 with random values, and check every result."""

from functools import partial
from typing import Any

import cupy
import cusparse
from measuring import gpu_seconds, peer_matrix, print_head, print_row

import psbd

PATTERNS = {"stencil7": "poisson3d:256", "stencil27": "poisson27:160"}


def main() -> None:
    ctx, rng = psbd.Context(device="cuda"), cupy.random.default_rng(0)
    source, target = rng.random(2**28), cupy.empty(2**28)
    bandwidth = 2 * source.nbytes / gpu_seconds(partial(cupy.copyto, target, source))
    print(f"A device copy moves {bandwidth / 1e9:,.0f} GB/s.")
    print_head(ctx, "Matrix", "Format", "cuSPARSE CSR, ms", "psbd, ms", "Speed-up", "Share of copy bandwidth")
    for name, pattern in PATTERNS.items():
        S = peer_matrix(pattern, ctx)
        S.data[:] = rng.random(S.nnz)
        x, expected = rng.random(S.shape[1]), cupy.empty(S.shape[0])
        peer = min(gpu_seconds(cusparse.Product(S, x, expected, code)) for code in cusparse.ALGORITHMS.values())
        for format in psbd.formats.FORMATS:
            A = psbd.Matrix.from_global(S, ctx, format)
            X, Y = psbd.Vector.from_local(x, A.col_desc), psbd.Vector.from_local(expected * cupy.nan, A.row_desc)
            ours = gpu_seconds(partial(A.apply, X, out=Y))
            cupy.testing.assert_allclose(Y.local, expected, rtol=1e-13)
            share = _bytes_moved(A.blocks.owned, x, expected) / ours / bandwidth
            print_row(name, format, f"{peer * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{peer / ours:.2f}", f"{share:.0%}")


def _bytes_moved(block: psbd.formats.Format, *vectors: Any) -> int:
    return sum(array.nbytes for array in (*vars(block).values(), *vectors) if isinstance(array, cupy.ndarray))


if __name__ == "__main__":
    main()
